"""A process that has done the slow imports once, and forks for each of a local run's jobs.

A job's own `iodpipe` hands over its arguments, folder, environment and streams, passes signals on, and exits
as the fork does. Without a server that answers, it runs the command itself.
"""

import json
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from iodpipe.runtime import SERVER_VARIABLE

MODULES = {
    "tables": ["cli.app", "evaluation.score", "evaluation.assessment", "methods.pseudo_labels.writing"],
    "models": ["training.train", "inspection.prediction", "methods.branches.joining"],
}


def hand_over() -> int | None:
    """The command's exit status, or None if no server has taken it."""
    if not (folder := os.environ.get(SERVER_VARIABLE)) or "--once" not in sys.argv:
        return None
    kind = "models" if any(word.startswith("--gpus") for word in sys.argv) else "tables"
    with socket.socket(socket.AF_UNIX) as server, server.makefile("rw") as stream:
        try:
            server.connect(os.path.join(folder, kind))
            socket.send_fds(server, [b"."], [0, 1, 2])
            server.sendall(json.dumps([sys.argv, os.getcwd(), dict(os.environ)]).encode() + b"\n")
            fork = int(stream.readline())
        except (OSError, ValueError):
            return None
        for stop in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop, lambda number, _: _signal(fork, number))
        return int(stream.readline() or 1)


def _signal(process: int, number: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(process, number)


def serve(kind: str, listener: socket.socket, command: Callable[[], None]) -> None:
    """Until stdin closes, which it does when the run ends in any way."""
    import gc
    import select
    import warnings
    from importlib import import_module

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with warnings.catch_warnings(action="ignore"):
        for name in MODULES["tables"] + MODULES[kind]:
            import_module(f"iodpipe.{name}")
        if kind == "models":
            import_module("mmdet.models")
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as client, warnings.catch_warnings(action="ignore"):
            if not (is_parent := os.fork()):
                connection = client.dup()
        if not is_parent:
            listener.close()
            _run(connection, command)


def _run(client: socket.socket, command: Callable[[], None]) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for own, given in enumerate(socket.recv_fds(client, 1, 3)[1]):
        os.dup2(given, own)
        os.close(given)
    # The server's own objects remember that their files could seek.
    sys.stdout, sys.stderr = (
        os.fdopen(own, "w", 1, errors="backslashreplace", closefd=False) for own in (1, 2)
    )
    sys.argv, folder, environment = json.loads(client.makefile().readline())
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    if (torch := sys.modules.get("torch")) and (threads := os.environ.get("OMP_NUM_THREADS")):
        torch.set_num_threads(int(threads))
    client.sendall(b"%d\n" % os.getpid())
    threading.Thread(target=lambda: client.recv(1) or os._exit(1), daemon=True).start()  # The job was killed.
    status = 0
    try:
        command()
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else int(bool(stop.code))
        if isinstance(stop.code, str):
            print(stop.code, file=sys.stderr)
    except BaseException as error:
        status = 1
        sys.excepthook(type(error), error, error.__traceback__)
    sys.stdout.flush()
    client.sendall(b"%d\n" % status)
    os._exit(0)


if __name__ == "__main__":
    from iodpipe.cli import run

    serve(sys.argv[1], socket.socket(fileno=int(sys.argv[2])), run)
