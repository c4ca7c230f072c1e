"""The report's parts that come from the models and the jobs."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import polars as pl
from safetensors.numpy import load_file

from iodpipe.detectors.card import HISTORY, PROTOTYPES, Card
from iodpipe.report import charts
from iodpipe.report.outcome import BASE, Outcome
from iodpipe.storage.manifest import Manifest, in_store
from iodpipe.storage.state import seconds

POINTS_PER_CURVE = 100


def loss_chart(outcome: Outcome) -> str | None:
    curves = {}
    for run in outcome.variant.runs:
        model = outcome.file(run, "model")
        if model and (model / HISTORY).exists() and run.seed == outcome.variant.runs[0].seed:
            name = run.method if run.step or run.joint else BASE
            stretch = pl.int_range(pl.len()) * POINTS_PER_CURVE // pl.len()
            history = pl.read_parquet(model / HISTORY, glob=False).group_by(stretch, maintain_order=True)
            curves[run.step, name] = history.agg(pl.col("iteration", "loss").mean()).with_columns(
                method=pl.lit(name), step=pl.lit(f"step {run.step}")
            )
    rows = [curves[key] for key in sorted(curves, key=lambda key: key[0])]
    return charts.lines(pl.concat(rows), "step", "method", "iteration", "loss") if rows else None


def drift(outcome: Outcome) -> dict[str, Any] | None:
    """How far each old class's prototypes have been moved, in units of the class's own radius."""
    columns: dict[str, dict[str, str]] = {}
    for run in outcome.final_runs:
        if (model := outcome.file(run, "model")) and (model / PROTOTYPES).exists():
            stored, classes = load_file(model / PROTOTYPES), Card.read(model).classes
            moves = zip(
                *(stored[name] for name in ("classes", "drifts", "radii", "compensations")), strict=True
            )
            own = {
                classes[index]: f"{moved / radius:.2f}"
                for index, moved, radius, times in moves
                if times and radius
            }
            columns |= {run.method: own} if own else {}
    rows = [
        [name, step, *(own.get(name, "") for own in columns.values())]
        for step, group in enumerate(outcome.variant.groups[:-1])
        for name in group
    ]
    return {"headings": ["class", "learned in step", *columns], "rows": rows} if columns else None


def costs(folder: Path, manifest: Manifest) -> tuple[list[tuple[str, int, float]], list[str]]:
    """Each stage's jobs and seconds, most first, and what the models were trained on."""
    times: dict[str, list[float]] = defaultdict(list)
    machines: dict[str, None] = {}
    for artifact in manifest.artifacts:
        out = in_store(folder, artifact.path)
        spent = seconds(out) or 0
        if artifact.stage.startswith("train") and (out / HISTORY).exists():
            made = Card.read(out).provenance
            spent = max(spent, made["seconds"])  # That counts earlier attempts too.
            machines[f"{made['hardware']}; torch {made['torch']}; iodpipe {made['version']}"] = None
        times[artifact.stage].append(spent)
    stages = [(stage, len(own), sum(own)) for stage, own in times.items()]
    return sorted(stages, key=lambda stage: -stage[2]), list(machines)
