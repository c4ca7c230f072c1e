"""Running a model over images, under any number of views."""

from pathlib import Path

import numpy as np
import polars as pl
import torch

from iodpipe.config.views import Views
from iodpipe.data import tables
from iodpipe.detectors.branched import Model, load
from iodpipe.detectors.card import Card
from iodpipe.inference.batches import each_batch
from iodpipe.inference.views import Found, best_of_view, fuse
from iodpipe.runtime import hardware

Faults = dict[str, str] | None
"""If given, it takes the images that can't be read, which then get no box and stop nothing."""


def detect(model: Path, paths: list[str], settings: Views, faults: Faults = None) -> tables.Table:
    """The columns of `tables.CANDIDATES`, in the order of `paths` and within an image best first."""
    return detect_with(*load(model), paths, settings, faults)


def detect_with(
    card: Card, detector: Model, paths: list[str], settings: Views, faults: Faults = None
) -> tables.Table:
    if settings.max_boxes:  # Of each branch, so that new classes can't crowd out old ones.
        settings = settings.model_copy(update={"max_boxes": settings.max_boxes * (1 + len(card.branches))})
    found = _run(detector, paths, settings, faults)
    if faults:
        found = [one for path, one in zip(paths, found, strict=True) if path not in faults]
        paths = [path for path in paths if path not in faults]
    nothing = Found(np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.int64))
    boxes, scores, classes = map(np.concatenate, zip(nothing, *found, strict=True))
    owners = np.repeat(np.arange(len(paths)), [len(one.scores) for one in found])
    columns = {
        "image": pl.Series(paths, dtype=pl.String).gather(owners),
        "class_name": pl.Series(card.classes).gather(classes),
        **dict(zip(tables.CORNERS, boxes.T, strict=True)),
        "score": scores,
        "step": np.full(len(scores), card.step),
    }
    return tables.Table(tables.shaped(pl.DataFrame(columns), tables.CANDIDATES), card.classes)


@torch.inference_mode()
def _run(detector: Model, paths: list[str], settings: Views, faults: Faults) -> list[Found]:
    device = hardware.prepare_device()
    detector.place(device).eval()
    fused = {}
    for batch in each_batch(paths, detector.recipe, settings, device, faults):
        outputs = [detector.detect(*view) for view in batch.inputs]
        on_host = [Found(*(column.cpu().numpy() for column in output)) for output in outputs]
        for slot, (index, views) in enumerate(zip(batch.members, batch.views, strict=True)):
            best = [
                best_of_view(raw.only(slot), view, settings) for raw, view in zip(on_host, views, strict=True)
            ]
            fused[index] = fuse(best, settings, detector.nms_iou)
    return [fused[index] for index in range(len(paths))]
