"""A student's labels: the step's real boxes, and the selected candidates with their quality."""

from collections.abc import Callable

import polars as pl

from iodpipe.data.overlap import SAME_OBJECT_IOU, overlapping
from iodpipe.data.tables import CORNERS, LABELLED, LABELS, Table
from iodpipe.messages.errors import UserError
from iodpipe.methods.pseudo_labels.settings import Quality


def quality(score: pl.Expr, calibration: Quality) -> pl.Expr:
    """Equation 4: q = sigmoid(α (s − δ)). Without calibration a label is hard, like a real box."""
    if calibration is None:
        return pl.lit(1.0)
    if calibration == "score":
        return score
    return 1 / (1 + (-calibration.alpha * (score - calibration.delta)).exp())


def decide(candidates: pl.DataFrame, thresholds: pl.DataFrame, calibration: Quality) -> pl.DataFrame:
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
    return _reject(decided, lambda kept: overlapping(kept, real, max_overlap))


def yield_to_own_class(decided: Table, real: pl.DataFrame, labelled: pl.DataFrame) -> pl.DataFrame:
    """Where a class has both, its real boxes win over its candidates.

    They speak for their whole image, as do the `labelled` pairs of image and class, which may have no box.
    They also win over another class's candidate on the same object.
    """
    real = real.filter(pl.col("class_name").is_in(decided.classes))
    spoken_for = (
        pl.concat(part.select(*LABELLED) for part in (real, labelled)).unique().with_columns(known=True)
    )
    if spoken_for.is_empty():
        return decided.rows

    def is_overruled(kept: pl.DataFrame) -> pl.Series:
        known = kept.join(spoken_for, on=list(LABELLED), how="left", maintain_order="left")["known"]
        return known.is_not_null() | overlapping(kept, real, SAME_OBJECT_IOU)

    return _reject(decided.rows, is_overruled)


def _reject(decided: pl.DataFrame, test: Callable[[pl.DataFrame], pl.Series]) -> pl.DataFrame:
    kept = decided.select(*LABELLED, *CORNERS, "kept").with_row_index("row").filter("kept")
    return decided.with_columns(
        pl.col("kept") & ~pl.int_range(pl.len()).is_in(kept["row"].filter(test(kept)).implode())
    )


def unite(annotations: Table, decided: Table) -> Table:
    pseudo = decided.rows.filter("kept").with_columns(source=pl.lit("pseudo"))
    rows = pl.concat(part.select(*LABELS) for part in (annotations.rows, pseudo))
    return Table(
        rows.sort("image", maintain_order=True), list(dict.fromkeys(decided.classes + annotations.classes))
    )
