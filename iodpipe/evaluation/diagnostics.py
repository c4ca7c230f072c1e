"""Scores of pseudo-labels. No training stage depends on them."""

import polars as pl

from iodpipe.data import tables
from iodpipe.data.dataset import Dataset
from iodpipe.evaluation import voc
from iodpipe.evaluation.score import numbered, score


def label_scores(candidates: tables.Table, truth: Dataset) -> pl.DataFrame:
    """PseDet's Table A2: every metric of the candidates, and of those that were kept."""
    stages = {"Candidates_": candidates.rows, "Labels_": candidates.rows.filter("kept")}
    scores = pl.concat(
        score(truth, rows).with_columns(metric=name + pl.col("metric")) for name, rows in stages.items()
    )
    return scores.filter(pl.col("class_name").is_in(candidates.classes))


def label_quality(candidates: pl.DataFrame, truth: Dataset) -> pl.DataFrame:
    """Each class's precision, recall and AP at IoU 0.5, in 0–100, before and after selection."""
    table = pl.DataFrame({"class_name": truth.classes}, {"class_name": pl.String})
    for stage, rows in (("before", candidates), ("after", candidates.filter("kept"))):
        values = voc.class_scores(*numbered(truth, rows), len(truth.classes), voc.LABEL_METRICS)
        table = table.with_columns(
            pl.Series(f"{name}_{stage}", 100 * value) for name, value in values.items()
        )
    return table.fill_nan(None)
