"""Commands that read and split data sets."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from iodpipe.cli.parameters import Json, OutFolder, Source
from iodpipe.errors import UserError
from iodpipe.files import new_folder
from iodpipe.progress import log


def check(
    source: Source,
    val: Annotated[
        Path | None, Option(help="Check this one too, and find the images that are in both.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Read a data set, check its images, and count its boxes."""
    from iodpipe.data.dataset import Dataset
    from iodpipe.data.images import copies
    from iodpipe.data.readers import read_listing
    from iodpipe.printing import print_table

    sets = {
        path: Dataset.from_listing(read_listing(path), check_images=True) for path in (source, val) if path
    }
    summaries = [data.summary() for data in sets.values()]
    both = copies(sets[source].images["image"], sets[val].images["image"]) if val else []
    if as_json:
        return print(json.dumps(summaries[0] | ({"val": summaries[-1], "in_both": both} if val else {})))
    print(*(f"{path}: {data.headline()}" for path, data in sets.items()), sep="\n")
    names = dict.fromkeys(name for data in sets.values() for name in data.classes)
    rows = ([name, *(summary["classes"].get(name) for summary in summaries)] for name in names)
    print_table(["class", "boxes", "in --val"][: len(sets) + 1], rows)
    if val:
        print(f"{len(both)} image(s) are in both{', and would flatter the scores:' if both else '.'}")
        print("".join(f"  {first} = {second}\n" for first, second in both), end="")
    return None


def download(
    dataset: Annotated[str, Argument(help="coco2017 or voc2007.")],
    split: Annotated[str, Argument(help="train or val of COCO; trainval or test of VOC.")],
    out: OutFolder,
    mirror: Annotated[str | None, Option(help="The address of a folder with the same archives.")] = None,
) -> None:
    """Download and unpack a split of a public data set."""
    from iodpipe.config.sources import Public
    from iodpipe.data.download import download
    from iodpipe.data.public import PUBLIC

    Public.parse({"dataset": dataset, "split": split}, "download")
    with new_folder(out) as draft:
        download(PUBLIC[dataset], split, draft, mirror)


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
