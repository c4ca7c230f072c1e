"""One training path for base models, students and the joint model."""

import tempfile
import time
from pathlib import Path

import polars as pl
import torch
from mmengine.runner import Runner

from iodpipe import hardware
from iodpipe.config.recipes import Training
from iodpipe.data import tables
from iodpipe.detectors import folder, resnet
from iodpipe.detectors.detector import Detector
from iodpipe.errors import UserError
from iodpipe.progress import log
from iodpipe.training.batches import Batches
from iodpipe.training.optimisation import optimiser, schedule
from iodpipe.training.watch import LossWatch
from iodpipe.weights import imagenet_file

_RUNNER_HOOKS_OFF = dict.fromkeys(["runtime_info", "timer", "sampler_seed", "logger", "checkpoint"])


def train(
    labels_file: Path,
    out: Path,
    settings: Training,
    seed: int,
    previous: Path | None = None,
    imagenet: Path | None = None,
) -> None:
    """Write a model into the folder `out`. It knows the classes of `previous`, then the labels' new ones."""
    labels, recipe = _read_labels(labels_file), settings.train
    old_card, old_weights = folder.read(previous) if previous else (None, {})
    groups, known = (old_card.groups, old_card.classes) if old_card else ([], [])
    groups = [*groups, [name for name in labels.classes if name not in known]]
    card = folder.Card(
        detector=settings.detector,
        groups=groups,
        recipe=recipe,
        assigner=settings.assigner,
        seed=seed,
        provenance={},
    )

    device = hardware.prepare_device()
    torch.manual_seed(seed)
    detector = card.untrained()
    if previous:
        detector.inherit(old_weights)
    elif recipe.weights:
        resnet.load_imagenet(detector.model.backbone, imagenet or imagenet_file(recipe.weights))
    detector.place(device)

    batches = Batches(labels.rows, card.classes, recipe, seed)
    machine = f"{hardware.describe(device)}, {'bf16' if detector.bf16 else 'fp32'}"
    log.info(
        f"{len(card.classes)} classes, {len(batches.paths)} images, {labels.rows.height} boxes; {machine}"
    )
    started = time.monotonic()
    history = fit(detector, batches, device)

    run = {"torch": torch.__version__, "hardware": machine, "seconds": round(time.monotonic() - started, 1)}
    folder.save(out, card.model_copy(update={"provenance": tables.provenance() | run}), detector)
    tables.write(out / "history.parquet", history)


def fit(detector: Detector, batches: Batches, device: torch.device) -> pl.DataFrame:
    """Run the recipe's schedule, and return the history of the losses."""
    watch = LossWatch(len(batches))
    with tempfile.TemporaryDirectory() as scratch:
        Runner(
            model=detector,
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


def _read_labels(file: Path) -> tables.Table:
    labels = tables.read(file, tables.LABELS)
    if labels.rows.is_empty():
        raise UserError(f"{file} has no box to train on.")
    faults = {
        "has a role other than `target`": pl.col("role") != "target",
        "has no area": (pl.col("x2") <= pl.col("x1")) | (pl.col("y2") <= pl.col("y1")),
    }
    for fault, test in faults.items():
        if (rows := labels.rows.select(test).to_series().arg_true()).len():
            raise UserError(f"{file}, row {rows[0]}: the box {fault}. Correct or remove it.")
    return labels
