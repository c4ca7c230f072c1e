"""`results/<name>`: the experiment's metrics and settings, and readable links into the store."""

import os
from pathlib import Path

import polars as pl
import yaml

from iodpipe.data import tables
from iodpipe.errors import UserError
from iodpipe.evaluation import metrics
from iodpipe.files import write_text
from iodpipe.plan.job import STORE
from iodpipe.plan.manifest import Manifest, split_file


def publish(manifest: Manifest, folder: Path) -> None:
    """Replace the folder's view. Files that aren't ours stay where they are."""
    for name in manifest.links:
        if (folder / name).exists() and not _is_our_link(folder / name):
            raise UserError(f"{folder / name} is in the way of a result, and isn't a link of ours. Move it.")
    _clear(folder)
    for name, target in manifest.links.items():
        link = folder / name
        link.parent.mkdir(parents=True, exist_ok=True)
        # Through the store's own name, which may itself be a link to a larger disk.
        stored = STORE.parent.resolve() / target.relative_to(STORE.parent)
        link.symlink_to(os.path.relpath(stored, link.parent.resolve()))
    classes = [name for group in manifest.groups for name in group]
    for split in manifest.runs[0].scores:
        tables.write(folder / split_file(split, "metrics.parquet"), collect_metrics(manifest, split), classes)
    settings = {key: value for key, value in manifest.settings.items() if key != "classes"} | {
        "steps": manifest.groups
    }
    write_text(folder / "settings.yaml", yaml.safe_dump(settings, sort_keys=False, allow_unicode=True))


def collect_metrics(manifest: Manifest, split: str) -> pl.DataFrame:
    parts = []
    for run in manifest.runs:
        scores = tables.read(Path(run.scores[split]), tables.SCORES).rows
        scoped = metrics.by_scope(scores, manifest.groups[: run.step + 1])
        parts.append(
            scoped.with_columns(method=pl.lit(run.method), seed=pl.lit(run.seed, pl.Int64), step=run.step)
        )
    joint = next((run.method for run in manifest.runs if run.joint), None)
    return (
        metrics.with_derived(pl.concat(parts), joint)
        .with_columns(detector=pl.lit(manifest.settings["detector"]), scenario=pl.lit(manifest.scenario))
        .pipe(tables.shaped, tables.METRICS)
    )


def _is_our_link(path: Path) -> bool:
    return path.is_symlink() and STORE.name in path.readlink().parts


def _clear(folder: Path) -> None:
    for path in [*folder.glob(".view-*"), folder / split_file("test", "metrics.parquet")]:
        path.unlink(missing_ok=True)
    for link in list(filter(_is_our_link, folder.glob("*/seed*/step*/*"))):
        link.unlink()
        for parent in link.parents[:3]:
            if not any(parent.iterdir()):
                parent.rmdir()
