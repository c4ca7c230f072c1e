"""Scoring a file of detections against a data set, class by class."""

import os
from collections import defaultdict
from pathlib import Path

import polars as pl

from iodpipe.data import tables
from iodpipe.data.dataset import Dataset
from iodpipe.data.readers import coco as coco_reader
from iodpipe.data.readers import read_listing
from iodpipe.data.readers.listing import Listing, portable
from iodpipe.errors import UserError, abridged
from iodpipe.evaluation import coco, voc
from iodpipe.progress import log

METRICS = [*coco.METRICS, *voc.METRICS]


def score_files(source: Path, detections: Path) -> pl.DataFrame:
    """`source` is a data set in any format, or the folder that `ingest` made of one."""
    if (source / "boxes.parquet").is_file():
        listing, truth = Listing(), Dataset.load(source)
    else:
        listing = read_listing(source)
        truth = Dataset.from_listing(listing, check_images=False)
    if detections.suffix.lower() == ".json":
        schema = {**tables.BOXES, "score": pl.Float64}
        found = pl.DataFrame(coco_reader.read_results(detections, listing), schema, orient="row")
        return score(truth, found)
    table = tables.read(detections, tables.BOXES)
    if table.classes and set(table.classes).isdisjoint(truth.classes):
        raise UserError(
            f"{detections} names the classes {abridged(table.classes)}, but {source} has "
            f"{abridged(truth.classes)}. Use the same names in both."
        )
    if strangers := [name for name in table.classes if name not in truth.classes]:
        log.warning(f"Not scored, since {source} has no such class: {abridged(strangers)}")
    renamed = _same_images(
        table.rows["image"].unique().to_list(), truth.images["image"].to_list(), detections
    )
    return score(truth, table.rows.with_columns(pl.col("image").replace(renamed)))


def score(truth: Dataset, found: pl.DataFrame) -> pl.DataFrame:
    """The columns of `tables.SCORES`, in 0–100. A metric that is undefined for a class has no row."""
    images = truth.images.select("image").with_row_index("image_id")
    classes = pl.DataFrame({"class_name": truth.classes}, {"class_name": pl.String}).with_row_index(
        "category_id"
    )
    wanted, found = (
        rows.cast(dict.fromkeys(tables.CORNERS, pl.Float64))
        .join(images, on="image", maintain_order="left")
        .join(classes, on="class_name", maintain_order="left")
        for rows in (truth.boxes, found.select(*tables.BOXES))
    )
    if wanted.is_empty():
        raise UserError("The data set has no box to evaluate against.")
    values = coco.class_scores(wanted, found, images.height, classes.height)
    values |= voc.class_scores(wanted, found, classes.height)
    wide = pl.DataFrame(
        {"class_name": truth.classes, **{name: 100 * value for name, value in values.items()}}
    )
    return wide.unpivot(index="class_name", variable_name="metric").drop_nans()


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
