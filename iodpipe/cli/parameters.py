"""Parameters that several commands take."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from iodpipe.errors import UserError

SOURCE_HELP = "A COCO JSON file, a VOC split list or folder of XML files, or a YOLO images folder or list."

Source = Annotated[Path, Argument(help=SOURCE_HELP)]
Model = Annotated[Path, Argument(help="A model folder.")]
Images = Annotated[Path, Argument(help="A folder of images, one image, or a table with an `image` column.")]
Candidates = Annotated[Path, Argument(help="A table of scored boxes.")]
Folder = Annotated[Path, Argument(help="An experiment's folder, results/<name>.")]
OutFile = Annotated[Path, Option(help="The file to write.", dir_okay=False)]
OutFolder = Annotated[Path, Option(help="The folder to create.")]
Shard = Annotated[tuple[int, int], Option(help="I N: do part I, from 0, of N.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


@dataclass
class Shared:
    """The options that come before a command's name."""

    once: bool = False
    gpus: int | None = None


SHARED = Shared()


def mapping(text: str, option: str) -> dict[str, Any]:
    """An option's value such as `{epochs: 4}`, in YAML or JSON."""
    import yaml

    try:
        if isinstance(value := yaml.safe_load(text), dict):
            return value
    except yaml.YAMLError:
        pass
    raise UserError(f"{option}: {text!r} must be a mapping, such as '{{key: value, other: 2}}'.")


def given(**options: Any) -> dict[str, Any]:
    """The options that the user set. The others keep the defaults of their settings."""
    return {name: value for name, value in options.items() if value is not None}


def part_of(paths: list[str], shard: tuple[int, int]) -> list[str]:
    index, count = shard
    if not 0 <= index < count:
        raise UserError(f"--shard {index} {count}: the first number must be from 0 to one under the second.")
    return paths[index::count]


def require_replaceable(out: Path, *inputs: Path, suffix: str = ".parquet") -> None:
    """An output may replace an earlier one, and nothing else."""
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise UserError(f"--out would replace the input {out}. Choose another name.")
    if out.is_symlink():
        raise UserError(f"--out would replace the link {out}. Choose another name.")
    if out.suffix.lower() != suffix and (out.suffix or out.exists()):
        raise UserError(f"--out is {out}, but this writes a {suffix} file. Name it so.")
