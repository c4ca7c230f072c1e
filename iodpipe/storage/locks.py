"""Locks that a killed process gives up."""

import tempfile
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from filelock import BaseFileLock

LEASE_SECONDS = 60


def lock(file: Path) -> "BaseFileLock":
    """Without `flock`, as on some Lustre mounts, it is a lease, which ends once its holder stops renewing it.

    A lease is seen to have ended only by an object that keeps trying.
    """
    from filelock import FileLock, SoftFileLease

    file.parent.mkdir(parents=True, exist_ok=True)
    if _has_flock(file.parent.absolute()):
        return FileLock(file, fallback_to_soft=False)
    return SoftFileLease(file.with_name(f"{file.name}.lease"), lease_duration=LEASE_SECONDS)


def was_used(file: Path) -> bool:
    return file.exists() or file.with_name(f"{file.name}.lease").exists()


@cache
def _has_flock(folder: Path) -> bool:
    import fcntl

    with tempfile.TemporaryFile(dir=folder) as probe:
        try:
            fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True
