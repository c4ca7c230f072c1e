"""What has become of an artifact, from the files beside it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from iodpipe.storage import integrity
from iodpipe.storage.files import is_being_written
from iodpipe.storage.snapshots import read_record, write_record

State = Literal["done", "running", "stopped", "damaged", "waiting"]


def state(out: Path) -> State:
    if out.exists() and not damage(out):
        return "done"
    if is_being_written(out):
        return "running"
    if out.exists():
        return "damaged"
    return "stopped" if _log(out).exists() else "waiting"


def last_line(out: Path) -> str:
    """Its progress, with the time left, or why it stopped."""
    lines = _log(out).read_text(errors="replace").splitlines() if _log(out).exists() else []
    return lines[-1].partition("] ")[2] or lines[-1] if lines else ""


def damage(out: Path) -> list[Path]:
    """The files of an output that aren't as its job wrote them."""
    if not out.exists():
        return []
    if "files" not in (record := _read(out)):
        files = integrity.files_of(out)
        return list(filter(integrity.is_cut_off, files)) if files else [out]
    before = dict(record["files"])
    found = integrity.differing(record["files"], out.parent)
    if record["files"] != before and not is_being_written(out):
        refresh(_record(out), record)
    return found


def refresh(file: Path, record: dict[str, Any]) -> None:
    """With new stamps, which only spare the next reader some hashing. The folder may be read-only."""
    with suppress(OSError):
        write_record(file, record)


@contextmanager
def recorded(out: Path, draft: Path, revision: int) -> Iterator[None]:
    started = time.monotonic()
    yield
    seconds = round(time.monotonic() - started, 2)
    files = integrity.describe(integrity.files_of(draft), draft.parent)
    write_record(_record(out), {"seconds": seconds, "revision": revision, "files": files})


def was_made(out: Path) -> bool:
    """By a job of ours, whatever has become of it since."""
    return _record(out).exists()


def seconds(out: Path) -> float | None:
    """Of the attempt that finished it."""
    return _read(out).get("seconds")


def revision(out: Path) -> int:
    """0, or the time of the last forced rerun that led to it."""
    return _read(out).get("revision", 0)


def _read(out: Path) -> dict[str, Any]:
    return read_record(_record(out))


def _record(out: Path) -> Path:
    return out.with_name(f".{out.name}.time.json")


def _log(out: Path) -> Path:
    return out.with_name("log.txt")
