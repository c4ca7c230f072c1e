"""From each model's class scores to an experiment's `metrics.parquet`."""

import polars as pl

from iodpipe.config.metrics import COUNTS, METRICS
from iodpipe.config.scenario import classes_of

_RUN = ["method", "seed", "step"]


def scopes(groups: list[list[str]]) -> pl.DataFrame:
    """The members of each scope of a model that has learned `groups`.

    `level` tells a class named `old` from the scope.
    """
    learned = classes_of(groups)
    every = [
        ("all", "summary", learned),
        ("old", "summary", learned[: len(learned) - len(groups[-1])]),
        ("new", "summary", groups[-1]),
        *((f"step{step}", "group", group) for step, group in enumerate(groups)),
        *((name, "class", [name]) for name in learned),
    ]
    members = [(scope, level, name) for scope, level, names in every for name in names]
    return pl.DataFrame(members, ["scope", "level", "class_name"], orient="row")


def by_scope(scores: pl.DataFrame, groups: list[list[str]]) -> pl.DataFrame:
    """Each scope's mean score, and the `classes` that it is over."""
    value = pl.col("value")
    return (
        scopes(groups)
        .join(scores, on="class_name", maintain_order="left_right")
        .group_by("scope", "level", "metric", maintain_order=True)
        .agg(
            pl.when(pl.col("metric").first().is_in(COUNTS)).then(value.sum()).otherwise(value.mean()),
            classes="class_name",
        )
    )


def with_derived(metrics: pl.DataFrame, joint: str | None) -> pl.DataFrame:
    """Add Avg, FPP, WorstLoss and, if the method `joint` ran, AbsGap and RelGap."""
    plain = metrics.filter(pl.col("metric").is_in(METRICS))
    derived = [
        _named(average(plain), "Avg"),
        _named(forgetting(plain), "FPP"),
        _named(worst_loss(plain), "WorstLoss"),
    ]
    if joint:
        means = plain.filter(pl.col("level") != "class", pl.col("method") != joint)
        paired = _beside(means, plain, plain.filter(method=joint), "step")
        gap = pl.col("reference") - pl.col("value")
        derived += [
            _named(paired.with_columns(value=gap), "AbsGap"),
            _named(
                paired.filter(pl.col("reference") > 0).with_columns(value=100 * gap / pl.col("reference")),
                "RelGap",
            ),
        ]
    return pl.concat([metrics, *(rows.select(metrics.columns) for rows in derived)])


def average(metrics: pl.DataFrame) -> pl.DataFrame:
    """Avg: the mean over the steps' groups, however many classes each has."""
    means = (
        metrics.filter(level="group")
        .group_by(*_RUN, "metric", maintain_order=True)
        .agg(pl.col("value").mean(), pl.col("classes").explode())
    )
    return means.with_columns(scope=pl.lit("all"), level=pl.lit("summary"))


def forgetting(metrics: pl.DataFrame) -> pl.DataFrame:
    """FPP: the first group's score after step 0, less its score now."""
    first = metrics.filter(level="group", scope="step0")
    paired = _beside(first.filter(pl.col("step") > 0), metrics, metrics.filter(step=0), "method")
    return paired.with_columns(
        value=pl.col("reference") - pl.col("value"), scope=pl.lit("all"), level=pl.lit("summary")
    )


def worst_loss(metrics: pl.DataFrame) -> pl.DataFrame:
    """WorstLoss: the most that any old class has lost since the step that learned it."""
    own, value = ["method", "seed", "scope", "metric"], pl.col("value")
    return (
        metrics.filter(level="class")
        .with_columns((value.sort_by("step").first() - value).over(own))
        .filter(pl.col("step") > pl.col("step").min().over(own))
        .group_by(*_RUN, "metric", maintain_order=True)
        .agg(value.max(), classes="scope")
        .with_columns(scope=pl.lit("old"), level=pl.lit("summary"))
    )


def class_losses(
    metrics: pl.DataFrame, metric: str, groups: list[list[str]], students: list[tuple[str, int]]
) -> pl.DataFrame:
    """For each (method, seed), each old class's score `before`, when it was learned, and `after`, now.

    Either is null where no validation image is labelled for the class.
    """
    last = len(groups) - 1
    old = [(name, step) for step, group in enumerate(groups[:-1]) for name in group]
    rows = metrics.filter(level="class", metric=metric).rename({"scope": "class_name"})
    runs = pl.DataFrame(students, {"method": pl.String, "seed": pl.Int64}, orient="row")
    table = runs.join(
        pl.DataFrame(old, {"class_name": pl.String, "step": pl.Int64}, orient="row"), how="cross"
    )
    keys = ["method", "seed", "class_name"]
    for name, part, on in (("before", rows, [*keys, "step"]), ("after", rows.filter(step=last), keys)):
        table = table.join(
            part.select(*on, pl.col("value").alias(name)), on=on, how="left", maintain_order="left"
        )
    return table.drop("step").with_columns(loss=pl.col("before") - pl.col("after"))


def _beside(means: pl.DataFrame, own: pl.DataFrame, others: pl.DataFrame, key: str) -> pl.DataFrame:
    """Each mean and its `reference` among the `others`, both over only the classes that both have."""

    def of_classes(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.filter(level="class").select(*_RUN, "metric", "value", classes="scope")

    on = ["seed", "metric", "classes", key]
    return (
        means.drop("value")
        .explode("classes")
        .join(of_classes(own), on=[*_RUN, "metric", "classes"], maintain_order="left")
        .join(of_classes(others).select(*on, reference="value"), on=on, maintain_order="left")
        .group_by(*_RUN, "scope", "level", "metric", maintain_order=True)
        .agg(pl.col("value", "reference").mean(), "classes")
    )


def _named(rows: pl.DataFrame, name: str) -> pl.DataFrame:
    """`FPP` is of AP, and `FPP_AP50` of AP50."""
    return rows.with_columns(metric=(f"{name}_" + pl.col("metric")).str.strip_suffix("_AP"))
