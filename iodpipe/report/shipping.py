"""The report's evidence for a verdict: a model beside the one before it."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from iodpipe.config.scenario import classes_of
from iodpipe.config.views import CONFIDENT
from iodpipe.data import tables
from iodpipe.evaluation import assessment
from iodpipe.inspection import drawing
from iodpipe.messages.errors import UserError
from iodpipe.report.embedding import LONG_SIDE, picture_url
from iodpipe.report.outcome import Outcome
from iodpipe.storage.manifest import Run, in_store

SIDES = ("before", "after")


def of_run(outcome: Outcome, run: Run, pairs: int) -> dict[str, Any] | None:
    """With so many `pairs` of pictures."""
    if (points := outcome.assessed(run, assessment.POINTS)) is None:
        return None
    names = classes_of(outcome.variant.groups[: run.step + 1])
    by_class = {row["class_name"]: row for row in outcome.assessed(run, assessment.CLASSES).to_dicts()}
    by_side = {(row["class_name"], row["side"]): row for row in points.to_dicts()}
    cost = run.assessment.get("latency")
    return {
        "method": run.method,
        "classes": [
            {
                "name": name,
                "change": by_class.get(name),
                **{side: by_side.get((name, side)) for side in SIDES},
            }
            for name in names
        ],
        "confusions": [
            _confusion(side, rows, names)
            for (side,), rows in outcome.assessed(run, assessment.CONFUSION).group_by(
                "side", maintain_order=True
            )
        ],
        "cost": pl.read_parquet(in_store(outcome.folder, cost), glob=False).to_dicts() if cost else [],
        "pictures": _worst_images(outcome, run, points, names, pairs) if "before" in run.assessment else [],
    }


def _confusion(side: str, rows: pl.DataFrame, classes: list[str]) -> dict[str, Any]:
    """Only the cells that count something. A shade is the share of its row."""
    place = {name: index for index, name in enumerate([*classes, None])}
    rows = rows.with_columns(share=pl.col("count") / pl.col("count").sum().over("truth"))
    cells = [row | {"row": place[row["truth"]], "column": place[row["found"]]} for row in rows.to_dicts()]
    mistakes = [cell for cell in cells if cell["row"] != cell["column"] and cell["truth"] and cell["found"]]
    return {
        "side": side,
        "names": [*classes, "background"],
        "cells": cells,
        "commonest": sorted(mistakes, key=lambda cell: -cell["count"])[:5],
    }


def _worst_images(
    outcome: Outcome, run: Run, points: pl.DataFrame, classes: list[str], count: int
) -> list[dict[str, Any]]:
    ranked = outcome.assessed(run, assessment.IMAGES).sort(
        pl.col("before") - pl.col("after"), maintain_order=True
    )
    ranked, shown = ranked.head(count), {}
    for side in SIDES:
        own = points.filter(pl.col("threshold").is_not_null(), side=side)
        cuts = dict(own.select("class_name", "threshold").rows())
        rows = tables.read(in_store(outcome.folder, run.assessment[side]), tables.BOXES).rows
        shown[side] = tables.passing(rows.join(ranked, on="image", how="semi"), cuts, CONFIDENT)
    found = []
    for row in ranked.to_dicts():
        with suppress(UserError):  # The image may be gone by now.
            marks = {
                side: drawing.detections(shown[side].filter(image=row["image"]), classes) for side in SIDES
            }
            pictures = [
                (side, row[side], picture_url(drawing.drawn(row["image"], marks[side], LONG_SIDE)))
                for side in SIDES
            ]
            found.append({"name": Path(row["image"]).name, "sides": pictures})
    return found
