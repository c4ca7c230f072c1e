"""Scoring a file of detections against a data set, class by class."""

from pathlib import Path

import polars as pl

from iodpipe.data import tables
from iodpipe.data.dataset import Dataset
from iodpipe.data.readers import coco as coco_reader
from iodpipe.evaluation import coco, voc
from iodpipe.evaluation.truth import Validation, combined, read_truth, with_its_images
from iodpipe.messages.errors import UserError, abridged
from iodpipe.messages.progress import log
from iodpipe.runtime.bulk import without_collection


@without_collection()
def score_files(sources: list[Path], detections: Path, *, complete: bool = False) -> pl.DataFrame:
    """Each class is scored on those data sets that are labelled for it, or on all if they are `complete`."""
    truths, listings = zip(*map(read_truth, sources), strict=True)
    truth, source = combined(list(truths)), ", ".join(map(str, sources))
    if detections.suffix.lower() == ".json":
        if len(sources) > 1:
            raise UserError(f"{detections} refers to the ids of one COCO file. Give --truth once.")
        columns = zip(*coco_reader.read_results(detections, listings[0]), strict=True)
        return score(
            truth,
            pl.DataFrame(
                dict(zip(tables.BOXES, columns, strict=False)), tables.BOXES | {"score": pl.Float64}
            ),
        )
    table = tables.read(detections, tables.BOXES)
    if table.classes and set(table.classes).isdisjoint(truth.classes):
        raise UserError(
            f"{detections} names the classes {abridged(table.classes)}, but {source} has "
            f"{abridged(truth.classes)}. Use the same names in both."
        )
    if strangers := [name for name in table.classes if name not in truth.classes]:
        log.warning(f"Not scored, since {source} has no such class: {abridged(strangers)}")
    found = with_its_images(table.rows, truth, detections)
    return score(truth, Validation(list(truths), truth, complete).scorable(found))


def numbered(truth: Dataset, found: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The true and the found boxes, with each one's `image_id` and `category_id`."""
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
    return wanted, found


def score(truth: Dataset, found: pl.DataFrame) -> pl.DataFrame:
    """The columns of `tables.SCORES`, in 0–100. A metric that is undefined for a class has no row."""
    wanted, found = numbered(truth, found)
    if wanted.is_empty():
        return pl.DataFrame(schema=tables.SCORES)
    values = coco.class_scores(wanted, found, truth.images.height, len(truth.classes))
    values |= voc.class_scores(wanted, found, len(truth.classes))
    wide = pl.DataFrame(
        {"class_name": truth.classes, **{name: 100 * value for name, value in values.items()}}
    )
    return wide.unpivot(index="class_name", variable_name="metric").drop_nans()
