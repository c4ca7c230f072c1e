"""Scores of pseudo-labels, and of a model against its teacher. No training stage depends on them."""

import polars as pl

from iodpipe.data import tables
from iodpipe.data.dataset import Dataset
from iodpipe.evaluation import voc
from iodpipe.evaluation.score import numbered, score

CONFIDENT = 0.3
"""The score from which a detection is worth showing, or holding another model to."""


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


def agreement(teacher: tables.Table, student: tables.Table) -> pl.DataFrame:
    """The student's AP50 if the teacher's confident detections were the truth: 100 is no change."""
    believed = teacher.rows.filter(pl.col("score") >= CONFIDENT).with_columns(
        area=1, crowd=False, difficult=False
    )
    images = pl.concat(table.rows.select("image") for table in (teacher, student)).unique(maintain_order=True)
    truth = Dataset(images, tables.shaped(believed, tables.ANNOTATIONS), teacher.classes)
    values = voc.class_scores(*numbered(truth, student.rows), len(truth.classes))["VOC12_AP50"]
    scores = pl.DataFrame({"class_name": truth.classes, "metric": "Agreement", "value": 100 * values})
    return tables.shaped(scores, tables.SCORES).drop_nans()
