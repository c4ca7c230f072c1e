"""A data set as two tables, checked against its image files and cleaned."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import polars as pl

from iodpipe.data import images, overlap, tables
from iodpipe.data.boxes import CLIPPED, in_pixels, repaired
from iodpipe.data.readers.listing import Box, Listing
from iodpipe.data.tables import CORNERS
from iodpipe.messages.errors import UserError, abridged

if TYPE_CHECKING:  # It imports OpenCV, which table stages do without.
    from iodpipe.data.canvas import Size

_LEFT_OUT = "left_out.parquet"
_RAW = {
    "image": pl.String,
    "class_name": pl.String,
    **dict.fromkeys([*CORNERS, "area"], pl.Float64),
    "crowd": pl.Boolean,
    "difficult": pl.Boolean,
}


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
        boxes = pl.DataFrame(
            {name: [box[i] for box in listing.boxes] for i, name in enumerate(Box._fields)}, _RAW
        )
        sized = _sized(listing.images, boxes, check_images)
        boxes = boxes.join(sized, on="image", maintain_order="left")
        boxes, repairs = repaired(in_pixels(boxes, fractions=listing.fractions))
        area = pl.col("area").fill_null(overlap.area())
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
        return tables.shaped(sized.with_columns(**CLIPPED), tables.ANNOTATIONS)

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


def _sized(stated: dict[str, "Size | None"], boxes: pl.DataFrame, check_images: bool) -> pl.DataFrame:
    reach = boxes.group_by("image").agg(pl.col("x2", "y2").max())
    doubtful = set() if check_images else _on_turned_size(_as_table(stated), reach)
    opened = [path for path, size in stated.items() if check_images or size is None or path in doubtful]
    actual = dict(zip(opened, images.sizes(opened, decode=check_images), strict=True))
    differing = [path for path in opened if stated[path] not in (None, actual[path])]
    turned = [path for path in differing if stated[path] == actual[path][::-1] and images.is_turned(path)]
    # Label Studio states the stored size, and draws on the upright image. Other tools draw on the stored one.
    upright, stored = (
        _on_turned_size(_as_table({at: one[at] for at in turned}), reach) for one in (stated, actual)
    )
    if turned and (stored or not upright):
        raise UserError(
            f"{len(turned)} image(s) are turned by their EXIF, and their labels state the unturned size: "
            f"{abridged(turned)}. If the boxes are on the upright images, remove the stated sizes. "
            "If not, remove the EXIF orientation."
        )
    if cases := [
        f"{path} is {actual[path]}, not {stated[path]}" for path in sorted(set(differing) - set(turned))
    ]:
        raise UserError(
            f"{len(cases)} image(s) don't have the (width, height) that their annotations state: "
            f"{abridged(cases)}. If they were resized or rotated after labelling, the boxes no longer fit: "
            "export both again. If only the stated sizes are wrong, correct or remove those."
        )
    return _as_table(stated | actual)


def _as_table(sizes: Mapping[str, "Size | None"]) -> pl.DataFrame:
    rows = [(path, *size) for path, size in sizes.items() if size]
    return pl.DataFrame(rows, {"image": pl.String, "width": pl.Int32, "height": pl.Int32}, orient="row")


def _on_turned_size(sizes: pl.DataFrame, reach: pl.DataFrame) -> set[str]:
    """The images at hand whose boxes fit only if width and height are swapped."""

    def fit(width: str, height: str) -> pl.Expr:
        return (pl.col("x2") <= 1.02 * pl.col(width) + 1) & (pl.col("y2") <= 1.02 * pl.col(height) + 1)

    found = sizes.join(reach, on="image").filter(~fit("width", "height"), fit("height", "width"))
    return set(filter(os.path.exists, found["image"]))
