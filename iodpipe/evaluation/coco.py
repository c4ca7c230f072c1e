"""COCO's AP for each class. The AP of any set of classes is the mean of theirs."""

from typing import Any

import msgspec
import numpy as np
import polars as pl
from faster_coco_eval import COCO, COCOeval_faster

# Each metric's IoU thresholds (of 0.5, 0.55, … 0.95) and its range of areas (all, small, medium, large).
METRICS = {
    "AP": (slice(None), 0),
    "AP50": (slice(0, 1), 0),
    "AP75": (slice(5, 6), 0),
    "APs": (slice(None), 1),
    "APm": (slice(None), 2),
    "APl": (slice(None), 3),
}


def class_scores(
    truth: pl.DataFrame, found: pl.DataFrame, images: int, classes: int
) -> dict[str, np.ndarray]:
    """For each metric, [classes] values from 0 to 1, or NaN for a class without a box that counts.

    Both tables number their rows' `image_id` and `category_id` from 0. Difficult objects count as crowds.
    """
    width, height = pl.col("x2") - pl.col("x1"), pl.col("y2") - pl.col("y1")
    shared: list[Any] = [
        pl.int_range(1, pl.len() + 1).alias("id"),  # A match to id 0 would count as a miss.
        "image_id",
        "category_id",
        pl.concat_list("x1", "y1", width, height).alias("bbox"),
    ]
    frame = {"images": [{"id": i} for i in range(images)], "categories": [{"id": i} for i in range(classes)]}
    sets = (
        truth.select(*shared, "area", iscrowd=(pl.col("crowd") | pl.col("difficult")).cast(pl.Int8)),
        found.select(*shared, "score", area=width * height),
    )
    scorer = COCOeval_faster(*(COCO({**frame, "annotations": _as_dicts(rows)}) for rows in sets), "bbox")
    scorer.params.maxDets = [100]
    scorer.evaluate()
    scorer.accumulate()
    precision = np.asarray(scorer.eval["precision"])[..., -1]  # [IoU, recall, class, area], −1 if undefined
    precision = np.where(precision < 0, np.nan, precision)
    return {name: precision[ious, :, :, area].mean(axis=(0, 1)) for name, (ious, area) in METRICS.items()}


def _as_dicts(rows: pl.DataFrame) -> list[dict[str, Any]]:
    """Twice as fast as `to_dicts`. JSON keeps a float64 exactly."""
    return msgspec.json.decode(rows.cast({pl.Float32: pl.Float64}).write_json())
