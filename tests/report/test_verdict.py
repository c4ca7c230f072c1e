import polars as pl
import pytest

from iodpipe.report.verdict import judge

OLD = {
    "class_name": "cat",
    "images": 20,
    "AP50": 80.0,
    "before": 60.0,
    "after": 59.5,
    "low": -1.0,
    "high": 0.2,
}
NEW = {"class_name": "dog", "images": 20, "AP50": 70.0, "false": 0.05, "unchecked": 0.0}


@pytest.mark.parametrize(
    ("old", "new", "limit", "answer", "reason"),
    [
        ({}, {}, None, "ship", "The worst: cat -0.5 (-1.0 to +0.2)"),
        ({"after": 50.0, "low": -14.0, "high": -6.0}, {}, None, "don't ship", "lost over 2 AP: cat -10.0"),
        ({"after": 50.0, "low": -14.0, "high": -6.0}, {}, 15, "ship", "No old class lost over 15"),
        ({"after": 57.0, "low": -8.0, "high": 1.0}, {}, None, "can't tell", "need more validation images"),
        ({}, {}, 1, "don't ship", "more than `max_ap_loss`: cat by 1.5"),
        ({"class_name": "other"}, {}, None, "can't tell", "no validation data for cat"),
        ({"images": 1}, {}, None, "can't tell", "Fewer than 3"),
        ({}, {"AP50": 1.0}, None, "don't ship", "hardly learned dog"),
        ({"class_name": "other"}, {"AP50": 1.0}, None, "don't ship", "no validation data for cat"),
        ({}, {"false": 3.0}, None, "don't ship", "3.0 false boxes per old image"),
        ({}, {"unchecked": 3.0}, None, "can't tell", "complete_val"),
    ],
)
def test_each_answer_has_its_reason(old, new, limit, answer, reason):
    since_learned = pl.DataFrame({"class_name": ["cat"], "loss": [1.5]})
    found = judge(pl.DataFrame([OLD | old, NEW | new]), ["cat"], ["dog"], "AP", limit, since_learned)
    assert found.answer == answer and reason in " ".join(found.reasons)


def test_a_step_without_new_classes_doesnt_hide_what_was_lost_before():
    rows = pl.DataFrame([OLD, NEW])[:1]
    found = judge(rows, ["cat"], [], "AP", None, pl.DataFrame({"class_name": ["cat"], "loss": [30.0]}))
    assert (found.answer, found.reasons) == (
        "can't tell",
        ["Since they were learned, these fell by more than 2: cat by 30.0."],
    )
    nothing = judge(
        rows.with_columns(AP50=0.0),
        ["cat"],
        [],
        "AP",
        None,
        pl.DataFrame({"class_name": ["cat"], "loss": [0.0]}),
    )
    assert nothing.answer == "don't ship"
