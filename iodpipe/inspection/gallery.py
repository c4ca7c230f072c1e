"""Pictures of a dump's boxes, the images with the closest decisions first."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl
from PIL import Image

from iodpipe.data.tables import CORNERS
from iodpipe.inspection import drawing
from iodpipe.inspection.dump import Dump, Filter

REAL, KEPT, REJECTED = (80, 220, 120), (90, 190, 255), (255, 130, 90)
LEGEND = {
    "real box": REAL,
    "kept pseudo-label": KEPT,
    "rejected candidate (dashed)": REJECTED,
    "in white: the box of the caption": (255, 255, 255),
}
MOST_REJECTED, MOST_KEPT = 3, 50
"""In one image, best first. More would hide the picture."""


class Tile(NamedTuple):
    path: str
    picture: Callable[[], Image.Image]
    caption: list[str]


def tiles(dump: Dump, wanted: Filter, count: int, long_side: int | None = None) -> list[Tile]:
    """The filter chooses the images and their candidates. Their real boxes are always drawn."""
    whole, real = pl.concat(dump.parts()), pl.col("source") == "annotation"
    # Without a threshold, the lowest score was the closest call.
    margin = (pl.col("score") - pl.col("threshold").fill_null(0)).abs().alias("margin")
    closest = wanted.apply(whole).group_by("image", "kept").agg(margin.min()).collect(engine="streaming")
    turn = pl.col("margin").rank("ordinal").over("kept")  # Kept and rejected boxes take turns.
    ordered = closest.sort("image").sort(turn, pl.col("kept").not_().alias("rejected"))
    chosen = ordered.unique("image", keep="first", maintain_order=True).head(count)
    shown = (
        whole.filter(pl.col("image").is_in(chosen["image"].implode()))
        .with_columns(margin)
        .collect(engine="streaming")
    )
    found = []
    for path, kept, _ in chosen.iter_rows():
        own = shown.filter(image=path)
        candidates = wanted.apply(own.lazy()).filter(~real).sort(pl.col("kept") != kept, "margin").collect()
        focus, rest = candidates.head(1).to_dicts(), candidates.slice(1).sort("score")
        # The least important come first, and give way to the others' names.
        layers = [
            rest.filter(kept=False).tail(MOST_REJECTED),
            own.filter(real),
            rest.filter("kept").tail(MOST_KEPT),
        ]
        marks = [
            *map(_mark, pl.concat(layers).to_dicts()),
            *(_mark(row)._replace(stressed=True) for row in focus),
        ]
        found.append(
            Tile(
                path, partial(drawing.drawn, path, marks, long_side), [*map(_verdict, focus), Path(path).name]
            )
        )
    return found


def _mark(row: dict) -> drawing.Mark:
    box = tuple(row[corner] for corner in CORNERS)
    if row["source"] == "annotation":
        return drawing.Mark(box, row["class_name"], REAL)
    text = f"{row['class_name']} {row['score']:.2f}"
    return drawing.Mark(box, text, KEPT if row["kept"] else REJECTED, dashed=not row["kept"])


def _verdict(row: dict) -> str:
    box = f"{row['class_name']} {row['score']:.3f}"
    if row["threshold"] is None:
        return box
    if not row["kept"] and row["score"] >= row["threshold"]:
        return f"{box} overruled by the annotations"
    return f"{box} {'kept' if row['kept'] else 'rejected'}; threshold {row['threshold']:.3f}"
