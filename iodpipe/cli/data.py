"""Commands that read and split data sets."""

import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from iodpipe.cli.parameters import Json, OutFolder, Source
from iodpipe.errors import UserError
from iodpipe.files import new_folder
from iodpipe.progress import log


def check(source: Source, as_json: Json = False) -> None:
    """Read a data set, check its images, and count its boxes."""
    from iodpipe.data.dataset import Dataset
    from iodpipe.data.readers import read_listing

    data = Dataset.from_listing(read_listing(source), check_images=True)
    if as_json:
        return print(json.dumps(data.summary()))
    print(data.headline())
    for name, count in data.summary()["classes"].items():
        print(f"{count:>9}  {name}")
    return None


def scenes(
    out: OutFolder,
    count: Annotated[int, Option(min=1, help="How many images.")] = 200,
    size: Annotated[int, Option(min=64, max=4096, help="Their long side.")] = 128,
    seed: int = 0,
) -> None:
    """Generate images of shapes, with COCO annotations."""
    from iodpipe.data.scenes import generate

    with new_folder(out) as draft:
        generate(draft, count, size, seed)


def ingest(
    source: Source,
    out: OutFolder,
    fingerprint: Annotated[str | None, Option(hidden=True)] = None,
) -> None:
    """Turn a data set into images.parquet and boxes.parquet."""
    from iodpipe.data.dataset import Dataset
    from iodpipe.data.readers import read_listing
    from iodpipe.plan import fingerprint as identity

    with new_folder(out) as draft:
        data = Dataset.from_listing(read_listing(source), check_images=True)
        # Otherwise the store would keep the new content under the old content's digest.
        if fingerprint and not ((now := identity.fingerprint(source)) and now.whole == fingerprint):
            raise UserError(f"{source} has changed since this run was planned. Start the run again.")
        data.save(draft)
    log.info(data.headline())


def split(
    data: Annotated[Path, Argument(help="A folder from `ingest`.")],
    classes: Annotated[list[str], Option("--class", help="A class that the step learns; repeat for each.")],
    out: OutFolder,
    step: Annotated[int, Option(min=0, help="The step's number.")] = 0,
    images: Annotated[
        Literal["with_new_classes", "all", "disjoint"], Option(help="Which images the step sees.")
    ] = "with_new_classes",
    share: Annotated[tuple[float, float], Option(help="Under disjoint, its range of the images.")] = (0, 1),
) -> None:
    """Write one step's images.parquet and, with only the boxes that it may see, labels.parquet."""
    from iodpipe.data import tables
    from iodpipe.data.dataset import Dataset
    from iodpipe.data.split import split_step

    with new_folder(out) as draft:
        chosen, labels = split_step(Dataset.load(data), classes, step, images, share)
        tables.write(draft / "images.parquet", chosen)
        tables.write(draft / "labels.parquet", labels, classes)
    log.info(f"{chosen.height} images, {labels.height} boxes of {len(classes)} classes")
