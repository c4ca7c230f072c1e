"""Progress as whole lines, which read as well in a log file as between other jobs' output."""

import logging
import time
from datetime import timedelta

log = logging.getLogger("iodpipe")

SECONDS_BETWEEN_LINES = 15


class Progress:
    def __init__(self, total: int, unit: str) -> None:
        self._total, self._unit = total, unit
        self._done = 0
        self._started = self._shown = time.monotonic()

    def advance(self, count: int = 1, note: str = "") -> None:
        self._done += count
        now = time.monotonic()
        spent = now - self._started
        if self._done >= self._total:
            timing = f"in {timedelta(seconds=round(spent))}"
        elif now - self._shown >= SECONDS_BETWEEN_LINES:
            timing = f"with {timedelta(seconds=round(spent * (self._total / self._done - 1)))} left"
        else:
            return
        self._shown = now
        log.info(f"{self._done}/{self._total} {self._unit} {timing}{note}")
