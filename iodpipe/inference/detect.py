"""Running a model over images, under any number of views."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import polars as pl
import torch
from torch import Tensor
from torch.utils.data import Dataset

from iodpipe import hardware
from iodpipe.config.methods import Views
from iodpipe.data import canvas, images, tables
from iodpipe.detectors import folder
from iodpipe.detectors.detector import Detector
from iodpipe.inference.views import Found, View, best_of_view, fuse, views_of
from iodpipe.progress import Progress

_PIXELS_PER_BATCH = {"cpu": 2**19, "cuda": 2**24}


class ViewBatches(Dataset[list[list[Tensor]]]):
    """Item i holds, for each view, the pixels and sizes of batch i's images, which are decoded once.

    Only images that pad to the same shapes share a batch. The head's group norm sees the padding, so any
    other grouping would make an image's boxes depend on its neighbours.
    """

    def __init__(self, paths: list[str], views: list[list[View]], pixels_per_batch: int) -> None:
        self.paths, self.views = paths, views
        alike = defaultdict(list)
        for index, own in enumerate(views):
            alike[tuple(canvas.padded(view.size) for view in own)].append(index)
        self.members: list[list[int]] = []
        for shapes, indices in alike.items():
            count = max(1, pixels_per_batch // max(width * height for width, height in shapes))
            self.members += [indices[start : start + count] for start in range(0, len(indices), count)]

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, batch: int) -> list[list[Tensor]]:
        by_image = []
        for index in self.members[batch]:
            pixels = images.decode(self.paths[index])
            by_image.append([view.apply(pixels) for view in self.views[index]])
        return [list(map(torch.from_numpy, canvas.stack(view))) for view in zip(*by_image, strict=True)]


def detect(model: Path, paths: list[str], settings: Views) -> tables.Table:
    """The columns of `tables.CANDIDATES`, in the order of `paths` and within an image best first."""
    card, detector = folder.load(model)
    found = _run(detector, paths, settings)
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
def _run(detector: Detector, paths: list[str], settings: Views) -> list[Found]:
    device = hardware.prepare_device()
    detector.place(device).eval()
    views = [views_of(size, detector.recipe, settings) for size in images.sizes(paths)]
    batches = ViewBatches(paths, views, _PIXELS_PER_BATCH[device.type])
    progress = Progress(len(paths), "images")
    fused = {}
    for members, inputs in zip(batches.members, hardware.loader(batches, device), strict=True):
        outputs = [detector.detect(*(part.to(device, non_blocking=True) for part in view)) for view in inputs]
        on_host = [Found(*(column.cpu().numpy() for column in output)) for output in outputs]
        for slot, index in enumerate(members):
            pairs = zip(on_host, views[index], strict=True)
            fused[index] = fuse(
                [best_of_view(raw.only(slot), view, settings) for raw, view in pairs], settings
            )
        progress.advance(len(members))
    return [fused[index] for index in range(len(paths))]
