"""One training path for base, intermediate and joint models, and for every method's students."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import polars as pl
import torch
from mmengine.dist import get_rank, get_world_size

from iodpipe.config.execution import Execution
from iodpipe.data import images, tables
from iodpipe.detectors import folder
from iodpipe.detectors.card import BRANCH_BACKBONE, HISTORY, WEIGHTS, Card
from iodpipe.detectors.detector import Detector, Learner
from iodpipe.detectors.imagenet import imagenet_file
from iodpipe.detectors.registry import DETECTORS
from iodpipe.messages.errors import UserError
from iodpipe.messages.progress import log
from iodpipe.runtime import feature_store, hardware
from iodpipe.storage.digests import digest, file_hash
from iodpipe.storage.formats import provenance
from iodpipe.training import small_objects
from iodpipe.training.batches import Batches
from iodpipe.training.checkpoints import Checkpoints
from iodpipe.training.launch import in_processes
from iodpipe.training.loop import fit
from iodpipe.training.settings import Training


@dataclass(frozen=True)
class Start:
    """Where the first weights come from. With neither path, the recipe's ImageNet weights are fetched."""

    previous: Path | None = None
    imagenet: Path | None = None
    keep_classes: bool = True
    shared_stages: int = 0
    """Of a branch, which keeps this many stages of the previous model's backbone frozen."""
    select: Callable[[tables.Table, list[str]], tables.Table] | None = None
    """From the labels and the previous model's classes to the labels that this model learns."""


class Teaching(Protocol):
    """Other models' help, as in distillation."""

    def learner(self, card: Card, student: Detector, batches: Batches, previous: Path | None) -> Learner: ...

    def identity(self) -> Any:
        """All that it adds to what determines the result."""


def train(
    labels_file: Path,
    out: Path,
    settings: Training,
    seed: int,
    start: Start,
    teaching: Teaching | None = None,
    execution: Execution | None = None,
    negatives: Sequence[Path] = (),
) -> None:
    """Write into the folder `out` a model of the previous one's classes, then the labels' new ones.

    `negatives` are tables of images. Those without a real box are trained on as background.
    """
    execution = execution or Execution()
    in_processes(
        execution.processes,
        partial(_train, labels_file, out, settings, seed, start, teaching, execution, negatives),
    )


def _train(
    labels_file: Path,
    out: Path,
    settings: Training,
    seed: int,
    start: Start,
    teaching: Teaching | None,
    execution: Execution,
    negatives: Sequence[Path],
) -> None:
    labels = _read_labels(labels_file, settings)
    empty = {path for table in negatives for path in images.listed(table)}
    empty -= set(labels.rows.filter(source="annotation")["image"].unique())
    if start.select and start.previous:
        labels = start.select(labels, Card.read(start.previous).classes)
    device = hardware.prepare_device()
    card, detector = _first_model(labels.classes, settings, seed, start)
    batches = Batches(labels.rows, card.classes, card.recipe, seed, empty)
    if card.recipe.augment.is_random:  # No view would be seen twice.
        feature_store.use(None, 0)
    small_objects.check(batches, card.classes, detector)
    detector.place(device)
    learner = teaching.learner(card, detector, batches, start.previous) if teaching else detector

    machine = f"{hardware.describe(device)}, {hardware.PRECISIONS[detector.dtype]}"
    machine = machine if get_world_size() == 1 else f"{get_world_size()} × {machine}"
    log.info(
        f"{len(card.classes)} classes, {len(batches.paths)} images, {labels.rows.height} boxes; {machine}"
    )
    saved = None
    if execution.checkpoints:
        saved = Checkpoints(execution.checkpoints, _identity(labels_file, batches, card, start, teaching))
    history, seconds = fit(learner, detector, batches, execution, saved)

    if get_rank() == 0:
        run = {"torch": torch.__version__, "hardware": machine, "seconds": round(seconds, 1)}
        folder.save(out, card.model_copy(update={"provenance": provenance() | run}), detector)
        tables.write(out / HISTORY, history)


def _identity(labels: Path, batches: Batches, card: Card, start: Start, teaching: Teaching | None) -> str:
    """Of all that determines the result, whatever the files are called."""
    files = [labels, start.imagenet, start.previous and start.previous / WEIGHTS]
    return digest(
        card.model_dump(mode="json"),
        [file_hash(file) for file in files if file],
        [Path(path).stat().st_size for path in batches.paths],
        teaching and teaching.identity(),
        start.shared_stages,
    )


def _first_model(classes: list[str], settings: Training, seed: int, start: Start) -> tuple[Card, Detector]:
    old_card, old_weights = folder.read(start.previous) if start.previous else (None, {})
    groups = old_card.groups if old_card and start.keep_classes else []
    card = Card(
        detector=settings.detector,
        groups=[*groups, [name for name in classes if not any(name in group for group in groups)]],
        recipe=settings.train,
        assigner=settings.assigner,
        seed=seed,
        provenance={},
    )
    torch.manual_seed(seed)
    detector = folder.untrained(card)
    if start.shared_stages:
        if start.previous and old_card and old_card.branch_backbone:
            old_weights = folder.read_weights(start.previous / BRANCH_BACKBONE)
        detector.branch_from(old_weights, start.shared_stages)
    elif old_card:
        detector.inherit(
            old_weights,
            keep_classes=start.keep_classes,
            rows=old_card.base_rows() if old_card.renumbering else None,
        )
    elif card.recipe.weights:
        detector.load_pretrained(start.imagenet or imagenet_file(card.recipe.weights))
    return card, detector


def _read_labels(file: Path, settings: Training) -> tables.Table:
    labels = tables.read(file, tables.LABELS)
    if labels.rows.is_empty():
        raise UserError(f"{file} has no box to train on.")
    roles = ["target", "proposal"] if DETECTORS[settings.detector].two_stage else ["target"]
    faults = {
        f"has a role other than {' or '.join(roles)}": ~pl.col("role").is_in(roles),
        "has no area": (pl.col("x2") <= pl.col("x1")) | (pl.col("y2") <= pl.col("y1")),
    }
    for fault, test in faults.items():
        if (rows := labels.rows.select(test).to_series().arg_true()).len():
            raise UserError(f"{file}, row {rows[0]}: the box {fault}. Correct or remove it.")
    return labels
