"""Starting `cli.server` for a local run, so that its jobs needn't each import their libraries."""

import atexit
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

from iodpipe.plan.job import Job
from iodpipe.runtime import SERVER_VARIABLE, gpus

_FEWEST_JOBS = 2
_running: list[subprocess.Popen[bytes]] = []


def start(jobs: list[Job]) -> None:
    """With a GPU, model jobs start afresh: importing mmengine opens CUDA, which no fork can then use."""
    counts = Counter("models" if job.record.gpu else "tables" for job in jobs)
    kinds = [
        kind
        for kind, count in counts.items()
        if count >= _FEWEST_JOBS and not (kind == "models" and gpus.visible())
    ]
    os.environ[SERVER_VARIABLE] = folder = tempfile.mkdtemp(prefix="iodpipe-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for kind in kinds:
        with socket.socket(socket.AF_UNIX) as listener, suppress(OSError):  # A socket's path can be too long.
            listener.bind(os.path.join(folder, kind))
            listener.listen(1024)
            command = [
                sys.executable,
                *["-P"] * (not Path("iodpipe/cli").is_dir()),
                "-m",
                "iodpipe.cli.server",
                kind,
                str(listener.fileno()),
            ]
            streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            _running.append(subprocess.Popen(command, pass_fds=[listener.fileno()], **streams))  # type: ignore[call-overload]
