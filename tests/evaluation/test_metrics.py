import polars as pl
import pytest

from iodpipe.evaluation.metrics import by_scope, with_derived

GROUPS = [["cat", "dog"], ["old"]]  # A class may have a scope's name.


def run(method, step, values, seed=0):
    rows = [
        (name, metric, value * factor)
        for name, value in values.items()
        for metric, factor in [("AP", 1), ("AP50", 1.5)]
    ]
    scores = pl.DataFrame(rows, ["class_name", "metric", "value"], orient="row")
    return by_scope(scores, GROUPS[: step + 1]).with_columns(method=pl.lit(method), seed=seed, step=step)


METRICS = with_derived(
    pl.concat(
        [
            run("mine", 0, {"cat": 40.0, "dog": 60.0, "old": 0.0}),
            run("mine", 1, {"cat": 30.0, "dog": 50.0, "old": 10.0}),
            run("joint", 1, {"cat": 50.0, "dog": 50.0, "old": 20.0}),
            run("joint", 1, {"cat": 1.0, "dog": 1.0, "old": 1.0}, seed=1),
        ]
    ),
    "joint",
)


@pytest.mark.parametrize(
    ("step", "scope", "level", "metric", "expected"),
    [
        (0, "all", "summary", "AP", 50),
        (1, "all", "summary", "AP", 30),
        (1, "old", "summary", "AP", 40),
        (1, "old", "class", "AP", 10),
        (1, "new", "summary", "AP", 10),
        (1, "step0", "group", "AP50", 60),
        (1, "all", "summary", "Avg", 25),
        (1, "all", "summary", "FPP", 10),
        (1, "all", "summary", "FPP_AP50", 15),
        (1, "all", "summary", "AbsGap", 10),
        (1, "all", "summary", "RelGap", 25),
        (1, "new", "summary", "RelGap", 50),
    ],
)
def test_by_hand(step, scope, level, metric, expected):
    rows = METRICS.filter(method="mine", step=step, scope=scope, level=level, metric=metric)
    assert rows["value"].to_list() == pytest.approx([expected])


def test_two_means_are_compared_only_over_the_classes_that_both_have():
    runs = [
        run("mine", 0, {"cat": 20.0, "dog": 60.0}),
        run("mine", 1, {"dog": 55.0, "old": 10.0}),
        run("joint", 1, {"cat": 90.0, "dog": 57.0}),
    ]
    rows = with_derived(pl.concat(runs), "joint").filter(method="mine", step=1, scope="all")
    found = {metric: rest for metric, *rest in rows.select("metric", "value", "classes").rows()}
    assert (found["AP"], found["FPP"], found["AbsGap"]) == (
        [32.5, ["dog", "old"]],
        [5, ["dog"]],
        [2, ["dog"]],
    )


def test_what_is_undefined_has_no_row():
    assert METRICS.filter(step=0, scope="old").is_empty()
    assert set(METRICS.filter(method="joint")["metric"]) == {"AP", "AP50", "Avg", "Avg_AP50"}
