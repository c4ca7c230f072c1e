"""PASCAL VOC's AP at IoU 0.5, in its 2007 and its later form."""

from typing import Any

import numpy as np
import polars as pl

from iodpipe.data.overlap import OTHER, iou_of_pair
from iodpipe.data.tables import CORNERS


def eleven_point(recall: np.ndarray, precision: np.ndarray) -> float:
    """The mean, over the recalls 0, 0.1, … 1, of the best precision at that recall or above."""
    return float(np.mean([precision[recall >= level / 10].max(initial=0) for level in range(11)]))


def area(recall: np.ndarray, precision: np.ndarray) -> float:
    """The area under that best precision, over every recall."""
    return float(np.diff(recall, prepend=0) @ np.maximum.accumulate(precision[::-1])[::-1])


METRICS = {"VOC07_AP50": eleven_point, "VOC12_AP50": area}
LABEL_METRICS = {
    "precision": lambda _, precision: precision[-1] if precision.size else np.nan,
    "recall": lambda recall, _: recall.max(initial=0),
    "AP50": area,
}


def class_scores(
    truth: pl.DataFrame, found: pl.DataFrame, classes: int, metrics: dict[str, Any] = METRICS
) -> dict[str, np.ndarray]:
    """As `coco.class_scores`. Crowds count as difficult objects."""
    truth = truth.select("image_id", "category_id", *CORNERS, ignored=pl.col("crowd") | pl.col("difficult"))
    outcomes = _outcomes(truth, found).partition_by("category_id", as_dict=True)
    scores = {name: np.full(classes, np.nan) for name in metrics}
    for index, wanted in truth.filter(~pl.col("ignored"))["category_id"].value_counts().iter_rows():
        hits = outcomes[(index,)]["hit"].cum_sum().to_numpy() if (index,) in outcomes else np.empty(0)
        for name, form in metrics.items():
            scores[name][index] = form(hits / wanted, hits / np.arange(1, len(hits) + 1))
    return scores


def _outcomes(truth: pl.DataFrame, found: pl.DataFrame) -> pl.DataFrame:
    """The detections that count, best first, with whether each is a `hit`.

    A detection claims the object that it overlaps most, even one that is taken, which makes it a miss.
    """
    ranked = found.sort("score", descending=True, maintain_order=True).with_row_index("rank")
    ranked = ranked.select("rank", "image_id", "category_id", *CORNERS)
    pairs = ranked.lazy().join(
        truth.lazy().with_row_index("object"), on=["image_id", "category_id"], suffix=OTHER
    )
    claims = (
        pairs.select("rank", "object", "ignored", iou=iou_of_pair())
        .filter(pl.col("iou") >= 0.5)
        .sort("rank", "iou", "object", descending=[False, True, False])
        .unique("rank", keep="first", maintain_order=True)
        .select("rank", "ignored", hit=pl.col("object").is_first_distinct())
        .collect()
    )
    outcomes = ranked.join(claims, on="rank", how="left", maintain_order="left").fill_null(False)
    return outcomes.filter(~pl.col("ignored"))
