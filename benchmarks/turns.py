"""Timing rivals in alternation. Each has a process of its own, so that none gets another's settings."""

import io
import multiprocessing
import os
import resource
import signal
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NamedTuple

import torch

Tick = Callable[[], None]
Side = Callable[[Tick], None]
"""Works for ever, and calls `tick` after each unit of its work."""

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["benchmarks.preload"])


class Pace(NamedTuple):
    """A warm-up or a turn lasts for both its units and its seconds."""

    warm_up_units: int = 2
    warm_up_seconds: float = 0
    turns: int = 3
    units: int = 1
    seconds: float = 2


class Timing(NamedTuple):
    seconds: float
    """Of a unit, in the median turn."""
    peak_gib: float
    """Of the GPU, or of the side's main process."""


def compare(sides: dict[str, Side], pace: Pace) -> dict[str, Timing]:
    pipes, processes = {}, []
    try:
        for name, side in sides.items():
            pipes[name], theirs = PROCESSES.Pipe()
            processes.append(PROCESSES.Process(target=_serve, args=(side, theirs, pace)))
            processes[-1].start()
            theirs.close()
        for pipe in pipes.values():
            pipe.recv()
        turns: dict[str, list[Timing]] = {name: [] for name in sides}
        for name in list(sides) * pace.turns:
            pipes[name].send("go")
            turns[name].append(pipes[name].recv())
    except EOFError:
        raise SystemExit("A side has ended: it failed, or ran out of memory.") from None
    finally:
        for process in processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # With its loader's workers.
            process.join()
    return {
        name: Timing(statistics.median(turn.seconds for turn in own), own[-1].peak_gib)
        for name, own in turns.items()
    }


def _serve(side: Side, pipe: Connection, pace: Pace) -> None:
    os.setpgrp()
    warnings.simplefilter("ignore")
    sys.stdout = io.StringIO()  # pycocotools talks.
    multiprocessing.set_start_method("fork", force=True)  # As in a program of its own.
    units, seconds = pace.warm_up_units, pace.warm_up_seconds
    done, started = 0, time.perf_counter()

    def tick() -> None:
        nonlocal units, seconds, done, started
        done += 1
        if done < units or time.perf_counter() - started < seconds:
            return
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        pipe.send(Timing((time.perf_counter() - started) / done, _peak_gib()))
        pipe.recv()
        units, seconds, done, started = pace.units, pace.seconds, 0, time.perf_counter()

    side(tick)


def _peak_gib() -> float:
    if torch.cuda.is_initialized():
        return torch.cuda.max_memory_reserved() / 2**30
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
