"""The cost of a FaCHD student's iteration, beside a plain Faster R-CNN iteration on the same batches.

    python benchmarks/fachd_iteration.py results/<name>/fachd/seed0/step1

It takes that step's labels, recipe and teachers. An iteration includes loading its images and cached targets.
"""

import argparse
import statistics
import time
from pathlib import Path

import torch

from iodpipe import hardware
from iodpipe.data import tables
from iodpipe.detectors import folder
from iodpipe.distillation.cache import CachedRegions
from iodpipe.distillation.student import DistilledStudent
from iodpipe.distillation.teachers import Teachers
from iodpipe.training.batches import Batches
from iodpipe.training.loop import accumulate
from iodpipe.training.optimisation import optimiser
from iodpipe.training.passes import Pass

WARM_UP = 5


def main(step: Path, iterations: int) -> None:
    device = hardware.prepare_device()
    card, student = folder.load(step / "model")
    command = card.provenance["command"]
    previous, intermediate = (
        Path(command[command.index(option) + 1]) for option in ("--previous", "--intermediate")
    )
    targets = [Path(word.partition("=")[2]) for word in command if word.startswith("--teacher-targets=")]
    distilled = DistilledStudent(student.place(device), Teachers.load(previous, intermediate, device), 1).to(
        device
    )
    batches = Batches(tables.read(step / "labels.parquet", tables.LABELS).rows, card.classes, card.recipe, 0)
    cases = {
        "plain": (student, None),
        "cached teachers": (distilled, CachedRegions(targets, batches.paths)),
        "live teachers": (distilled, None),
    }
    student.recipe = card.recipe.overridden({"lr": 1e-9})
    stepper = optimiser(student)
    seconds: dict[str, list[float]] = {name: [] for name in cases}
    for iteration in range(WARM_UP + iterations):
        for name, (
            learner,
            batches.regions,
        ) in cases.items():  # In alternation, so that noise hits all alike.
            learner.train()
            started = time.perf_counter()
            losses = accumulate(learner, [Pass(batches[iteration % len(batches)], 1, False)], device)
            stepper.step()
            stepper.zero_grad()
            losses["loss_cls"].item()
            seconds[name].append(time.perf_counter() - started)

    medians = {name: statistics.median(values[WARM_UP:]) for name, values in seconds.items()}
    print(f"{hardware.describe(device)}, {'bf16' if student.bf16 else 'fp32'}, torch {torch.__version__}")
    for name, median in medians.items():
        print(f"{name:<16}{1000 * median:>7.0f} ms {median / medians['plain']:>6.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("step", type=Path, help="the folder of a step that was trained with distillation")
    parser.add_argument("--iterations", type=int, default=40)
    main(**vars(parser.parse_args()))
