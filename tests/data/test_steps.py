import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from iodpipe.data import steps, tables
from iodpipe.data.dataset import Dataset
from iodpipe.data.hold_out import hold_out
from iodpipe.data.steps import StepData
from iodpipe.messages.errors import UserError
from tests.samples import candidates


def labels(pairs, step=0):
    rows = candidates([(image, name, 1) for image, name in pairs], step=step).rows
    return rows.with_columns(quality=1, source=pl.lit("annotation"), role=pl.lit("target")).pipe(
        tables.shaped, tables.LABELS
    )


def step_of(pairs, labelled, step=0):
    rows = labels(pairs, step)
    return StepData(
        tables.Table(rows.select("image").unique(), labelled),
        tables.Table(rows, sorted(set(rows["class_name"]))),
    )


def data_of(pairs):
    boxes = (
        labels(pairs)
        .with_columns(area=100, crowd=False, difficult=False)
        .pipe(tables.shaped, tables.ANNOTATIONS)
    )
    return Dataset(
        boxes.select("image").unique().with_columns(width=20, height=20),
        boxes,
        sorted(set(boxes["class_name"])),
    )


@given(st.lists(st.integers(1, 30), min_size=1, max_size=4).filter(lambda sizes: max(sizes) > 1))
def test_a_hold_out_parts_the_images_and_gives_both_parts_each_class_that_it_can(sizes):
    data = data_of(
        [(f"{name}{at}", name) for name, size in zip("abcd", sizes, strict=False) for at in range(size)]
    )
    train, val = hold_out(data, 0.15, data.classes)
    assert sorted([*train.images["image"], *val.images["image"]]) == sorted(data.images["image"])
    assert set(train.boxes["class_name"]) == set(data.classes)
    assert set(val.boxes["class_name"]) == {
        name for name, size in zip("abcd", sizes, strict=False) if size > 1
    }
    assert val.images.height <= 0.15 * sum(sizes) + 1 + len(sizes)
    again = Dataset(data.images.reverse(), data.boxes.reverse(), data.classes)
    assert set(hold_out(again, 0.15, data.classes)[1].images["image"]) == set(val.images["image"])


def test_too_few_images_to_hold_out():
    for pairs in ([("1", "a")], [("1", "a"), ("2", "b")]):
        with pytest.raises(UserError, match="`val`"):
            hold_out(data_of(pairs), 0.15, ["a", "b"])


def test_a_sample_has_so_many_images_of_each_class_with_all_their_boxes():
    step = step_of([(f"a{at}", "a") for at in range(20)] * 2 + [("b", "b")], ["a", "b"])
    chosen = steps.sample(step, 3)
    assert dict(chosen.labels.rows["class_name"].value_counts().iter_rows()) == {"a": 6, "b": 1}
    assert (chosen.images.rows.height, chosen.images.classes) == (4, ["a", "b"])


def test_in_a_merge_the_later_step_wins_where_it_is_labelled():
    first = step_of([("1", "a"), ("2", "a"), ("2", "b"), ("3", "b")], ["a", "b"])
    review = step_of([("2", "c"), ("3", "b")], ["a", "c"], step=1)  # It says that 2 has no a.
    merged, labelled = steps.merge([first, review])
    assert merged.labels.rows.select("image", "class_name", "step").rows() == [
        ("1", "a", 0),
        ("2", "b", 0),
        ("2", "c", 1),
        ("3", "b", 1),
    ]
    assert labelled.filter(class_name="c")["image"].to_list() == ["2", "3"]
    assert labelled.height == 8
