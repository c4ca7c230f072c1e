"""One training path for base, intermediate and joint models, and for every method's students."""

import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import torch
from mmengine.runner import Runner

from iodpipe import hardware
from iodpipe.config.detectors import DETECTORS
from iodpipe.config.training import Training
from iodpipe.data import tables
from iodpipe.detectors import folder, resnet
from iodpipe.detectors.detector import Detector, Learner
from iodpipe.distillation.cache import CachedRegions
from iodpipe.distillation.student import DistilledStudent
from iodpipe.distillation.teachers import Teachers
from iodpipe.errors import UserError
from iodpipe.progress import log
from iodpipe.training.batches import Batches
from iodpipe.training.optimisation import optimiser, schedule
from iodpipe.training.watch import LossWatch
from iodpipe.weights import imagenet_file

_RUNNER_HOOKS_OFF = dict.fromkeys(["runtime_info", "timer", "sampler_seed", "logger", "checkpoint"])


@dataclass(frozen=True)
class Start:
    """Where the first weights come from. With neither path, the recipe's ImageNet weights are fetched."""

    previous: Path | None = None
    imagenet: Path | None = None
    keep_classes: bool = True


@dataclass(frozen=True)
class Teaching:
    """Distillation from the previous model and an intermediate one. Without `targets` they run live."""

    intermediate: Path
    alpha: float
    targets: Path | None = None


def train(
    labels_file: Path,
    out: Path,
    settings: Training,
    seed: int,
    start: Start,
    teaching: Teaching | None = None,
) -> None:
    """Write into the folder `out` a model of the previous one's classes, then the labels' new ones."""
    labels = _read_labels(labels_file, settings)
    device = hardware.prepare_device()
    card, detector = _first_model(labels.classes, settings, seed, start)
    batches = Batches(labels.rows, card.classes, card.recipe, seed)
    learner: Learner = detector.place(device)
    if teaching:
        learner = DistilledStudent(learner, _teachers(card, start, teaching, device), teaching.alpha)
        batches.regions = CachedRegions(teaching.targets, batches.paths) if teaching.targets else None

    machine = f"{hardware.describe(device)}, {'bf16' if detector.bf16 else 'fp32'}"
    log.info(
        f"{len(card.classes)} classes, {len(batches.paths)} images, {labels.rows.height} boxes; {machine}"
    )
    started = time.monotonic()
    history = fit(learner, detector, batches, device)

    run = {"torch": torch.__version__, "hardware": machine, "seconds": round(time.monotonic() - started, 1)}
    folder.save(out, card.model_copy(update={"provenance": tables.provenance() | run}), detector)
    tables.write(out / folder.HISTORY, history)


def fit(learner: Learner, detector: Detector, batches: Batches, device: torch.device) -> pl.DataFrame:
    """Run the detector's schedule on the learner's loss, and return the history of the losses."""
    watch = LossWatch(len(batches))
    with tempfile.TemporaryDirectory() as scratch:
        Runner(
            model=learner,
            work_dir=scratch,
            train_dataloader=hardware.loader(batches, device),
            train_cfg={"by_epoch": False, "max_iters": len(batches)},
            optim_wrapper=optimiser(detector.model, detector.recipe),
            param_scheduler=schedule(detector.recipe, batches.per_epoch),
            default_hooks=_RUNNER_HOOKS_OFF,
            custom_hooks=[watch],
            randomness={"seed": batches.seed},
            default_scope="mmdet",
            log_level="WARNING",
        ).train()
    return pl.DataFrame(watch.history)


def _first_model(
    classes: list[str], settings: Training, seed: int, start: Start
) -> tuple[folder.Card, Detector]:
    old_card, old_weights = folder.read(start.previous) if start.previous else (None, {})
    groups = old_card.groups if old_card and start.keep_classes else []
    card = folder.Card(
        detector=settings.detector,
        groups=[*groups, [name for name in classes if not any(name in group for group in groups)]],
        recipe=settings.train,
        assigner=settings.assigner,
        seed=seed,
        provenance={},
    )
    torch.manual_seed(seed)
    detector = card.untrained()
    if old_card:
        detector.inherit(old_weights, keep_classes=start.keep_classes)
    elif card.recipe.weights:
        resnet.load_imagenet(detector.model.backbone, start.imagenet or imagenet_file(card.recipe.weights))
    return card, detector


def _teachers(card: folder.Card, start: Start, teaching: Teaching, device: torch.device) -> Teachers:
    if not start.previous:
        raise UserError("Distillation needs two teachers: give --previous as well as --intermediate.")
    if (known := folder.read(teaching.intermediate)[0].classes) != card.groups[-1]:
        raise UserError(f"{teaching.intermediate} knows {known}, not this step's classes, {card.groups[-1]}.")
    return Teachers.load(start.previous, teaching.intermediate, device)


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
