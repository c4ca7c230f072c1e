"""The stages that run a model, beside stock mmdet. This needs neither Snakemake nor a network.

python -m benchmarks.models [gfl faster_rcnn deformable_detr fachd views] [--source COCO.json]
"""

import argparse
import tempfile
from pathlib import Path

import torch

from benchmarks import fachd, training, views
from benchmarks.case import Case
from benchmarks.turns import Pace, compare
from iodpipe.data import scenes
from iodpipe.runtime import hardware

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
WORK = {
    "gfl": ("gfl", training),
    "faster_rcnn": ("faster_rcnn", training),
    "deformable_detr": ("deformable_detr", training),
    "fachd": ("faster_rcnn", fachd),
    "views": ("gfl", views),
}


def sizes(work: str, recipe: str, turns: int) -> tuple[int | None, int, Pace]:
    """The batch if not the recipe's, the images and the pace, so that a row takes about a minute at most."""
    small = recipe == "small"
    if torch.cuda.is_available():
        pace = Pace(2, 0, turns, 1, 1) if work == "views" else Pace(12, 6, turns, 5, 1)
        return (None, 96, pace) if small else (4, 24, pace)
    if not small:
        batch = 1 if work == "deformable_detr" else 2  # All three sides must fit in memory together.
        return batch, 1 if work == "views" else batch, Pace(1, 0, turns, 1, 0)
    images, units = {"views": (16, 1), "fachd": (48, 6)}.get(work, (960, 12))
    return None, images, Pace(1, 0, turns, units, 0)


def measure(work: str, recipe: str, source: Path, folder: Path, turns: int) -> None:
    (detector, module), (batch, images, pace) = WORK[work], sizes(work, recipe, turns)
    case = Case.make(folder, source, detector, recipe, batch, images)
    sides = module.sides(case)
    if not hardware.has_bf16(DEVICE):  # Emulated, it would take hours.
        del sides["stock with bf16"]
    timings = compare(sides, pace)
    timings = fachd.with_caching(case, timings) if module is fachd else timings
    for side, (seconds, peak) in timings.items():
        ms, speed = 1000 * seconds / (images if module is views else 1), timings["stock"].seconds / seconds
        print(f"{work:<17}{recipe:<7}{side:<19}{ms:>9.1f} ms {speed:>6.2f}x {peak:>6.1f} GiB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", nargs="*", default=list(WORK))
    parser.add_argument("--recipe", nargs="+", default=["small", "paper"], choices=["small", "paper"])
    parser.add_argument("--source", type=Path, help="by default, generated scenes")
    parser.add_argument("--turns", type=int, default=3)
    given = parser.parse_args()
    machine = hardware.describe(DEVICE)
    print(f"{machine}, torch {torch.__version__}, {given.source or 'generated scenes'}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        if not given.source:
            scenes.generate(Path(scratch), 48, 640, 0)
        for recipe in given.recipe:
            for work in given.work:
                source = given.source or Path(scratch, "annotations.json")
                measure(work, recipe, source, Path(scratch, f"{work}-{recipe}"), given.turns)


if __name__ == "__main__":
    main()
