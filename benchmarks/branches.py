"""The time of prediction with branches, beside the base model's, from image files to a table.

python -m benchmarks.branches MODEL IMAGES

MODEL has a branch, which is repeated for the later steps.
"""

import argparse
import statistics
import time
from pathlib import Path

from iodpipe.config.views import USUAL_OUTPUT
from iodpipe.data.images import listed
from iodpipe.detectors.branched import Branch, Branched, Model, load
from iodpipe.detectors.card import Card
from iodpipe.inference.detect import detect_with
from iodpipe.methods.branches.fitting import OPEN

STEPS, TURNS, IMAGES = (0, 1, 4), 5, 40


def with_steps(card: Card, whole: Branched, steps: int) -> tuple[Card, Model]:
    """The first branch, and copies of it for classes of their own, whose gates pass every box."""
    branches, groups = list(whole.branches[:1]), card.groups[:2]
    for step in range(2, steps + 1):
        known, first = sum(map(len, groups)), branches[0]
        groups.append([f"{name} {step}" for name in groups[1]])
        classes = list(range(known, known + len(groups[1])))
        branch = Branch(first.card.model_copy(update={"old_classes": known, "classes": classes}))
        branch.detector.load_state_dict(first.detector.state_dict())
        branch.junction.limits[:], branch.junction.ratio_limit[:], branch.junction.surest[:] = OPEN, OPEN, 1
        branches.append(branch)
    own = card.model_copy(update={"groups": groups, "branches": [one.card for one in branches[:steps]]})
    return own, Branched(whole.base, branches, own, whole.backbone) if steps else whole.base


def main(folder: Path, source: Path) -> None:
    (card, whole), paths = load(folder), listed(source)[:IMAGES]
    models = {steps: with_steps(card, whole, steps) for steps in STEPS}
    seconds: dict[int, list[float]] = {steps: [] for steps in STEPS}
    for steps in STEPS * TURNS:
        started = time.perf_counter()
        detect_with(*models[steps], paths, USUAL_OUTPUT)
        seconds[steps].append(time.perf_counter() - started)
    for steps, turns in seconds.items():
        usual, base = statistics.median(turns), statistics.median(seconds[0])
        print(f"{steps} step(s) {1000 * usual / len(paths):>7.1f} ms an image {usual / base:>6.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("source", type=Path)
    main(**vars(parser.parse_args()))
