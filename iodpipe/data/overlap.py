"""The overlap of boxes in a table."""

import polars as pl

OTHER = "_other"


def iou_of_pair() -> pl.Expr:
    """For a join of two box tables, whose second's corners have the suffix `OTHER`."""

    def area(suffix: str) -> pl.Expr:
        x1, y1, x2, y2 = (pl.col(corner + suffix) for corner in ("x1", "y1", "x2", "y2"))
        return (x2 - x1) * (y2 - y1)

    def overlap(start: str, stop: str) -> pl.Expr:
        return (pl.min_horizontal(stop, stop + OTHER) - pl.max_horizontal(start, start + OTHER)).clip(0)

    shared = overlap("x1", "x2") * overlap("y1", "y2")
    return shared / (area("") + area(OTHER) - shared)
