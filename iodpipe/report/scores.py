"""The report's parts that come from the metrics."""

from typing import Any

import polars as pl

from iodpipe.report import charts
from iodpipe.report.exports import shown_metrics
from iodpipe.report.outcome import COLUMNS, SAFETY, Outcome, cell, filled
from iodpipe.report.verdict import USUAL_LOSS


def answer(outcome: Outcome) -> list[dict[str, Any]]:
    """For each method, best first: its last scores, and the classes that it hurt."""
    table = (
        outcome.table(outcome.metric)
        .filter(step=outcome.last_step)
        .sort(pl.col("all_covers").is_null(), "all", descending=True, nulls_last=True)
    )
    losses = (
        outcome.losses()
        .group_by("method", "class_name", maintain_order=True)
        .agg(pl.col("before", "after", "loss").mean())
    )
    runs, rows = {run.method: run for run in outcome.final_runs}, []
    for row in table.to_dicts():
        own = losses.filter(method=row["method"])
        rows.append(
            {
                "method": row["method"],
                "joint": runs[row["method"]].joint,
                **{name: cell(row, name) for name in ("old", "new", "all")},
                "bar": row["all"] or 0,
                "mean_loss": own["loss"].mean(),
                "hurt": own.filter(pl.col("loss") > USUAL_LOSS).sort("loss", descending=True).to_dicts(),
                "unmeasured": own.filter(pl.col("loss").is_null())["class_name"].to_list(),
                "risks": outcome.risks(runs[row["method"]]),
            }
        )
    return rows


def paper_tables(outcome: Outcome) -> dict[str, dict[str, Any]]:
    found = {}
    for metric in shown_metrics(outcome):
        table = outcome.table(metric)
        columns = filled(table, [*COLUMNS, *SAFETY])
        rows = [
            [row["method"], row["step"], *(cell(row, name) for name in columns)] for row in table.to_dicts()
        ]
        found[metric] = {"headings": ["method", "step", *columns], "rows": rows}
    return found


def label_scores(outcome: Outcome) -> dict[str, Any] | None:
    """PseDet's Table A2, if the config asked for it."""
    names = ["AP", "AP50", "AP75", "APs", "APm", "APl"]
    means = (
        outcome.metrics.filter(scope="old", level="summary")
        .group_by("method", "step", "metric", maintain_order=True)
        .agg(pl.col("value").mean())
    )
    rows = []
    for (method, step), own in means.group_by("method", "step", maintain_order=True):
        values = dict(own.select("metric", "value").iter_rows())
        for prefix, stage in (("Candidates", "before selection"), ("Labels", "after selection")):
            if f"{prefix}_AP" in values:
                numbers = (values.get(f"{prefix}_{name}") for name in names)
                rows.append(
                    [
                        f"{method}, {stage}",
                        step,
                        *("" if value is None else f"{value:.1f}" for value in numbers),
                    ]
                )
    return {"headings": ["labels", "step", *names], "rows": rows} if rows else None


def groups_chart(outcome: Outcome) -> str | None:
    """PseDet's Figure 5."""
    joint = [run.method for run in outcome.final_runs if run.joint]
    wanted = (pl.col("level") == "group") | ((pl.col("level") == "summary") & (pl.col("scope") == "all"))
    rows = outcome.metrics.filter(wanted, ~pl.col("method").is_in(joint), metric=outcome.metric)
    partial = [
        {"method": run.method, "step": run.step, "scope": scope}
        for run in outcome.variant.runs
        for missing in [set(outcome.unscored(run.method, run.step))]
        for index, group in enumerate(outcome.variant.groups)
        if not missing.isdisjoint(group)
        for scope in ("all", f"step{index}")
    ]
    if partial:  # A line through means of different classes would show a change that isn't there.
        rows = rows.join(
            pl.DataFrame(partial), on=["method", "step", "scope"], how="anti", maintain_order="left"
        )
    rows = rows.group_by("method", "scope", "step", maintain_order=True).agg(
        pl.col("value").mean().alias(outcome.metric)
    )
    rows = rows.with_columns(pl.col("scope").str.replace(r"^step(\d+)", "step ${1}'s classes"))
    return charts.lines(rows, "method", "scope", "step", outcome.metric, points=True) if rows.height else None


def per_class(outcome: Outcome) -> list[dict[str, Any]]:
    """Each class's last score under each method, and its change since it was learned."""
    last = outcome.metrics.filter(level="class", metric=outcome.metric, step=outcome.last_step)

    def means(rows: pl.DataFrame, name: str, value: str) -> dict[tuple[str, str], float]:
        return {
            (a, b): mean for a, b, mean in rows.group_by("method", name).agg(pl.col(value).mean()).iter_rows()
        }

    scores, losses = means(last, "scope", "value"), means(outcome.losses(), "class_name", "loss")
    return [
        {
            "name": name,
            "step": step,
            "cells": [
                (scores.get((run.method, name)), losses.get((run.method, name))) for run in outcome.final_runs
            ],
        }
        for step, group in enumerate(outcome.variant.groups)
        for name in group
    ]
