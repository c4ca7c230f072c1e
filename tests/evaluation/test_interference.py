import polars as pl
import pytest

from iodpipe.data import tables
from iodpipe.data.dataset import Dataset
from iodpipe.evaluation import metrics
from iodpipe.evaluation.interference import interference


def table(classes, *rows):
    """Of (image, class name, left edge, score) rows."""
    frame = pl.DataFrame(rows, ["image", "class_name", "x1", "score"], orient="row")
    return tables.Table(frame.with_columns(y1=0, x2=pl.col("x1") + 10, y2=10), classes)


def test_the_counts_add_up_over_classes():
    old, every = ["cat", "cow"], ["cat", "cow", "dog", "horse"]
    real = table(
        every,
        ("a", "cat", 0, 1),
        ("b", "cow", 0, 1),
        ("c", "cat", 0, 1),
        *[("c", "dog", x, 1) for x in (1, 50)],
    )
    before = table(old, ("c", "cat", 0, 0.9), ("c", "cat", 50, 0.9), ("c", "cow", 50, 0.4))
    after = table(
        every,
        *[("a", "dog", 0, 0.3), ("a", "horse", 70, 0.9), ("b", "dog", 0, 0.9), ("b", "dog", 30, 0.29)],
        *[("c", "dog", 90, 0.9), ("c", "cat", 50, 0.5), ("c", "cow", 50, 0.2)],
    )
    scores = interference(Dataset(real.rows.select("image").unique(), real.rows, every), before, after)
    summary = metrics.by_scope(scores, [old, every[2:]]).filter(scope="all")
    assert dict(summary.select("metric", "value").rows()) == pytest.approx(
        {"FalseNew": 3 / 2, "OldOnNew": 1 / 2, "OldOnNew_before": 2 / 2}
    )


def test_the_worst_loss_counts_from_the_step_that_learned_each_class():
    values = {"cat": [50, 48, 49], "dog": [None, 70, 63], "cow": [None, None, 1]}
    rows = pl.DataFrame(
        {
            "method": "m",
            "seed": 0,
            "step": step,
            "scope": name,
            "level": "class",
            "metric": "AP",
            "value": value,
        }
        for name, own in values.items()
        for step, value in enumerate(own)
        if value
    )
    assert sorted(metrics.worst_loss(rows).select("step", "value").rows()) == [(1, 2), (2, 7)]
