"""Which detections are right, as COCO decides it, so that any sample of the images can be scored."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from iodpipe.data.dataset import Dataset
from iodpipe.data.overlap import OTHER, area, intersection, iou_of_pair
from iodpipe.data.tables import BOXES, CORNERS, LABELLED

IOUS = np.linspace(0.5, 0.95, 10)
HIT, FALSE, IGNORED = 1, 0, -1


@dataclass(frozen=True)
class Matches:
    found: pl.DataFrame
    """Best first, with each one's `image_id`, and its `outcomes` at each of the `IOUS`."""
    objects: pl.DataFrame
    """The true boxes that count, with their `image_id`."""
    images: int

    @staticmethod
    def of(truth: Dataset, found: pl.DataFrame) -> "Matches":
        numbers = truth.images.select("image").with_row_index("image_id")
        boxes = truth.boxes.with_columns(ignored=pl.col("crowd") | pl.col("difficult"))
        ranked = found.select(*BOXES).join(numbers, on="image", maintain_order="left")
        ranked = ranked.sort("score", "image_id", descending=[True, False], maintain_order=True)
        ranked = ranked.with_columns(outcomes=pl.Series(_outcomes(boxes, ranked)))
        objects = boxes.filter(~pl.col("ignored")).join(numbers, on="image", maintain_order="left")
        return Matches(ranked, objects, numbers.height)

    @cached_property
    def by_class(self) -> dict[str, "Matches"]:
        """Of each class that has an object."""
        found = self.found.partition_by("class_name", as_dict=True)
        return {
            key[0]: Matches(found.get(key, self.found.clear()), objects, self.images)
            for key, objects in self.objects.partition_by("class_name", as_dict=True).items()
        }

    @property
    def at_half(self) -> pl.DataFrame:
        """The detections that count at an IoU of 0.5, with whether each is a `hit`."""
        outcome = pl.col("outcomes").arr.first()
        return self.found.filter(outcome != IGNORED).with_columns(hit=outcome == HIT).drop("outcomes")


def _outcomes(boxes: pl.DataFrame, ranked: pl.DataFrame) -> np.ndarray:
    """In order of score, each detection takes the free object that it overlaps most, or else any crowd."""
    ours, theirs = (rows.lazy().cast(dict.fromkeys(CORNERS, pl.Float64)) for rows in (ranked, boxes))
    pairs = ours.with_row_index("rank").join(theirs.with_row_index("object"), on=list(LABELLED), suffix=OTHER)
    overlap = pl.when("ignored").then(intersection() / area()).otherwise(iou_of_pair()).fill_nan(0)
    claims = (
        pairs.select("rank", "object", "ignored", iou=overlap)
        .filter(pl.col("iou") >= IOUS[0])
        .sort("rank", "ignored", "iou", "object", descending=[False, False, True, True])
        .collect()
    )
    outcomes = np.full((ranked.height, len(IOUS)), FALSE, np.int8)
    for column, least in enumerate(IOUS):
        decided, taken = -1, set()
        for rank, index, ignored, _ in claims.filter(pl.col("iou") >= least).iter_rows():
            if rank != decided and (ignored or index not in taken):
                decided, outcomes[rank, column] = rank, IGNORED if ignored else HIT
                taken.add(index)
    return outcomes
