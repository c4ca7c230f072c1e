"""Stages that decide what each step sees."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from iodpipe.messages.errors import UserError, abridged
from iodpipe.messages.progress import log
from iodpipe.stages.parameters import Range
from iodpipe.stages.record import stage

Ingested = Annotated[Path, "A folder from `ingest`."]
Signatures = Annotated[list[Path] | None, "From `signatures`, so that the images aren't opened."]


@stage("signatures.parquet", memory_mb=4000, minutes=120, reads_source=True)
def signatures(
    images: Annotated[Path, "A table of images."],
    *,
    out: Path,
    hashes: Annotated[Path | None, "If the images are gone, the store's record of them."] = None,
) -> None:
    """Write each image's hash and thumbnail, by which copies of a picture are found."""
    from iodpipe.data import duplicates, tables
    from iodpipe.data.images import listed
    from iodpipe.storage import snapshots

    known = {path: content for path, (content, _) in snapshots.read(hashes).items()} if hashes else None
    tables.write(out, duplicates.signatures(listed(images), known))


@stage("parts", memory_mb=4000)
def hold_out(
    data: Ingested,
    *,
    out: Path,
    fraction: Annotated[float, "Of the images, for validation.", Range(0, 0.5)] = 0.15,
    classes: Annotated[list[str] | None, "A class that both parts need."] = None,
    partial: Annotated[list[str] | None, "A class to score only in images with a box of it."] = None,
    unscored: Annotated[list[str] | None, "A class whose boxes val leaves out."] = None,
    earlier: Annotated[list[Path] | None, "An earlier val, whose pictures stay held out."] = None,
    signatures: Signatures = None,
    new: Annotated[list[str] | None, "A class that must be left something to train on."] = None,
    grouping: Annotated[Literal["pictures", "none"], "`none` parts single files."] = "pictures",
) -> None:
    """Part a data set into the folders train and val. Copies of one picture stay together."""
    from iodpipe.data import duplicates
    from iodpipe.data.dataset import Dataset
    from iodpipe.data.hold_out import hold_out

    whole, *others = map(Dataset.load, [data, *(earlier or [])])
    known = duplicates.Known(signatures or [])
    own, held = known.of([whole.images]), known.of([other.images for other in others])
    if grouping == "none":
        reserved, groups = set(own.join(held, on="hash", how="semi")["image"]), None
    else:
        reserved, groups = duplicates.among(own, held), duplicates.groups(own)
    train, val = hold_out(whole, fraction, classes or [], reserved, groups)
    if lost := [name for name in new or [] if name not in train.targets["class_name"]]:
        raise UserError(
            f"Every picture of {abridged(lost)} is also among an earlier step's held-out images, and so "
            "can't be trained on. Add other pictures."
        )
    train.save(out / "train")
    boxes = val.boxes.filter(~val.boxes["class_name"].is_in(unscored or []))
    replace(val, boxes=boxes, partial=partial or []).save(out / "val")
    log.info(f"{train.images.height} images for training, and {val.images.height} for validation")


@stage("data", memory_mb=4000)
def unseen(
    val: Annotated[Path, "The folder val from `hold-out`."],
    *,
    out: Path,
    trained: Annotated[list[Path] | None, "A table of images whose copies score nothing."] = None,
    earlier: Annotated[list[Path] | None, "A table of images whose copies score no --class."] = None,
    classes: Annotated[list[str] | None, "A class of an earlier model."] = None,
    unscored: Annotated[list[str] | None, "A class whose training images aren't known."] = None,
    signatures: Signatures = None,
) -> None:
    """Take out of a validation set what a model has trained on."""
    from iodpipe.data import duplicates, tables
    from iodpipe.data.dataset import Dataset
    from iodpipe.data.hold_out import without_leaks

    data, known = Dataset.load(val), duplicates.Known(signatures or [])
    leaked, seen = (
        duplicates.among(
            known.of([data.images]), known.of([tables.read(at, tables.IMAGES).rows for at in files])
        )
        for files in (trained or [], earlier or [])
    )
    data = replace(data, boxes=data.boxes.filter(~data.boxes["class_name"].is_in(unscored or [])))
    without_leaks(data, leaked, seen, classes or []).save(out)
    log.info(
        f"Of {data.images.height} validation images, {len(leaked)} are copies of training images and aren't "
        f"scored, and {len(seen - leaked)} more score no old class"
    )


