"""Stages that bring data and models into the store."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

from iodpipe.messages.errors import UserError
from iodpipe.messages.progress import log
from iodpipe.stages.parameters import SOURCE_HELP, Range
from iodpipe.stages.record import STAGES, stage


@stage("scenes", memory_mb=1000, minutes=30)
def scenes(
    *,
    out: Path,
    count: Annotated[int, "How many images.", Range(1)] = 200,
    size: Annotated[int, "Their long side.", Range(64, 4096)] = 128,
    seed: int = 0,
) -> None:
    """Generate images of shapes, with COCO annotations."""
    from iodpipe.data.scenes import generate

    generate(out, count, size, seed)


@stage("data", memory_mb=4000, minutes=1440)
def download(
    dataset: Annotated[str, "coco2017 or voc2007."],
    split: Annotated[str, "train or val of COCO; trainval or test of VOC."],
    *,
    out: Path,
    mirror: Annotated[str | None, "The address of a folder with the same archives."] = None,
) -> None:
    """Download and unpack a split of a public data set."""
    from iodpipe.config.public import PUBLIC
    from iodpipe.config.sources import Public
    from iodpipe.data.download import download

    Public.parse({"dataset": dataset, "split": split}, "download")
    download(PUBLIC[dataset], split, out, mirror)


@stage("data", memory_mb=4000, minutes=120, reads_source=True)
def ingest(
    source: Annotated[Path, SOURCE_HELP],
    *,
    out: Path,
    split: Annotated[Literal["train", "val", "test"], "Of a source that holds several."] = "train",
    fingerprint: Annotated[str | None, "Fail unless the data still has this digest."] = None,
) -> None:
    """Turn a data set into images.parquet and boxes.parquet."""
    from iodpipe.data import fingerprint as identity
    from iodpipe.data.dataset import Dataset
    from iodpipe.data.readers import read_listing

    data = Dataset.from_listing(read_listing(source, split), check_images=True)
    version = STAGES["ingest"].version
    # Otherwise the store would keep the new content under the old content's digest.
    if fingerprint and not (
        (now := identity.fingerprint(source, version, split)) and now.whole == fingerprint
    ):
        raise UserError(f"{source} has changed since this run was planned. Start the run again.")
    data.save(out)
    log.info(data.headline())


@stage("imagenet.safetensors", memory_mb=1000, minutes=30)
def fetch_weights(
    name: Annotated[str, "Such as timm/resnet18.tv_in1k, or what an mmdet config names."],
    *,
    out: Path,
    file: Annotated[Path | None, "A checkpoint to convert, in place of a download."] = None,
) -> None:
    """Download a backbone's first weights, so that training needs no network."""
    if not (file or "://" in name):
        from iodpipe.detectors.imagenet import imagenet_file

        shutil.copyfile(imagenet_file(name), out)
        return
    from iodpipe.exchange import pretrained

    pretrained.convert(file, out) if file else pretrained.fetch(name, out)


@stage("model", memory_mb=4000, reads_source=True)
def adopt(
    model: Annotated[Path, "A model folder, with --config a checkpoint of mmdet's, or see --library."],
    *,
    out: Path,
    config: Annotated[Path | None, "The checkpoint's config."] = None,
    classes: Annotated[list[str] | None, "Its classes in order, if neither file names them."] = None,
    library: Annotated[Literal["transformers", "ultralytics"] | None, "Whose folder or file it is."] = None,
    drop: Annotated[list[str] | None, "A class to leave out."] = None,
) -> None:
    """Turn an existing model into a model folder for step 0."""
    from iodpipe.exchange import adopt
    from iodpipe.methods.edit_classes import write_edited

    if classes and not config:
        raise UserError(
            "--class names a checkpoint's classes. To rename a model's, use `iodpipe edit-classes`."
        )
    with TemporaryDirectory(dir=out) as scratch:
        whole = Path(scratch) if drop else out
        if config or library:
            adopt.from_library(adopt.read(model, library, config, classes), model, whole)
        else:
            adopt.from_folder(model, whole)
        if drop:
            write_edited(whole, [], drop, out)
