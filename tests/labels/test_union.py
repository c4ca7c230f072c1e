import polars as pl
import pytest

from iodpipe.config.methods import Calibration
from iodpipe.data import tables
from iodpipe.errors import UserError
from iodpipe.labels.temporal import pool
from iodpipe.labels.union import decide, quality, unite
from tests.samples import candidates


def thresholds(*rows):
    return pl.DataFrame(rows, tables.THRESHOLDS, orient="row")


@pytest.mark.parametrize(
    ("score", "calibration", "expected"),
    [
        (0.5, Calibration(), 0.5),
        (0.7, Calibration(), 0.880797),  # 1 / (1 + e^−2)
        (0.2, Calibration(), 0.047426),  # 1 / (1 + e^3)
        (0.6, Calibration(alpha=5, delta=0.4), 0.731059),  # 1 / (1 + e^−1)
        (0.1, None, 1),
    ],
)
def test_equation_4(score, calibration, expected):
    assert pl.select(quality(pl.lit(score), calibration)).item() == pytest.approx(expected, abs=1e-6)


def test_each_class_comes_from_its_first_model_even_where_that_found_nothing():
    first = [candidates([(image, "cat", 0.3)], ["cat", "owl"], step=0) for image in ("b", "a", "elsewhere")]
    second = candidates([("a", name, 0.9) for name in ("cat", "owl", "dog")], ["cat", "owl", "dog"], step=1)
    pooled = pool([second, *first], pl.DataFrame({"image": ["a", "b"]}))
    assert pooled.classes == ["cat", "owl", "dog"]
    assert pooled.rows.select("image", "class_name", "step").rows() == [
        ("a", "cat", 0),
        ("a", "dog", 1),
        ("b", "cat", 0),
    ]


def test_one_model_alone_supplies_all_its_classes():
    only = candidates([("a", "cat", 0.9), ("a", "dog", 0.9)], step=1)
    assert pool([only], pl.DataFrame({"image": ["a"]})).rows.equals(only.rows)


def test_labels_are_the_real_boxes_and_the_kept_candidates():
    real = candidates([("b", "dog", 1)], step=1).rows
    real = real.with_columns(
        quality=pl.lit(1, pl.Float32), source=pl.lit("annotation"), role=pl.lit("target")
    )
    decided = decide(
        candidates([("a", "cat", 0.5), ("a", "cat", 0.49)]).rows, thresholds(("cat", 0.5)), Calibration()
    )
    labels = unite(tables.Table(real, ["dog"]), tables.Table(decided, ["cat"]))
    assert decided["kept"].to_list() == [True, False]
    assert (labels.classes, labels.rows.schema) == (["cat", "dog"], tables.LABELS)
    assert labels.rows.drop(tables.CORNERS).rows() == [
        ("a", "cat", 0.5, 0.5, "pseudo", 0, "target"),
        ("b", "dog", 1, 1, "annotation", 1, "target"),
    ]


@pytest.mark.parametrize(
    ("rows", "message"), [([("dog", 0.1)], "no threshold"), ([("cat", 0.1)] * 2, "several")]
)
def test_a_class_needs_exactly_one_threshold(rows, message):
    with pytest.raises(UserError, match=message):
        decide(candidates([("a", "cat", 0.5)]).rows, thresholds(*rows), None)
