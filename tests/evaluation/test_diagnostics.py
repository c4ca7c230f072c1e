import polars as pl
import pytest

from iodpipe.data.tables import Table
from iodpipe.evaluation.diagnostics import label_quality, label_scores
from tests.data.test_steps import data_of
from tests.samples import candidates

TRUTH = data_of([("1", "a"), ("2", "a"), ("3", "a"), ("4", "a"), ("5", "new")])
# Hit, miss, hit; and of the rejected, a hit.
FOUND = candidates([("1", "a", 0.9), ("5", "a", 0.8), ("2", "a", 0.7), ("3", "a", 0.2)]).rows.with_columns(
    kept=pl.col("score") > 0.5
)


def test_label_quality_by_hand():
    row = label_quality(FOUND, TRUTH).drop("class_name").row(0)
    assert row == pytest.approx((75, 75, 25 * (1 + 0.75 + 0.75), 100 * 2 / 3, 50, 25 * (1 + 2 / 3)))


def test_table_a2_scores_only_the_old_classes():
    scores = label_scores(Table(FOUND, ["a"]), TRUTH)
    values = dict(scores.select("metric", "value").rows())
    assert set(scores["class_name"]) == {"a"}
    assert (values["Candidates_VOC12_AP50"], values["Labels_VOC12_AP50"]) == pytest.approx((62.5, 125 / 3))
