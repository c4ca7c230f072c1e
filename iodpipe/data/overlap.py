"""The overlap of boxes in a table."""

import polars as pl

from iodpipe.data.tables import CORNERS

OTHER = "_other"
SAME_OBJECT_IOU = 0.5


def area(suffix: str = "") -> pl.Expr:
    x1, y1, x2, y2 = (pl.col(corner + suffix) for corner in CORNERS)
    return (x2 - x1) * (y2 - y1)


def intersection() -> pl.Expr:
    """For a join of two box tables, whose second's corners have the suffix `OTHER`."""

    def overlap(start: str, stop: str) -> pl.Expr:
        return (pl.min_horizontal(stop, stop + OTHER) - pl.max_horizontal(start, start + OTHER)).clip(0)

    return overlap("x1", "x2") * overlap("y1", "y2")


def iou_of_pair() -> pl.Expr:
    return intersection() / (area() + area(OTHER) - intersection())


def best_overlap(rows: pl.DataFrame, others: pl.DataFrame, *same: str) -> pl.Series:
    """Each row's highest IoU with the `others` of its image that match it in the columns `same`, or 0."""
    keys = ["image", *same]
    ours = rows.lazy().select(*keys, *CORNERS).with_row_index("row")
    pairs = ours.join(others.lazy().select(*keys, *CORNERS), on=keys, suffix=OTHER)
    best = pairs.group_by("row").agg(iou=iou_of_pair().fill_nan(0).max())
    found = ours.select("row").join(best, on="row", how="left", maintain_order="left")
    return found.collect(engine="streaming")["iou"].fill_null(0)


def overlapping(rows: pl.DataFrame, others: pl.DataFrame, iou: float, *same: str) -> pl.Series:
    return best_overlap(rows, others, *same) > iou
