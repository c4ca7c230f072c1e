"""Reading users' text files, and writing outputs that are either whole or absent."""

import errno
import glob
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from iodpipe.messages.errors import UserError
from iodpipe.messages.progress import log
from iodpipe.storage import locks

MIB = 2**20


def require_small(path: Path, limit: int) -> None:
    if path.stat().st_size > limit:
        raise UserError(f"{path} is over the limit of {limit // MIB} MiB for such a file.")


def read_text(path: Path, limit: int = 256 * MIB) -> str:
    require_small(path, limit)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that aren't blank, stripped, with their numbers."""
    lines = enumerate(map(str.strip, read_text(path).splitlines()), start=1)
    return [(number, line) for number, line in lines if line]


@contextmanager
def atomic(path: Path, *, over_folder: bool = False) -> Iterator[Path]:
    """Yield a path to write a file or a folder to, which becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=_draft_prefix(path), dir=path.parent))
    try:
        yield scratch / path.name
        for written in scratch.rglob("*"):
            if written.is_file():
                with written.open("rb") as file:
                    os.fsync(file.fileno())
        if over_folder:  # A rename replaces only an empty folder.
            path.rename(scratch / f"{path.name}.replaced")
        (scratch / path.name).replace(path)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise UserError(
                f"{path} can't be written: {error.strerror}. Free some space, and run again."
            ) from None
        raise
    finally:
        shutil.rmtree(scratch)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Like `atomic`, for a folder. It refuses at the start, before any work, to replace what exists."""
    require_new(path)
    with atomic(path) as draft:
        draft.mkdir()
        yield draft


def require_new(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} already exists. Remove it, or choose another name.")


def write_text(path: Path, text: str) -> None:
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8")


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Hold the lock on `path`, and clear the drafts that killed writers left. A kill frees the lock."""
    from filelock import Timeout

    lock = locks.lock(_lock_file(path))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log.info(f"Waiting for another run, which is making {path}")
        lock.acquire()
    try:
        for draft in path.parent.glob(glob.escape(_draft_prefix(path)) + "*"):
            shutil.rmtree(draft)
        yield
    finally:
        lock.release()


def is_being_written(path: Path) -> bool:
    from filelock import Timeout

    if not locks.was_used(_lock_file(path)):
        return False
    try:
        with locks.lock(_lock_file(path)).acquire(blocking=False):
            return False
    except Timeout:
        return True


def _lock_file(path: Path) -> Path:
    return path.with_name(f".{path.name}.lock")


def _draft_prefix(path: Path) -> str:
    return f".{path.name}.partial-"
