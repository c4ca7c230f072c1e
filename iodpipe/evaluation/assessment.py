"""What a verdict and its evidence need of a model and the one before it, as a folder of tables."""

from pathlib import Path

import numpy as np
import polars as pl

from iodpipe.config.views import CONFIDENT
from iodpipe.data import tables
from iodpipe.evaluation import bootstrap
from iodpipe.evaluation.interference import old_scenes
from iodpipe.evaluation.matching import Matches
from iodpipe.evaluation.operating_points import OperatingPoints, more_errors
from iodpipe.evaluation.truth import Validation

CLASSES, POINTS, CONFUSION, IMAGES = (
    f"{name}.parquet" for name in ("classes", "points", "confusion", "images")
)


def assess(
    out: Path, data: Validation, before: Path | None, after: Path, metric: str, precision: float | None
) -> dict[str, float]:
    """Gives the later model's tuned thresholds."""
    found = {side: data.detections(file) for side, file in (("before", before), ("after", after)) if file}
    points = {
        side: OperatingPoints.of(Matches.of(data.only(own.classes), data.scorable(own.rows)), precision)
        for side, own in found.items()
    }
    now, old = points["after"], found["before"].classes if before else []
    for name, part in ((POINTS, OperatingPoints.per_class), (CONFUSION, OperatingPoints.confusion)):
        tables.write(
            out / name, pl.concat(part(own).with_columns(side=pl.lit(side)) for side, own in points.items())
        )

    earlier = points.get("before", now)
    rows = (
        _scores(now.matches)
        .join(bootstrap.changes(earlier.matches, now.matches, old, metric), on="class_name", how="left")
        .join(_on_old_scenes(data, found["after"], now, old), on="class_name", how="left")
    )
    tables.write(out / CLASSES, rows, found["after"].classes)
    errors = more_errors(earlier, now, old).group_by("image").agg(pl.col("before", "after").sum())
    scenes = now.matches.objects.filter(pl.col("class_name").is_in(old))
    tables.write(out / IMAGES, errors.join(scenes, on="image", how="semi").sort("image"))
    return now.thresholds


def _scores(matches: Matches) -> pl.DataFrame:
    whole = np.ones((1, matches.images), np.float32)
    rows = [
        (name, own.objects["image"].n_unique(), bootstrap.average_precision(own, whole, "AP50").item())
        for name, own in matches.by_class.items()
    ]
    return pl.DataFrame(rows, {"class_name": pl.String, "images": pl.Int64, "AP50": pl.Float64}, orient="row")


def _on_old_scenes(
    data: Validation, found: tables.Table, now: OperatingPoints, old: list[str]
) -> pl.DataFrame:
    """A new class's boxes per old image: `false` where it is labelled, and `unchecked` elsewhere."""
    new = [name for name in found.classes if name not in old]
    scenes = old_scenes(data.truth, old, new)
    passing = tables.passing(found.rows, now.thresholds, CONFIDENT)
    unchecked = passing.join(data.scorable(passing), on=list(tables.LABELLED), how="anti")
    on_scenes = [table.join(scenes, on="image", how="semi") for table in (now.kept, unchecked)]
    rows = [
        (name, *((table["class_name"] == name).sum() / scenes.height for table in on_scenes))
        for name in new
        if scenes.height
    ]
    return pl.DataFrame(
        rows, {"class_name": pl.String, "false": pl.Float64, "unchecked": pl.Float64}, orient="row"
    )
