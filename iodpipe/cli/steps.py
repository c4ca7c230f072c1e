"""Commands that decide what each step sees."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from iodpipe.cli.parameters import OutFile, OutFolder, require_replaceable
from iodpipe.files import new_folder
from iodpipe.progress import log

Ingested = Annotated[Path, Argument(help="A folder from `ingest`.")]


def hold_out(
    data: Ingested,
    out: OutFolder,
    fraction: Annotated[float, Option(min=0, max=0.5, help="Of the images, for validation.")] = 0.15,
    classes: Annotated[list[str] | None, Option("--class", help="A class that both parts need.")] = None,
    partial: Annotated[
        list[str] | None, Option(help="A class to score only in images with a box of it.")
    ] = None,
    unscored: Annotated[list[str] | None, Option(help="A class whose boxes val leaves out.")] = None,
    earlier: Annotated[list[Path] | None, Option(help="An earlier val, whose images stay held out.")] = None,
) -> None:
    """Part a data set into the folders train and val."""
    from iodpipe.data.dataset import Dataset
    from iodpipe.data.hold_out import hold_out, same_images

    with new_folder(out) as draft:
        whole, *others = map(Dataset.load, [data, *(earlier or [])])
        train, val = hold_out(whole, fraction, classes or [], same_images(whole, others))
        train.save(draft / "train")
        boxes = val.boxes.filter(~val.boxes["class_name"].is_in(unscored or []))
        replace(val, boxes=boxes, partial=partial or []).save(draft / "val")
    log.info(f"{train.images.height} images for training, and {val.images.height} for validation")


def split(
    data: Ingested,
    classes: Annotated[list[str], Option("--class", help="A class that the step learns; repeat for each.")],
    out: OutFolder,
    step: Annotated[int, Option(min=0, help="The step's number.")] = 0,
    images: Annotated[
        Literal["with_new_classes", "all", "disjoint"], Option(help="Which images the step sees.")
    ] = "with_new_classes",
    share: Annotated[tuple[float, float], Option(help="Under disjoint, its range of the images.")] = (0, 1),
    partial: Annotated[list[str] | None, Option(help="A --class whose objects may lack a box.")] = None,
    absent: Annotated[list[str] | None, Option(help="Another class, which no image shows.")] = None,
) -> None:
    """Write one step's images.parquet and, with only the boxes that it may see, labels.parquet."""
    from iodpipe.data.dataset import Dataset
    from iodpipe.data.split import split_step
    from iodpipe.data.steps import StepData
    from iodpipe.data.tables import Table

    labelled = [name for name in classes if name not in (partial or [])] + (absent or [])
    with new_folder(out) as draft:
        chosen, labels = split_step(Dataset.load(data), classes, step, images, share)
        StepData(Table(chosen, labelled), Table(labels, classes)).save(draft)
    log.info(f"{chosen.height} images, {labels.height} boxes of {len(classes)} classes")


def negatives(data: Ingested, out: OutFile) -> None:
    """List the images that have no box at all, for a training's --negatives."""
    from iodpipe.data import tables
    from iodpipe.data.dataset import Dataset

    require_replaceable(out)
    tables.write(out, empty := Dataset.load(data).negatives)
    log.info(f"{empty.height} images with no object")


def unlabelled(folder: Annotated[Path, Argument(help="A folder of images.")], out: OutFolder) -> None:
    """Write a step's folder, for `merge`, of images that have no label."""
    import polars as pl

    from iodpipe.data.dataset import Dataset
    from iodpipe.data.readers import images_alone
    from iodpipe.data.steps import StepData
    from iodpipe.data.tables import LABELS, Table

    with new_folder(out) as draft:
        images = Dataset.from_listing(images_alone(folder), check_images=True).images
        StepData(Table(images, []), Table(pl.DataFrame(schema=LABELS), [])).save(draft)
    log.info(f"{images.height} images")


def sample(
    step: Annotated[Path, Argument(help="A folder from `split`.")],
    per_class: Annotated[int, Option(min=1, help="How many images of each class.")],
    out: OutFolder,
) -> None:
    """Choose an earlier step's images to replay."""
    from iodpipe.data import steps

    with new_folder(out) as draft:
        chosen = steps.sample(steps.StepData.load(step), per_class)
        chosen.save(draft)
    log.info(f"{chosen.images.rows.height} images")


def merge(
    folders: Annotated[list[Path], Argument(help="From `split` or `sample`, the earliest step first.")],
    out: OutFolder,
) -> None:
    """Join several steps' images and boxes, and list in labelled.parquet what needs no pseudo-label."""
    from iodpipe.data import steps, tables

    with new_folder(out) as draft:
        merged, labelled = steps.merge([steps.StepData.load(folder) for folder in folders])
        merged.save(draft)
        tables.write(draft / "labelled.parquet", labelled)
    log.info(f"{merged.images.rows.height} images, {merged.labels.rows.height} boxes")
