"""What some files held at one time. Only a file whose stamp has changed is hashed again."""

import os
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, chain
from pathlib import Path
from typing import Any

import msgspec

from iodpipe.messages.errors import UserError, abridged
from iodpipe.storage import working_folder
from iodpipe.storage.digests import digest, file_hash
from iodpipe.storage.files import write_text
from iodpipe.storage.manifest import STORE

Stamp = list[int]
"""Size, mtime and ctime, or nothing for a file that doesn't exist. No program can set a ctime back."""
Snapshot = dict[str, tuple[str, Stamp]]
"""From a path to its hash and its stamp."""

_CLOCK_TICK = 2 * 10**9  # The coarsest of any file system, in nanoseconds.


def stamp(path: str | Path) -> Stamp:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def settled(found: Stamp, read_at: int) -> Stamp:
    """A file that changed about when it was read may change again unseen, so its stamp must match nothing."""
    return [*found[:2], 0] if found and found[2] > read_at - _CLOCK_TICK else found


def take(paths: Iterable[str | Path], known: Snapshot | None = None) -> Snapshot:
    started, known = time.time_ns(), known or {}
    stamps = {str(path): stamp(path) for path in paths}
    unknown = [path for path, now in stamps.items() if path not in known or known[path][1] != now]
    with ThreadPoolExecutor() as pool:
        hashed = pool.map(lambda group: [*map(file_hash, group)], batched(unknown, 32))
        hashes = dict(zip(unknown, chain.from_iterable(hashed), strict=True))
    return {path: (hashes.get(path) or known[path][0], settled(now, started)) for path, now in stamps.items()}


def changed(snapshot: Snapshot) -> list[str]:
    """The files that now hold something else. One that is gone doesn't count."""
    now = take(filter(os.path.exists, snapshot), snapshot)
    return [path for path, (content, _) in now.items() if content != snapshot[path][0]]


def keep(snapshot: Snapshot) -> Path:
    """In the store, under a name that stands for these contents in this working folder."""
    hashes = {path: content for path, (content, _) in snapshot.items()}
    file = STORE / "sources" / "files" / f"{digest(working_folder.here(), hashes)}.json"
    if read(file) != snapshot:
        write_record(file, snapshot)
    return file


def read(file: Path) -> Snapshot:
    return read_record(file, Snapshot)


def require_unchanged(files: Iterable[Path]) -> None:
    """Otherwise the store would keep what came of the new content under the old content's digest."""
    if paths := [path for file in files for path in changed(read(file))]:
        raise UserError(f"{abridged(paths)} changed after this run was planned. Start the run again.")


def read_record(file: Path, shape: Any = dict) -> Any:
    """A JSON object of ours. One that is missing or damaged is empty."""
    try:
        return msgspec.json.decode(file.read_bytes(), type=shape)
    except (FileNotFoundError, msgspec.DecodeError):
        return {}


def write_record(file: Path, content: Any) -> None:
    write_text(file, msgspec.json.encode(content).decode())
