"""The annotations that boxes are scored against, and matching a table's images to them."""

import os
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from iodpipe.data import tables
from iodpipe.data.dataset import Dataset
from iodpipe.data.readers import read_listing
from iodpipe.data.readers.listing import Listing, portable
from iodpipe.messages.errors import UserError, abridged


@dataclass(frozen=True)
class Validation:
    """Several data sets as one. Each class is scored on those that are labelled for it."""

    parts: list[Dataset]
    truth: Dataset
    complete: bool
    """Whether each is labelled for every class."""

    @staticmethod
    def read(sources: list[Path], complete: bool = False) -> "Validation":
        parts = [read_truth(source)[0] for source in sources]
        return Validation(parts, combined(parts), complete)

    def only(self, classes: list[str]) -> Dataset:
        return replace(self.truth, boxes=self.truth.boxes.filter(pl.col("class_name").is_in(classes)))

    def detections(self, file: Path) -> tables.Table:
        table = tables.read(file, tables.BOXES)
        return tables.Table(with_its_images(table.rows, self.truth, file), table.classes)

    def scorable(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows if self.complete else rows.filter(pl.any_horizontal(map(is_labelled, self.parts)))


def read_truth(source: Path) -> tuple[Dataset, Listing]:
    """`source` is a data set in any format, or the folder that `ingest` made of one."""
    source = source.parent if source.name == "boxes.parquet" else source
    if (source / "boxes.parquet").is_file():
        return Dataset.load(source), Listing()
    listing = read_listing(source, "val")
    return Dataset.from_listing(listing, check_images=False), listing


def combined(truths: list[Dataset]) -> Dataset:
    """A data set is labelled for the classes that it has a box of. Where two are, the later wins."""
    boxes = truths[0].boxes
    for truth in truths[1:]:
        boxes = pl.concat([boxes.filter(~is_labelled(truth)), truth.boxes])
    images = pl.concat(truth.images for truth in truths).unique("image", maintain_order=True)
    classes = list(dict.fromkeys(name for truth in truths for name in truth.classes))
    left_out = {image for truth in truths for image in truth.left_out} - set(images["image"])
    return Dataset(images, boxes, classes, left_out=sorted(left_out))


def is_labelled(truth: Dataset) -> pl.Expr:
    """Whether the data set says where a box table's row could be right."""
    image, name, pair = pl.col("image"), pl.col("class_name"), pl.struct(*tables.LABELLED)
    everywhere = list(set(truth.boxes["class_name"]) - set(truth.partial))
    pairs = truth.boxes.filter(name.is_in(truth.partial)).select(pair.implode()).to_series()
    return (image.is_in(truth.images["image"].implode()) & name.is_in(everywhere)) | pair.is_in(pairs)


def with_its_images(rows: pl.DataFrame, truth: Dataset, file: Path) -> pl.DataFrame:
    """The rows, with each image spelled as the data set spells it."""
    rows = rows.filter(~pl.col("image").is_in(truth.left_out))
    renamed = _same_images(rows["image"].unique().to_list(), truth.images["image"].to_list(), file)
    return rows.with_columns(pl.col("image").replace(renamed))


def _same_images(named: list[str], known: list[str], file: Path) -> dict[str, str]:
    """Match paths that are spelled differently: by the file that they lead to, or else by a unique name."""
    if not (others := sorted(set(named) - set(known))):
        return {}
    by_file = {os.path.realpath(path): path for path in known}
    by_name = defaultdict(list)
    for path in known:
        by_name[Path(path).name].append(path)
    matched = {}
    for path in others:
        same = by_file.get(os.path.realpath(path))
        options = [same] if same else by_name[portable(path).name]
        if len(options) != 1:
            problem = f"could be {abridged(options)}" if options else "is not in the data set"
            raise UserError(
                f"{file}: the image {path} {problem}. Use the paths of the data set's own images."
            )
        matched[path] = options[0]
    claimed: dict[str, str] = {}
    for path in sorted(named):
        if (first := claimed.setdefault(matched.get(path, path), path)) != path:
            raise UserError(f"{file}: {first} and {path} both match one image of the data set. Keep one.")
    return matched
