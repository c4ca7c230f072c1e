"""`results/<name>`: the experiment's metrics and settings, and copies of its results."""

from pathlib import Path
from textwrap import indent
from typing import Any

import polars as pl
import yaml

from iodpipe.data import tables
from iodpipe.evaluation import metrics
from iodpipe.messages.errors import UserError
from iodpipe.storage import copies
from iodpipe.storage.files import write_text
from iodpipe.storage.manifest import BRANCH_RECIPE, PUBLISHED, Manifest, Variant, split_file

_COLUMNS = tables.METRICS | {"classes": pl.List(pl.String)}


def publish(manifest: Manifest, folder: Path, only: Path | None = None) -> None:
    """Replace the folder's view. Files that aren't ours stay where they are."""
    if faults := copies.in_the_way(manifest, folder):
        raise UserError(faults[0])
    if only:
        return copies.Copy(folder, only).update(manifest.results[only])
    (folder / split_file("test", "metrics.parquet")).unlink(missing_ok=True)
    copies.update(manifest, folder)
    classes = list(
        dict.fromkeys(name for variant in manifest.variants for group in variant.groups for name in group)
    )
    for split in ("val", "test"):
        parts = [
            collect_metrics(variant, split)
            for variant in manifest.variants
            if any(split in run.scores for run in variant.runs)
        ]
        if parts or split == "val":
            rows = pl.concat([pl.DataFrame(schema=_COLUMNS), *parts])
            tables.write(folder / split_file(split, "metrics.parquet"), rows, classes)
    for variant in manifest.variants:
        write_text(folder / variant.folder / "settings.yaml", settings_text(variant))
    return manifest.write(folder / PUBLISHED)


def settings_text(variant: Variant) -> str:
    """A config that means the same, with every default filled in and the classes of one data set named."""
    settings = dict(variant.settings)
    if settings["data"]:
        del settings["classes"]
        settings["steps"] = variant.groups
    branches = settings.pop(BRANCH_RECIPE, None)
    comment = indent(_as_yaml({"The branches train with": branches}), "# ") if branches else ""
    return _as_yaml(settings) + comment


def _as_yaml(settings: dict[str, Any]) -> str:
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


def collect_metrics(variant: Variant, split: str) -> pl.DataFrame:
    parts = []
    for run in (run for run in variant.runs if split in run.scores):
        scores = pl.concat(tables.read(Path(file), tables.SCORES).rows for file in run.scores[split])
        scores = scores.unique(["class_name", "metric"], keep="first", maintain_order=True)
        scoped = metrics.by_scope(scores, variant.groups[: run.step + 1])
        parts.append(
            scoped.with_columns(method=pl.lit(run.method), seed=pl.lit(run.seed, pl.Int64), step=run.step)
        )
    joint = next((run.method for run in variant.runs if run.joint), None)
    return (
        metrics.with_derived(pl.concat(parts), joint)
        .with_columns(detector=pl.lit(variant.detector), scenario=pl.lit(variant.scenario))
        .pipe(tables.shaped, _COLUMNS)
    )
