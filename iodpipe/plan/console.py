"""A quiet console for a plain run: what is running and its time left, warnings, and why a job failed.

Snakemake's own log file and the jobs' logs get everything.
"""

import logging
import os
import shutil
import sys
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from snakemake.logging import logger
from snakemake_interface_logger_plugins.common import LogEvent

from iodpipe.messages.progress import WARNING

FIRST_LINE_AFTER = 15
"""Seconds. In a file, a job's later lines come ever more seldom."""
_ERROR_LINES = 30
_AFTER_AN_ERROR = ("Exiting because", "WorkflowError:\nAt least one job", "Shutting down")


@dataclass
class _Running:
    title: str
    log: Path
    started: float = field(default_factory=time.monotonic)
    due: float = FIRST_LINE_AFTER
    warned: int = 0

    def lines(self) -> list[str]:
        return self.log.read_text(errors="replace").splitlines() if self.log.exists() else []

    def status(self) -> str:
        lines = [
            line.partition("] ")[2] for line in self.lines() if line.startswith("[") and WARNING not in line
        ]
        return ": ".join([self.title, *lines[-1:]])


class Console(logging.Filter):
    def __init__(self, markers: str) -> None:
        super().__init__()
        self._markers, self._lock = markers, threading.RLock()
        self._running: dict[int, _Running] = {}
        self._progress, self._explained, self._live = "", False, sys.stderr.isatty()

    @staticmethod
    def of(snakemake: Any, markers: str) -> "Console | None":
        """None where the user has asked for details, or where the console is another workflow's."""
        asked = snakemake.output_settings
        loud = asked.verbose or asked.printshellcmds or asked.debug_dag or asked.dryrun
        handlers = [handler for handler in logger.handlers if handler.name == "DefaultStreamHandler"]
        if loud or snakemake.modifier.parent_modifier or not handlers:
            return None
        handlers[0].filters.insert(0, console := Console(markers))
        return console

    def start(self, *, local: bool) -> None:
        if local:
            os.environ["IODPIPE_QUIET"] = "1"
        threading.Thread(target=self._watch, daemon=True).start()

    def filter(self, record: Any) -> bool:
        event = getattr(record, "event", None)
        with self._lock:
            if event == LogEvent.JOB_INFO and record.log and str(record.log[0]).startswith(self._markers):
                title = record.rule_msg or record.rule_name
                self._running[record.jobid] = _Running(title.replace(": ", " ", 1), Path(record.log[0]))
                if record.rule_name.startswith("train"):
                    self._say(f"{self._progress}{self._running[record.jobid].title}")
            elif event == LogEvent.PROGRESS:
                self._progress = f"[{record.done}/{record.total} jobs] "
            elif event == LogEvent.JOB_FINISHED and (job := self._running.pop(record.job_id, None)):
                self._pass_warnings(job)
                self._say()
            elif event == LogEvent.JOB_ERROR and (job := self._running.pop(record.jobid, None)):
                return self._explain(job)
            text = record.getMessage() or ""
            if text.startswith("RuleException") and self._markers in text:  # Its JOB_ERROR follows.
                return False
            if self._explained and (event == LogEvent.JOB_ERROR or text.startswith(_AFTER_AN_ERROR)):
                return False
            if shown := record.levelno >= logging.WARNING or text.startswith("Nothing to be done"):
                self._say()
            return shown

    def _explain(self, job: _Running) -> bool:
        """Gives whether Snakemake must, since the job left no word, as after a kill."""
        lines = job.lines()
        starts = [at for at, line in enumerate(lines) if line.startswith(("Error: ", "Traceback"))]
        if starts:
            rest = lines[starts[0] :]
            rest[_ERROR_LINES // 2 : -_ERROR_LINES // 2] = ["  …"] * (len(rest) > _ERROR_LINES)
            self._say("\n".join([f"{job.title} failed. Its log is {job.log}", *rest]))
        self._explained = bool(starts)
        return not starts

    def _watch(self) -> None:
        while True:
            time.sleep(1)
            with self._lock:
                for job in self._running.values():
                    self._pass_warnings(job)
                    if not self._live and time.monotonic() - job.started >= job.due:
                        job.due *= 3
                        self._say(self._progress + job.status())
                if self._live and self._running:
                    line = self._progress + " | ".join(job.status() for job in self._running.values())
                    print(
                        f"\r\x1b[K{line[: shutil.get_terminal_size().columns - 1]}", end="", file=sys.stderr
                    )

    def _pass_warnings(self, job: _Running) -> None:
        warnings = [line for line in job.lines() if WARNING in line]
        for line in warnings[job.warned :]:
            self._say(line)
        job.warned = len(warnings)

    def _say(self, line: str = "") -> None:
        """On a terminal it first clears the line of progress."""
        print("\r\x1b[K" * self._live + line, end="\n" * bool(line), file=sys.stderr, flush=True)
