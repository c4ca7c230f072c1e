"""What has become of an artifact, from the files beside it."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from iodpipe.storage.files import is_being_written, write_text

State = Literal["done", "running", "stopped", "waiting"]


def state(out: Path) -> State:
    if out.exists():
        return "done"
    if is_being_written(out):
        return "running"
    return "stopped" if _log(out).exists() else "waiting"


def last_line(out: Path) -> str:
    """Its progress, with the time left, or why it stopped."""
    lines = _log(out).read_text(errors="replace").splitlines() if _log(out).exists() else []
    return lines[-1].partition("] ")[2] or lines[-1] if lines else ""


@contextmanager
def recorded(out: Path, revision: int) -> Iterator[None]:
    started = time.monotonic()
    yield
    write_text(
        _record(out), json.dumps({"seconds": round(time.monotonic() - started, 2), "revision": revision})
    )


def seconds(out: Path) -> float | None:
    """Of the attempt that finished it."""
    return _read(out).get("seconds")


def revision(out: Path) -> int:
    """0, or the time of the last forced rerun that led to it."""
    return _read(out).get("revision", 0)


def _read(out: Path) -> dict[str, Any]:
    return json.loads(_record(out).read_text()) if _record(out).exists() else {}


def _record(out: Path) -> Path:
    return out.with_name(f".{out.name}.time.json")


def _log(out: Path) -> Path:
    return out.with_name("log.txt")
