"""Parameters that several commands take."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from iodpipe.messages.errors import UserError

Folder = Annotated[Path, Argument(help="An experiment's folder, results/<name>.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def mapping(text: str, option: str) -> dict[str, Any]:
    """An option's value such as `{epochs: 4}`, in YAML or JSON."""
    from iodpipe.config.yaml_files import load

    if isinstance(value := load(text, option), dict):
        return value
    raise UserError(f"{option}: {text!r} must be a mapping, such as '{{key: value, other: 2}}'.")
