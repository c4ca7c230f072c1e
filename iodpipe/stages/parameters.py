"""Parameters that several stages take. A text in `Annotated` is the parameter's help."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from iodpipe.messages.errors import UserError


class Range(NamedTuple):
    """In `Annotated`, the numbers that a parameter accepts."""

    min: float
    max: float | None = None


SOURCE_HELP = "A COCO JSON file, a data.yaml, a VOC or YOLO list, or a folder of VOC, YOLO or LabelMe files."

Model = Annotated[Path, "A model folder."]
Images = Annotated[Path, "A folder of images, one image, or a table with an `image` column."]
Shard = Annotated[tuple[int, int], "I N: do part I, from 0, of N."]
Overrides = Mapping[str, Any]
"""On the command line, YAML or JSON such as `{epochs: 4}`."""


def given(**options: Any) -> dict[str, Any]:
    """The options that were set. The others keep the defaults of their settings."""
    return {name: value for name, value in options.items() if value is not None}


def part_of(paths: list[str], shard: tuple[int, int]) -> list[str]:
    index, count = shard
    if not 0 <= index < count:
        raise UserError(f"--shard {index} {count}: the first number must be from 0 to one under the second.")
    return paths[index::count]
