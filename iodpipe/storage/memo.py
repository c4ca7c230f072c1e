"""What was learned by reading a user's files. It holds until they change, or for good once they go."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from iodpipe.storage.digests import digest
from iodpipe.storage.files import write_text
from iodpipe.storage.manifest import STORE

Stamps = dict[str, list[int] | None]


class Memo:
    def __init__(self, source: Path, *key: Any) -> None:
        self._source = source
        self._file = STORE / "sources" / f"{digest(str(source), *key)}.json"
        self.known: dict[str, Any] = json.loads(self._file.read_text()) if self._file.exists() else {}

    @property
    def holds(self) -> bool:
        return bool(self.known) and (
            not self._source.exists() or stamps(self.known["stamps"]) == self.known["stamps"]
        )

    def keep(self, value: Any, stamps: Stamps, **more: Any) -> None:
        self.known = {"source": str(self._source), "value": value, "stamps": stamps, **more}
        write_text(self._file, json.dumps(self.known))


def stamps(paths: Iterable[str | Path]) -> Stamps:
    """Each file's size and mtime, or None if it doesn't exist."""
    return {str(path): _stamp(path) for path in paths}


def _stamp(path: str | Path) -> list[int] | None:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return [status.st_size, status.st_mtime_ns]
