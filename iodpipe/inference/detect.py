"""Running a model over images, under any number of views."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path

import numpy as np
import polars as pl
import torch

from iodpipe.config.views import USUAL_OUTPUT, Views
from iodpipe.data import tables
from iodpipe.detectors.branched import Model, load
from iodpipe.detectors.card import Card
from iodpipe.inference.batches import Faults, Picture, each_batch
from iodpipe.inference.views import Found, best_of_view, fuse
from iodpipe.runtime import hardware

FRAMES_AT_ONCE = 8
_NOTHING = Found(np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.int64))


class Predictor:
    """A model that is ready on its device."""

    def __init__(self, card: Card, model: Model, device: torch.device | None = None) -> None:
        self.card, self.device = card, device or hardware.prepare_device()
        self.model = model.place(self.device).eval()

    @torch.inference_mode()
    def find(
        self, pictures: Sequence[Picture], settings: Views = USUAL_OUTPUT, faults: Faults = None
    ) -> list[Found]:
        """Each picture's boxes, best first."""
        if settings.max_boxes:  # Of each branch, so that new classes can't crowd out old ones.
            settings = settings.model_copy(
                update={"max_boxes": settings.max_boxes * (1 + len(self.card.branches))}
            )
        fused = [_NOTHING] * len(pictures)
        for batch in each_batch(pictures, self.model.input_recipe, settings, self.device, faults):
            outputs = [self.model.detect(*view) for view in batch.inputs]
            on_host = [Found(*(column.cpu().numpy() for column in output)) for output in outputs]
            for slot, (index, views) in enumerate(zip(batch.members, batch.views, strict=True)):
                if not (faults and isinstance(pictures[index], str) and pictures[index] in faults):
                    best = [
                        best_of_view(raw.only(slot), view, settings)
                        for raw, view in zip(on_host, views, strict=True)
                    ]
                    fused[index] = fuse(best, settings, self.model.nms_iou)
        return fused

    def each_frame(self, frames: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, Found]]:
        for some in batched(frames, FRAMES_AT_ONCE):
            yield from zip(some, self.find(some), strict=True)

    def table(
        self, names: Sequence[str], found: Sequence[Found], first_frame: int | None = None
    ) -> pl.DataFrame:
        """The columns of `tables.BOXES`. With `first_frame` they are a video's, and have a `frame`."""
        boxes, scores, classes = map(np.concatenate, zip(_NOTHING, *found, strict=True))
        owners = np.repeat(np.arange(len(found)), [len(one.scores) for one in found])
        columns = {
            "image": pl.Series(names, dtype=pl.String).gather(owners),
            "class_name": pl.Series(self.card.classes).gather(classes),
            **dict(zip(tables.CORNERS, boxes.T, strict=True)),
            "score": scores,
        }
        return pl.DataFrame(columns | ({} if first_frame is None else {"frame": first_frame + owners}))


def detect(model: Path, paths: list[str], settings: Views) -> tables.Table:
    """The columns of `tables.CANDIDATES`, in the order of `paths` and within an image best first."""
    return detect_with(*load(model), paths, settings)


def detect_with(card: Card, model: Model, paths: list[str], settings: Views) -> tables.Table:
    predictor = Predictor(card, model)
    rows = predictor.table(paths, predictor.find(paths, settings)).with_columns(step=card.step)
    return tables.Table(tables.shaped(rows, tables.CANDIDATES), card.classes)
