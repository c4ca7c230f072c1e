"""A data set as two tables, checked against its image files and cleaned."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import polars as pl

from iodpipe.data import images, tables
from iodpipe.data.readers.listing import Box, Listing
from iodpipe.data.tables import CORNERS
from iodpipe.messages.errors import UserError, abridged

_LEFT_OUT = "left_out.parquet"
_RAW = {
    "image": pl.String,
    "class_name": pl.String,
    **dict.fromkeys([*CORNERS, "area"], pl.Float64),
    "crowd": pl.Boolean,
    "difficult": pl.Boolean,
}
_CLIPPED = {c: pl.col(c).clip(0, pl.col("width" if c[0] == "x" else "height")) for c in CORNERS}


@dataclass(frozen=True)
class Dataset:
    images: pl.DataFrame
    """image, width, height"""
    boxes: pl.DataFrame
    """The columns of `tables.ANNOTATIONS`. Unclipped: COCO evaluates a box as it is stated."""
    classes: list[str]
    repairs: dict[str, int] = field(default_factory=dict)
    partial: list[str] = field(default_factory=list)
    """The classes that are labelled only in those images that have a box of them."""
    left_out: list[str] = field(default_factory=list)
    """Images that were taken out of it, on which detections count for nothing."""

    @classmethod
    def from_listing(cls, listing: Listing, *, check_images: bool) -> Self:
        """Without `check_images`, only the images whose size the source doesn't state are opened."""
        sized = _sized(listing.images, check_images)
        boxes = pl.DataFrame(
            {name: [box[i] for box in listing.boxes] for i, name in enumerate(Box._fields)}, _RAW
        )
        boxes = boxes.join(sized, on="image", maintain_order="left")
        if listing.fractions:
            boxes = boxes.with_columns(
                pl.col("x1", "x2") * pl.col("width"), pl.col("y1", "y2") * pl.col("height")
            )
        boxes, repairs = _repair(boxes)
        area = pl.col("area").fill_null((pl.col("x2") - pl.col("x1")) * (pl.col("y2") - pl.col("y1")))
        boxes = boxes.with_columns(area, score=1).pipe(tables.shaped, tables.ANNOTATIONS)
        return cls(sized, boxes, listing.classes, repairs)

    @classmethod
    def load(cls, folder: Path) -> Self:
        boxes = tables.read(folder / "boxes.parquet", tables.ANNOTATIONS)
        images = tables.read(folder / "images.parquet", tables.IMAGES)
        left_out = []
        if (folder / _LEFT_OUT).exists():
            left_out = tables.read(folder / _LEFT_OUT, tables.IMAGES).rows["image"].to_list()
        return cls(images.rows, boxes.rows, boxes.classes, partial=images.classes, left_out=left_out)

    def save(self, folder: Path) -> None:
        tables.write(folder / "images.parquet", self.images, self.partial)
        tables.write(folder / "boxes.parquet", self.boxes, self.classes)
        if self.left_out:
            tables.write(folder / _LEFT_OUT, pl.DataFrame({"image": self.left_out}))

    def only(self, images: pl.Expr) -> Self:
        """The images whose `image` passes a test, with their boxes."""
        return replace(self, images=self.images.filter(images), boxes=self.boxes.filter(images))

    @property
    def targets(self) -> pl.DataFrame:
        """The boxes that a model trains on, clipped to their images."""
        boxes = self.boxes.filter(~pl.col("crowd"), ~pl.col("difficult"))
        sized = boxes.join(self.images, on="image", maintain_order="left")
        return tables.shaped(sized.with_columns(**_CLIPPED), tables.ANNOTATIONS)

    @property
    def negatives(self) -> pl.DataFrame:
        """The images that have no box at all."""
        return self.images.join(self.boxes, on="image", how="anti").sort("image")

    def summary(self) -> dict[str, Any]:
        counts = dict(self.boxes["class_name"].value_counts().iter_rows())
        return {
            "images": self.images.height,
            "boxes": self.boxes.height,
            "classes": {name: counts.get(name, 0) for name in self.classes},
            "repairs": self.repairs,
        }

    def headline(self) -> str:
        counts = f"{self.images.height} images, {self.boxes.height} boxes, {len(self.classes)} classes"
        repairs = [f"{count} {kind.replace('_', ' as ')}" for kind, count in self.repairs.items() if count]
        return "; ".join([counts, *repairs])


def _sized(stated: dict[str, tuple[int, int] | None], check_images: bool) -> pl.DataFrame:
    opened = [path for path, size in stated.items() if check_images or size is None]
    actual = dict(zip(opened, images.sizes(opened, decode=check_images), strict=True))
    if differing := [path for path in opened if stated[path] not in (None, actual[path])]:
        cases = [f"{path} is {actual[path]}, not {stated[path]}" for path in differing]
        raise UserError(
            f"{len(cases)} image(s) don't have the (width, height) that their annotations state: "
            f"{abridged(cases)}. If they were resized or rotated after labelling, the boxes no longer fit: "
            "export both again. If only the stated sizes are wrong, correct or remove those."
        )
    rows = [(path, *size) for path, size in (stated | actual).items() if size]
    return pl.DataFrame(rows, {"image": pl.String, "width": pl.Int32, "height": pl.Int32}, orient="row")


def _repair(boxes: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, int]]:
    corner = {name: clipped.cast(pl.Float32) for name, clipped in _CLIPPED.items()}
    filled = boxes.filter(corner["x2"] > corner["x1"], corner["y2"] > corner["y1"])
    distinct = filled.unique(
        ["image", "class_name", *CORNERS, "crowd", "difficult"], keep="first", maintain_order=True
    )
    # Rounding in the file puts many a box a hair outside, which isn't worth reporting.
    outside = pl.max_horizontal((clipped - pl.col(name)).abs() for name, clipped in _CLIPPED.items()) > 0.01
    return distinct, {
        "clipped": distinct.filter(outside).height,
        "dropped_empty": boxes.height - filled.height,
        "dropped_duplicate": filled.height - distinct.height,
    }
