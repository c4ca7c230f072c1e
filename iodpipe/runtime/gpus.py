"""Finding this machine's GPUs without torch, and leasing them so that no two jobs share one."""

import itertools
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from iodpipe.messages.errors import UserError
from iodpipe.messages.progress import log
from iodpipe.storage import locks
from iodpipe.storage.digests import digest

_VARIABLE = "CUDA_VISIBLE_DEVICES"


def visible() -> list[str]:
    """As CUDA names them. It too stops at an entry such as -1."""
    if _VARIABLE in os.environ:
        names = map(str.strip, os.environ[_VARIABLE].split(","))
        return list(
            dict.fromkeys(
                itertools.takewhile(lambda name: name.isdigit() or name.startswith(("GPU-", "MIG-")), names)
            )
        )
    if not shutil.which("nvidia-smi"):
        return []
    listed = subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, text=True, check=False).stdout
    return [str(index) for index in range(sum(line.startswith("GPU ") for line in listed.splitlines()))]


def driver() -> str:
    """As the end of a sentence."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    if not shutil.which(query[0]):
        return "there is no NVIDIA driver"
    answer = (
        subprocess.run(query, capture_output=True, text=True, check=False).stdout.strip().partition("\n")[0]
    )
    return f"nvidia-smi gives this card and driver: {answer or 'none'}"


@contextmanager
def leased(count: int) -> Iterator[None]:
    """Wait for `count` free GPUs, and show CUDA only those. A lease is a file lock, so a kill frees it."""
    from filelock import Timeout

    if not count:
        os.environ[_VARIABLE] = ""
    if not (names := visible()):
        yield
        return
    if count > len(names):
        raise UserError(f"{count} GPUs were asked for, but there are only {len(names)}.")
    # SLURM gives each job GPUs of its own, and may number them from 0 in every job.
    folder = Path(
        tempfile.gettempdir(), f"iodpipe-gpus-{os.getuid()}", os.environ.get("SLURM_JOB_ID", "local")
    )
    own = {name: locks.lock(folder / f"gpu-{quote(name, safe='')}") for name in names}
    with ExitStack() as leases:
        held: list[str] = []
        # One job gathers at a time, so that two can't each hold half of what they need.
        with locks.lock(folder / f"queue-{digest(sorted(names)) if count == 1 else 'several'}"):
            for attempt in itertools.count():
                for name in names:
                    if name not in held and len(held) < count:
                        with suppress(Timeout):
                            leases.enter_context(own[name].acquire(blocking=False))
                            held.append(name)
                if len(held) == count:
                    break
                if attempt == 0:
                    log.info("Waiting for a free GPU")
                time.sleep(0.2)
        leases.callback(os.environ.update, {_VARIABLE: ",".join(names)})
        os.environ[_VARIABLE] = ",".join(held)
        yield