@stage("step", version=2)
def split(
    data: Ingested,
    *,
    classes: Annotated[list[str], "A class that the step learns; repeat for each."],
    out: Path,
    step: Annotated[int, "The step's number.", Range(0)] = 0,
    images: Annotated[
        Literal["with_new_classes", "all", "disjoint"], "Which images the step sees."
    ] = "with_new_classes",
    share: Annotated[tuple[float, float], "Under disjoint, its range of the images."] = (0, 1),
    partial: Annotated[list[str] | None, "A --class whose objects may lack a box."] = None,
    absent: Annotated[list[str] | None, "Another class, which no image shows."] = None,
) -> None:
    """Write one step's images.parquet and, with only the boxes that it may see, labels.parquet."""
    from iodpipe.data.dataset import Dataset
    from iodpipe.data.split import split_step
    from iodpipe.data.steps import StepData
    from iodpipe.data.tables import Table

    labelled = [name for name in classes if name not in (partial or [])] + (absent or [])
    chosen, labels = split_step(Dataset.load(data), classes, step, images, share)
    StepData(Table(chosen, labelled), Table(labels, classes)).save(out)
    log.info(f"{chosen.height} images, {labels.height} boxes of {len(classes)} classes")


@stage("images.parquet")
def negatives(data: Ingested, *, out: Path) -> None:
    """List the images that have no box at all, for a training's --negatives."""
    from iodpipe.data import tables
    from iodpipe.data.dataset import Dataset

    tables.write(out, empty := Dataset.load(data).negatives)
    log.info(f"{empty.height} images with no object")


@stage("step", memory_mb=4000, minutes=120, reads_source=True)
def unlabelled(
    folder: Annotated[Path, "A folder of images."],
    *,
    out: Path,
    held: Annotated[list[Path] | None, "A table of held-out images, whose pictures are left out."] = None,
    signatures: Signatures = None,
) -> None:
    """Write a step's folder, for `merge`, of images that have no label."""
    import polars as pl

    from iodpipe.data import duplicates, tables
    from iodpipe.data.dataset import Dataset
    from iodpipe.data.readers import images_alone
    from iodpipe.data.steps import StepData
    from iodpipe.data.tables import LABELS, Table

    images = Dataset.from_listing(images_alone(folder), check_images=True).images
    if held:
        known = duplicates.Known(signatures or [])
        scored = known.of([tables.read(file, tables.IMAGES).rows for file in held])
        images = images.filter(~pl.col("image").is_in(list(duplicates.among(known.of([images]), scored))))
    StepData(Table(images, []), Table(pl.DataFrame(schema=LABELS), [])).save(out)
    log.info(f"{images.height} images")


@stage("step")
def sample(
    step: Annotated[Path, "A folder from `split`."],
    *,
    per_class: Annotated[int, "How many images of each class.", Range(1)],
    out: Path,
) -> None:
    """Choose some of an earlier step's images, to train on again."""
    from iodpipe.data import steps

    chosen = steps.sample(steps.StepData.load(step), per_class)
    chosen.save(out)
    log.info(f"{chosen.images.rows.height} images")


@stage("step")
def merge(
    folders: Annotated[list[Path], "From `split` or `sample`, the earliest step first."], *, out: Path
) -> None:
    """Join several steps' images and boxes, and list in labelled.parquet what needs no pseudo-label."""
    from iodpipe.data import steps, tables

    merged, labelled = steps.merge([steps.StepData.load(folder) for folder in folders])
    merged.save(out)
    tables.write(out / "labelled.parquet", labelled)
    log.info(f"{merged.images.rows.height} images, {merged.labels.rows.height} boxes")
