"""A published experiment, as the questions that the terminal's table and the report both ask of it."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from iodpipe.config.metrics import COUNTS
from iodpipe.config.scenario import classes_of
from iodpipe.data import tables
from iodpipe.evaluation.metrics import class_losses, scopes
from iodpipe.messages.errors import abridged
from iodpipe.methods.pseudo_labels.risk import at_risk
from iodpipe.storage.manifest import PUBLISHED, Manifest, Run, Variant, in_store, split_file

BASE = "(base model)"
COLUMNS = ["old", "new", "all", "Avg", "FPP", "AbsGap", "RelGap"]
SAFETY = ["WorstLoss", "FalseNew", "OldOnNew_before", "OldOnNew"]
"""More columns, of what a step did to the old classes and scenes."""


@dataclass(frozen=True)
class Outcome:
    """Of one detector in one scenario."""

    folder: Path
    variant: Variant
    metrics: pl.DataFrame

    @staticmethod
    def all_of(folder: Path, split: str = "val") -> list["Outcome"]:
        variants = Manifest.read(folder / PUBLISHED).variants
        rows = tables.read(folder / split_file(split, "metrics.parquet"), tables.METRICS).rows
        return [
            Outcome(folder, one, rows.filter(detector=one.detector, scenario=one.scenario))
            for one in variants
        ]

    @property
    def metric(self) -> str:
        return self.variant.settings["metric"]

    @property
    def last_step(self) -> int:
        return len(self.variant.groups) - 1

    @property
    def old_classes(self) -> list[str]:
        return classes_of(self.variant.groups[:-1])

    @property
    def final_runs(self) -> list[Run]:
        """Each method's last model, of the first seed."""
        seed = self.variant.runs[0].seed
        return [run for run in self.variant.runs if (run.seed, run.step) == (seed, self.last_step)]

    def file(self, run: Run, name: str) -> Path | None:
        return in_store(self.folder, run.files[name]) if name in run.files else None

    @property
    def judged_runs(self) -> list[Run]:
        """Each method's and seed's last model. Joint training is only a reference."""
        return [
            run
            for run in self.variant.runs
            if run.step == self.last_step and run.assessment and not run.joint
        ]

    def assessed(self, run: Run, table: str) -> Any:
        """One of the tables of the run's assessment, or None if no validation set could score it."""
        if "after" not in run.assessment:
            return None
        return tables.read(in_store(self.folder, run.assessment["assessment"]) / table, {}).rows

    def table(self, metric: str) -> pl.DataFrame:
        """The papers' table: for each method and step, the `COLUMNS`' means over seeds, and their `_sd`."""
        rows = self.metrics.filter(level="summary")
        if self.last_step:  # Every method starts from the same base model.
            first = rows.filter(step=0)
            base = first.filter(pl.col("method") == pl.col("method").first()).with_columns(
                method=pl.lit(BASE)
            )
            rows = pl.concat([base, rows.filter(pl.col("step") > 0)])
        suffix = "" if metric == "AP" else f"_{metric}"
        cells = {
            name: (name, metric) if name in ("old", "new", "all") else ("all", name + suffix)
            for name in COLUMNS
        }
        cells |= {"WorstLoss": ("old", f"WorstLoss{suffix}")}
        cells |= {name: ("all", name) for name in COUNTS}
        values = {
            name: pl.col("value").filter(scope=scope, metric=which) for name, (scope, which) in cells.items()
        }
        table = rows.group_by("method", "step", maintain_order=True).agg(
            **{name: value.mean() for name, value in values.items()},
            **{f"{name}_sd": value.std() for name, value in values.items()},
        )
        runs = table.select("method", "step").rows()
        coverage = {
            f"{scope}_covers": pl.Series(
                [self._coverage(name, step, scope, metric) for name, step in runs], dtype=pl.String
            )
            for scope in ("old", "new", "all")
        }
        return table.with_columns(**coverage)

    def unscored(self, method: str, step: int, metric: str | None = None) -> list[str]:
        """The learned classes that the model's means leave out, under any seed."""
        runs = [run for run in self.variant.runs if run.step == step and method in (run.method, BASE)]
        method = runs[0].method
        rows = self.metrics.filter(level="class", method=method, step=step, metric=metric or self.metric)
        scored = Counter(rows["scope"])
        seeds = sum(run.method == method for run in runs)
        return [name for name in classes_of(self.variant.groups[: step + 1]) if scored[name] < seeds]

    def gaps(self, metric: str) -> list[str]:
        """A sentence for each set of classes that some models' means leave out."""
        models = defaultdict(list)
        for run in self.variant.runs:
            name = BASE if self.last_step and not run.step else f"{run.method} step {run.step}"
            if run.seed == self.variant.runs[0].seed and (
                names := self.unscored(run.method, run.step, metric)
            ):
                models[abridged(names, 12)].append(name)
        return [
            f"Not scored, for want of validation boxes: {names}. The means of "
            f"{abridged(list(dict.fromkeys(where)))} leave them out, and can't be compared with the others."
            for names, where in models.items()
        ]

    def _coverage(self, method: str, step: int, scope: str, metric: str) -> str | None:
        """Such as `3 of 4`, if the mean isn't over all the scope's classes."""
        members = scopes(self.variant.groups[: step + 1]).filter(scope=scope, level="summary")["class_name"]
        missing = members.is_in(self.unscored(method, step, metric)).sum()
        return f"{len(members) - missing} of {len(members)}" if missing else None

    def losses(self) -> pl.DataFrame:
        """What each method and seed has cost each old class."""
        students = [
            (run.method, run.seed)
            for run in self.variant.runs
            if run.step == self.last_step and not run.joint
        ]
        return class_losses(self.metrics, self.metric, self.variant.groups, students)

    def risks(self, run: Run) -> dict[str, int]:
        labels = self.file(run, "labels.parquet")
        frozen = any(
            one["name"] == run.method and one.get("branch") for one in self.variant.settings["methods"]
        )
        if not labels or frozen or "candidates.parquet" not in run.files:
            return {}
        return at_risk(tables.read(labels, tables.LABELS).rows, self.old_classes)


def cell(row: dict, column: str) -> str:
    """A mean, with its deviation if there are several seeds, and how many classes it covers if not all."""
    mean, deviation = row[column], row[f"{column}_sd"]
    if mean is None:
        return ""
    digits, covers = 2 if column in COUNTS else 1, row.get(f"{'all' if column == 'Avg' else column}_covers")
    spread = "" if deviation is None else f" ±{deviation:.{digits}f}"
    return f"{mean:z.{digits}f}{spread}" + (f" ({covers})" if covers else "")


def filled(table: pl.DataFrame, columns: list[str]) -> list[str]:
    return [name for name in columns if table[name].is_not_null().any()]
