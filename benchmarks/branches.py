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
from iodpipe.detectors.branched import Branched, load
from iodpipe.inference.detect import detect_with

STEPS, TURNS, IMAGES = (0, 1, 4), 5, 40


def main(folder: Path, source: Path) -> None:
    (card, whole), paths = load(folder), listed(source)[:IMAGES]
    assert isinstance(whole, Branched)
    seconds: dict[int, list[float]] = {steps: [] for steps in STEPS}
    for steps in STEPS * TURNS:
        model = Branched(whole.base, [whole.branches[0]] * steps) if steps else whole.base
        own = card.model_copy(update={"branches": card.branches[:1] * steps})
        started = time.perf_counter()
        detect_with(own, model, paths, USUAL_OUTPUT)
        seconds[steps].append(time.perf_counter() - started)
    for steps, turns in seconds.items():
        usual, base = statistics.median(turns), statistics.median(seconds[0])
        print(f"{steps} step(s) {1000 * usual / len(paths):>7.1f} ms an image {usual / base:>6.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("source", type=Path)
    main(**vars(parser.parse_args()))
