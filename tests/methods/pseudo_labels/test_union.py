import polars as pl
import pytest

from iodpipe.data import tables
from iodpipe.messages.errors import UserError
from iodpipe.methods.pseudo_labels.settings import Calibration
from iodpipe.methods.pseudo_labels.temporal import pool
from iodpipe.methods.pseudo_labels.union import decide, quality, unite
from tests.samples import candidates
from tests.stages import call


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


@pytest.mark.parametrize("options", [[], ["--max-overlap=0.5"]])
def test_parts_give_the_same_files_as_one_whole(here, monkeypatch, options):
    found = candidates(
        [(f"{at // 3}.jpg", "ab"[at % 2] if at < 20 else "c", at / 25) for at in range(25)]
    ).rows
    found.write_parquet("found.parquet")  # With no list of classes, of which the last comes late.
    found[:4].with_columns(class_name=pl.lit("new"), score=1).write_parquet("real.parquet")
    results = []
    for size in (4, 25):
        monkeypatch.setattr(tables, "ROWS_AT_ONCE", size)
        call("fit-thresholds", "found.parquet", f"--out={size}.parquet")
        call("union", "real.parquet", "found.parquet", f"{size}.parquet", f"--out={size}", *options)
        files = [f"{size}.parquet", f"{size}/candidates.parquet", f"{size}/labels.parquet"]
        read = [tables.read(here / file, {}) for file in files]
        results.append([(table.rows.rows(), table.classes) for table in read])
    assert results[0] == results[1]
    assert results[0][-1][1] == ["a", "b", "c", "new"]


def test_a_fault_in_a_later_part_is_named_by_its_row_in_the_file(here):
    candidates([("a.jpg", "a", at / 8) for at in range(10)]).rows.write_parquet("found.parquet")
    with pytest.raises(UserError, match="row 9: score"):
        list(tables.read_parts(here / "found.parquet", tables.BOXES, 4))


def test_soft_labels_have_their_score_as_quality(here):
    candidates([("a.jpg", "a", 0.25), ("b.jpg", "a", 0.75)]).rows.write_parquet("found.parquet")
    candidates([("c.jpg", "new", 1)]).rows.write_parquet("real.parquet")
    call("fit-thresholds", "found.parquet", "--fixed=0.2", "--out=cuts.parquet")
    command = ["union", "real.parquet", "found.parquet", "cuts.parquet", "--soft", "--out=step"]
    with pytest.raises(UserError, match="only one of"):
        call(*command, "--alpha=3")
    call(*command)
    assert pl.read_parquet("step/labels.parquet")["quality"].to_list() == [0.25, 0.75, 1]
