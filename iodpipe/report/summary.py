"""An experiment's outcome, as a table for the terminal."""

from pathlib import Path

import polars as pl
import yaml
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from iodpipe.data import tables
from iodpipe.errors import UserError, suggestion
from iodpipe.evaluation.score import METRICS
from iodpipe.files import read_text
from iodpipe.plan.manifest import split_file


def show(folder: Path, metric: str = "AP", split: str = "val") -> None:
    if metric not in METRICS:
        raise UserError(f"There is no metric '{metric}'. {suggestion(metric, METRICS)}")
    settings = yaml.safe_load(read_text(folder / "settings.yaml"))
    rows = tables.read(folder / split_file(split, "metrics.parquet"), tables.METRICS).rows
    seeds = rows["seed"].n_unique()
    title = (
        f"{settings['name']}: {metric} on {split}, steps {rows['scenario'][0]}, images: {settings['images']}"
    )
    caption = "FPP: points lost on step 0's classes. AbsGap: points under joint."
    if seeds > 1:
        caption += f" Mean ± deviation of {seeds} seeds."
    console = Console(soft_wrap=True, markup=False, highlight=False)
    console.print(f"\n{title}")
    console.print(_table(rows.filter(level="summary"), metric), soft_wrap=False)
    console.print(f"{caption}\nThe results are in {folder}")


def _table(rows: pl.DataFrame, metric: str) -> Table:
    suffix = "" if metric == "AP" else f"_{metric}"
    columns = {scope: (scope, metric) for scope in ("old", "new", "all")}
    columns |= {name: ("all", name + suffix) for name in ("FPP", "AbsGap")}
    table = Table("method", box=box.SIMPLE_HEAD)
    for heading in ["step", *columns]:
        table.add_column(heading, justify="right")

    first = rows.filter(step=0)
    if first.height and rows["step"].max():  # Every method starts from the same base model.
        base = first.filter(method=first["method"][0]).with_columns(method=pl.lit("(base model)"))
        rows = pl.concat([base, rows.filter(pl.col("step") > 0)])
    for (method, step), run in rows.group_by("method", "step", maintain_order=True):
        cells = [_cell(run.filter(scope=scope, metric=name)["value"]) for scope, name in columns.values()]
        table.add_row(Text(str(method)), str(step), *cells)
    return table


def _cell(values: pl.Series) -> str:
    if values.is_empty():
        return ""
    mean = f"{values.to_numpy().mean():z.1f}"
    return mean if len(values) == 1 else f"{mean} ±{values.to_numpy().std(ddof=1):.1f}"
