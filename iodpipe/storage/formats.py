"""The format version and the provenance that every stored file carries."""

import sys
from pathlib import Path
from typing import Any

from iodpipe import __version__
from iodpipe.messages.errors import UserError

FORMAT = 2


def provenance() -> dict[str, Any]:
    return {"format": FORMAT, "version": __version__, "command": sys.argv[1:]}


def require_known_format(path: Path, metadata: dict[str, Any]) -> None:
    if metadata.get("format", FORMAT) > FORMAT:
        raise UserError(f"{path} has format {metadata['format']}, newer than {FORMAT}. Upgrade iodpipe.")
