"""The command that checks a data set."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from iodpipe.cli.parameters import Json
from iodpipe.stages.parameters import SOURCE_HELP


def check(
    source: Annotated[Path, Argument(help=SOURCE_HELP)],
    val: Annotated[
        Path | None, Option(help="Check this one too, and find the images that are in both.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Read a data set, check its images, and count its boxes."""
    from iodpipe.data import duplicates
    from iodpipe.data.dataset import Dataset
    from iodpipe.data.readers import read_listing
    from iodpipe.messages.printing import print_table

    given = {"train": source} | ({"val": val} if val else {})
    sets = [
        Dataset.from_listing(read_listing(path, split), check_images=True) for split, path in given.items()
    ]
    summaries = [data.summary() for data in sets]
    pairs = duplicates.partners(sets[0].images["image"], sets[1].images["image"]) if val else {}
    if as_json:
        return print(json.dumps(summaries[0] | ({"val": summaries[-1], **pairs} if val else {})))
    print(*(f"{path}: {data.headline()}" for path, data in zip(given.values(), sets, strict=True)), sep="\n")
    names = dict.fromkeys(name for data in sets for name in data.classes)
    rows = ([name, *(summary["classes"].get(name) for summary in summaries)] for name in names)
    print_table(["class", "boxes", "in --val"][: len(sets) + 1], rows)
    if val:
        both = pairs["in_both"]
        print(f"{len(both)} image(s) are in both{', and would flatter the scores:' if both else '.'}")
        print("".join(f"  {first} = {second}\n" for first, second in both), end="")
    if alike := pairs.get("alike"):
        print(
            f"{len(alike)} more look alike as thumbnails. Resized copies and frames of one video flatter the "
            "scores too, but a fixed camera's different scenes don't:"
        )
        print(*(f"  {first} ~ {second}" for first, second in alike), sep="\n")
    return None
