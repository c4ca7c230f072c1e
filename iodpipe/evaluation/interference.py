"""Counting the boxes that a step's new classes put on old scenes, and its old classes on new objects."""

import polars as pl

from iodpipe.config.views import CONFIDENT
from iodpipe.data import tables
from iodpipe.data.dataset import Dataset
from iodpipe.data.overlap import SAME_OBJECT_IOU, overlapping


def old_scenes(truth: Dataset, old: list[str], new: list[str]) -> pl.DataFrame:
    """The images with a box of an old class and none of a new one."""
    shown, others = (truth.boxes.filter(pl.col("class_name").is_in(names)) for names in (old, new))
    return shown.select("image").unique().join(others, on="image", how="anti")


def interference(truth: Dataset, before: tables.Table, after: tables.Table) -> pl.DataFrame:
    """Each class's part of the `config.metrics.COUNTS`, from the models before and after a step."""
    old, new = before.classes, [name for name in after.classes if name not in before.classes]
    objects, others = (truth.boxes.filter(pl.col("class_name").is_in(names)) for names in (new, old))
    scenes = old_scenes(truth, old, new)
    earlier, now = (table.rows.filter(pl.col("score") >= CONFIDENT) for table in (before, after))

    def on_new_objects(found: pl.DataFrame) -> pl.DataFrame:
        right = overlapping(found, others, SAME_OBJECT_IOU, "class_name")
        return found.filter(overlapping(found, objects, SAME_OBJECT_IOU) & ~right)

    counts = {
        "FalseNew": (now.join(scenes, on="image", how="semi"), new, scenes.height),
        "OldOnNew": (on_new_objects(now), old, objects.height),
        "OldOnNew_before": (on_new_objects(earlier), old, objects.height),
    }
    rows = [
        (name, metric, (found["class_name"] == name).sum() / total)
        for metric, (found, names, total) in counts.items()
        for name in names
        if total
    ]
    return pl.DataFrame(rows, tables.SCORES, orient="row")
