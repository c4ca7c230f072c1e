"""What was learned by reading a user's files. It holds until they change, or for good once they go."""

import time
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from iodpipe.messages.errors import UserError
from iodpipe.storage import snapshots, working_folder
from iodpipe.storage.digests import digest
from iodpipe.storage.manifest import STORE
from iodpipe.storage.snapshots import Snapshot, read_record, settled, stamp, write_record

FORMAT_1_MEMOS = STORE / "sources"
"""They name no working folder, and are never written again."""


class Memo:
    def __init__(self, source: Path, *key: Any) -> None:
        self._source, self._opened_at = source, time.time_ns()
        self._file = _memos_of(working_folder.here()) / f"{digest(str(source), *key)}.json"
        self.known: dict[str, Any] = read_record(self._file)
        """`value`, the `stamps` of files that were only looked at, and the `snapshot` of those hashed."""
        if self._file.exists() and not (self.known or source.exists()):
            raise UserError(
                f"{source} is gone, and its record {self._file} is damaged. Restore one of them, "
                "or start from the last model, under another `name`."
            )

    @cached_property
    def hashed(self) -> Snapshot:
        return snapshots.read(Path(self.known["snapshot"])) if self.known else {}

    @property
    def stamps(self) -> dict[str, snapshots.Stamp]:
        return self.known.get("stamps", {}) | {path: then for path, (_, then) in self.hashed.items()}

    @property
    def holds(self) -> bool:
        return bool(self.hashed) and all(stamp(path) == then for path, then in self.stamps.items())

    def take_over(self, other: "Memo") -> None:
        """What format 1 knew under another key."""
        if other.known.get("format") == 1:
            self.known = other.known

    def keep(self, value: Any, looked_at: Iterable[str | Path], hashed: Snapshot) -> None:
        stamps = {str(path): settled(stamp(path), self._opened_at) for path in looked_at}
        snapshot, self.hashed = str(snapshots.keep(hashed)), hashed
        self.known = {"source": str(self._source), "value": value, "stamps": stamps, "snapshot": snapshot}
        write_record(self._file, self.known)


def inherit(folder: str | None) -> None:
    """Take the memos of a working folder that has moved here, or with None those of format 1."""
    for file in (_memos_of(folder) if folder else FORMAT_1_MEMOS).glob("*.json"):
        own = _memos_of(working_folder.here()) / file.name
        if not own.exists() and (known := read_record(file)):
            write_record(own, known if folder else _from_format_1(known))


def _memos_of(folder: str) -> Path:
    return STORE / "sources" / digest(folder)


def _from_format_1(known: dict[str, Any]) -> dict[str, Any]:
    """Its stamps have no ctime, so whatever still exists is read once more."""
    stamps = {path: then or [] for path, then in known["stamps"].items()}
    hashed = {path: (content, stamps.pop(path)) for path, content in known.pop("hashes", {}).items()}
    return known | {"format": 1, "stamps": stamps, "snapshot": str(snapshots.keep(hashed))}
