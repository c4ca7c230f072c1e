"""The report's parts that come from the last step's labels and detections."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from iodpipe.config.scenario import classes_of
from iodpipe.config.views import CONFIDENT
from iodpipe.data import tables
from iodpipe.data.dataset import Dataset
from iodpipe.data.overlap import SAME_OBJECT_IOU, best_overlap, overlapping
from iodpipe.inspection import drawing, gallery, questions
from iodpipe.inspection.dump import Dump, Filter
from iodpipe.messages.errors import UserError
from iodpipe.report import charts
from iodpipe.report.embedding import LONG_SIDE, picture_url
from iodpipe.report.outcome import Outcome
from iodpipe.storage.manifest import Run, in_store

BINS = 25
PLOTTED_BOXES = 2000


def of_labels(outcome: Outcome, run: Run, pictures: int) -> dict[str, Any] | None:
    """Charts of boxes, and the gallery, only if there is room for `pictures`."""
    if not (file := outcome.file(run, "candidates.parquet")):
        return None
    dump = Dump.open(file)
    found = {"method": run.method, "classes": _histograms(dump), "gallery": [], "calibration": None}
    if not pictures:
        return found
    tiles = []
    for tile in gallery.tiles(dump, Filter(), pictures, LONG_SIDE):
        with suppress(OSError, UserError):  # The images may be gone by now.
            tiles.append({"url": picture_url(tile.picture()), "caption": tile.caption})
    hidden = outcome.variant.settings["data"]  # A step's own data has no hidden annotations.
    return found | {
        "gallery": tiles,
        "calibration": hidden and _calibration(dump, _annotations(outcome, "train")),
    }


def _histograms(dump: Dump) -> list[dict[str, Any]]:
    """PseDet's Figure 3. Heights are logarithmic, or the noise would hide the objects."""
    slot = (pl.col("score") * BINS).cast(pl.Int32).clip(0, BINS - 1).alias("slot")
    counts = dump.boxes().group_by("class_name", slot).len().collect(engine="streaming")
    found = []
    for row in questions.per_class(dump, Filter()).to_dicts():
        if row["class_name"] in dump.classes:
            own, heights = counts.filter(class_name=row["class_name"]), np.zeros(BINS)
            heights[own["slot"]] = np.log1p(own["len"])
            found.append(
                row | {"heights": (40 * heights / max(1, heights.max())).round().astype(int).tolist()}
            )
    return found


def _calibration(dump: Dump, truth: Dataset) -> str | None:
    boxes = dump.boxes().filter(tables.at_most(PLOTTED_BOXES // 2, "kept")).collect()
    return (
        charts.calibration(boxes.with_columns(best_overlap(boxes, truth.boxes, "class_name")))
        if boxes.height
        else None
    )


def side_by_side(outcome: Outcome, pictures: int) -> list[dict[str, Any]]:
    """FaCHD's Figure 3: the validation images on which the methods differ most in what they find."""
    truth, classes = (
        _annotations(outcome, "val"),
        classes_of(outcome.variant.groups),
    )
    wanted = truth.targets.filter(pl.col("class_name").is_in(classes))
    found = {
        run.method: tables.read(file, tables.BOXES).rows.filter(pl.col("score") >= CONFIDENT)
        for run in outcome.final_runs
        if (file := outcome.file(run, "detections.parquet"))
    }
    if not found:
        return []
    hits = wanted.select(
        "image",
        *(
            overlapping(wanted, rows, SAME_OBJECT_IOU, "class_name").alias(str(at))
            for at, rows in enumerate(found.values())
        ),
    )
    others = pl.exclude("image")
    shares = hits.group_by("image").agg(others.sum() / (pl.len() + 2))  # A crowd would be unreadable.
    ranked = shares.sort(
        pl.min_horizontal(others) - pl.max_horizontal(others), -pl.max_horizontal(others), "image"
    )
    strips = []
    for path in ranked["image"].head(min(4, pictures // (len(found) + 1))):
        real = [
            mark._replace(text=mark.text.removesuffix(" 1.00"))
            for mark in drawing.detections(wanted.filter(image=path), classes)
        ]
        marks = [
            ("annotations", real),
            *((name, drawing.detections(rows.filter(image=path), classes)) for name, rows in found.items()),
        ]
        with suppress(OSError, UserError):
            drawn = [(name, picture_url(drawing.drawn(path, own, LONG_SIDE))) for name, own in marks]
            strips.append({"name": Path(path).name, "pictures": drawn})
    return strips


def _annotations(outcome: Outcome, split: str) -> Dataset:
    return Dataset.load(in_store(outcome.folder, outcome.variant.data[-1][split]))
