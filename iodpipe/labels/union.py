"""A student's labels: the step's real boxes, and the selected candidates with their quality."""

import polars as pl

from iodpipe.config.methods import Calibration
from iodpipe.data.overlap import OTHER, iou_of_pair
from iodpipe.data.tables import CORNERS, LABELS, Table
from iodpipe.errors import UserError


def quality(score: pl.Expr, calibration: Calibration | None) -> pl.Expr:
    """Equation 4: q = sigmoid(α (s − δ)). Without calibration a label is hard, like a real box."""
    if calibration is None:
        return pl.lit(1.0)
    return 1 / (1 + (-calibration.alpha * (score - calibration.delta)).exp())


def decide(
    candidates: pl.DataFrame, thresholds: pl.DataFrame, calibration: Calibration | None
) -> pl.DataFrame:
    """Add each candidate's `threshold`, whether it is `kept`, in which `role`, and its `quality`."""
    keys = [key for key in ("class_name", "image") if key in thresholds.columns]
    if (repeated := thresholds.filter(pl.struct(keys).is_duplicated())).height:
        raise UserError(f"The class '{repeated['class_name'][0]}' has several thresholds. Keep one.")
    limits = [name for name in ("threshold", "proposal_threshold") if name in thresholds.columns]
    rows = candidates.drop("threshold", "proposal_threshold", strict=False)
    rows = rows.join(thresholds.select(*keys, *limits), on=keys, how="left", maintain_order="left")
    if (unfitted := rows.filter(pl.col("threshold").is_null())).height:
        raise UserError(f"The class '{unfitted['class_name'][0]}' has no threshold. Fit on these candidates.")
    return rows.with_columns(
        kept=pl.col("score") >= pl.min_horizontal(limits),
        role=pl.when(pl.col("score") >= pl.col("threshold"))
        .then(pl.lit("target"))
        .otherwise(pl.lit("proposal")),
        quality=quality(pl.col("score"), calibration).cast(pl.Float32),
    )


def yield_to_real_boxes(decided: pl.DataFrame, real: pl.DataFrame, max_overlap: float) -> pl.DataFrame:
    """Reject the candidates that overlap a real box by an IoU over `max_overlap`."""
    kept = decided.lazy().with_row_index("row").filter("kept").select("row", "image", *CORNERS)
    pairs = kept.join(real.lazy().select("image", *CORNERS), on="image", suffix=OTHER)
    covered = pairs.filter(iou_of_pair() > max_overlap).select("row").collect()["row"]
    return decided.with_columns(pl.col("kept") & ~pl.int_range(pl.len()).is_in(covered.implode()))


def unite(annotations: Table, decided: Table) -> Table:
    pseudo = decided.rows.filter("kept").with_columns(source=pl.lit("pseudo"))
    rows = pl.concat(part.select(*LABELS) for part in (annotations.rows, pseudo))
    return Table(
        rows.sort("image", maintain_order=True), list(dict.fromkeys(decided.classes + annotations.classes))
    )
