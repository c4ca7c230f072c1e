"""What a step's labels teach a branch, and whether it may share a class that the model has already."""

import polars as pl

from iodpipe.data import tables
from iodpipe.data.dataset import Dataset
from iodpipe.evaluation.score import score

HELD_BACK = 5  # Every fifth image that has a real box of an old class.
FEWEST_BOXES = 10
LEAST_GAIN = 1.0  # In AP.


def held_back(labels: pl.DataFrame, old: list[str]) -> pl.Series:
    """The training images that the branch doesn't see, so that they can judge it. Each class keeps one."""
    real = labels.filter(source="annotation").sort("image")
    spared = real.group_by("class_name").agg(pl.col("image").first())["image"]
    images = real.filter(pl.col("class_name").is_in(old))["image"].unique(maintain_order=True)
    chosen = images.gather_every(HELD_BACK, HELD_BACK - 1)
    return chosen.filter(~chosen.is_in(spared.implode()))


def branch_labels(labels: tables.Table, old: list[str]) -> tables.Table:
    """The classes that have real boxes, with their pseudo-labels. Every other old object is background."""
    real = labels.rows.filter(source="annotation")
    classes = [name for name in labels.classes if name in set(real["class_name"].unique())]
    rows = labels.rows.filter(
        pl.col("class_name").is_in(classes),
        pl.col("image").is_in(real["image"].implode()),
        ~pl.col("image").is_in(held_back(labels.rows, old).implode()),
    )
    return tables.Table(rows, classes)


def improved(real: pl.DataFrame, before: pl.DataFrame, after: pl.DataFrame, old: list[str]) -> list[str]:
    """The old classes whose AP is clearly higher `after` than `before`, and whose AP50 is no lower.

    A class is scored on the images that have a `real` box of it: in the others it may be unlabelled.
    """
    real = real.filter(pl.col("class_name").is_in(old), pl.len().over("class_name") >= FEWEST_BOXES)
    if real.is_empty():
        return []
    boxes = tables.shaped(real.with_columns(area=1, crowd=False, difficult=False), tables.ANNOTATIONS)
    truth = Dataset(real.select("image").unique(maintain_order=True), boxes, old)
    first, second = (
        score(truth, found.join(real, on=list(tables.LABELLED), how="semi", maintain_order="left"))
        for found in (before, after)
    )
    gain = pl.col("value_right") - pl.col("value")
    gains = first.join(second, on=["class_name", "metric"])
    better = set(gains.filter(gain >= LEAST_GAIN, metric="AP")["class_name"])
    return [name for name in old if name in better - set(gains.filter(gain < 0, metric="AP50")["class_name"])]
