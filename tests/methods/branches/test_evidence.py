import polars as pl
import pytest

from iodpipe.data import tables
from iodpipe.methods.branches.evidence import branch_labels, held_back, improved


def boxes(name, images, source="annotation", shift=0):
    rows = pl.DataFrame({"image": [f"{index:02}" for index in images]})
    return rows.with_columns(
        class_name=pl.lit(name),
        x1=0.0 + shift,
        y1=0.0,
        x2=20.0 + shift,
        y2=20.0,
        score=1.0,
        source=pl.lit(source),
    )


def test_a_branch_learns_the_classes_with_real_boxes_and_not_on_the_images_that_judge_it():
    real = [boxes("cat", range(10)), boxes("dog", range(12)), boxes("rare", [9])]
    rows = pl.concat([*real, boxes("cat", [11, 20], "pseudo"), boxes("bird", range(12), "pseudo")])
    assert held_back(rows, ["bird", "cat"]).to_list() == ["04"]
    assert held_back(rows, ["bird"]).is_empty()
    taught = branch_labels(tables.Table(rows, ["bird", "cat", "dog", "rare"]), ["bird", "cat"])
    assert taught.classes == ["cat", "dog", "rare"]
    assert set(rows["image"]) - set(taught.rows["image"]) == {"04", "20"}
    assert taught.rows.filter(source="pseudo").select("image", "class_name").rows() == [("11", "cat")]


@pytest.mark.parametrize(
    ("objects", "after", "better"),
    [
        (10, boxes("cat", range(10)), ["cat"]),
        (9, boxes("cat", range(9)), []),
        (10, boxes("cat", range(10), shift=4), []),
        (10, boxes("cat", range(9)), []),  # Tighter boxes don't make up for a missed object.
        (10, pl.concat([boxes("cat", range(10, 40)), boxes("cat", range(10))]), ["cat"]),
    ],
)
def test_an_old_class_needs_enough_evidence_of_a_gain(objects, after, better):
    real = pl.concat([boxes("cat", range(objects)), boxes("dog", range(40))])
    assert improved(real, boxes("cat", range(objects), shift=4), after, ["cat"]) == better
