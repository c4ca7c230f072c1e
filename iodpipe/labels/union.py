"""A student's labels: the step's real boxes, and the selected candidates with their quality."""

import polars as pl

from iodpipe.config.methods import Calibration
from iodpipe.data.tables import LABELS, Table
from iodpipe.errors import UserError


def quality(score: pl.Expr, calibration: Calibration | None) -> pl.Expr:
    """Equation 4: q = sigmoid(α (s − δ)). Without calibration a label is hard, like a real box."""
    if calibration is None:
        return pl.lit(1.0)
    return 1 / (1 + (-calibration.alpha * (score - calibration.delta)).exp())


def decide(
    candidates: pl.DataFrame, thresholds: pl.DataFrame, calibration: Calibration | None
) -> pl.DataFrame:
    """Add each candidate's `threshold`, whether it is `kept`, and its `quality`."""
    keys = [key for key in ("class_name", "image") if key in thresholds.columns]
    if (repeated := thresholds.filter(pl.struct(keys).is_duplicated())).height:
        raise UserError(f"The class '{repeated['class_name'][0]}' has several thresholds. Keep one.")
    rows = candidates.drop("threshold", strict=False).join(
        thresholds.select(*keys, "threshold"), on=keys, how="left", maintain_order="left"
    )
    if (unfitted := rows.filter(pl.col("threshold").is_null())).height:
        raise UserError(f"The class '{unfitted['class_name'][0]}' has no threshold. Fit on these candidates.")
    return rows.with_columns(
        kept=pl.col("score") >= pl.col("threshold"),
        quality=quality(pl.col("score"), calibration).cast(pl.Float32),
    )


def unite(annotations: Table, decided: Table) -> Table:
    pseudo = decided.rows.filter("kept").with_columns(source=pl.lit("pseudo"), role=pl.lit("target"))
    rows = pl.concat(part.select(*LABELS) for part in (annotations.rows, pseudo))
    return Table(
        rows.sort("image", maintain_order=True), list(dict.fromkeys(decided.classes + annotations.classes))
    )
