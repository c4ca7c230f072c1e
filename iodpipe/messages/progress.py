"""Progress as whole lines, which read as well in a log file as between other jobs' output."""

import logging
import time
import warnings
from datetime import timedelta

log = logging.getLogger("iodpipe")

SECONDS_BETWEEN_LINES = 15


def show(prefix: str, level: int = logging.INFO) -> None:
    """Send this process's lines to stderr."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(prefix)s%(message)s", defaults={"prefix": prefix}))
    handler.set_name(prefix)
    log.handlers, log.propagate = [handler], False
    log.setLevel(level)
    warnings.filterwarnings("ignore", module=r"mmdet|mmengine|mmcv|torch\.jit")  # Their own deprecations.
    warnings.filterwarnings("ignore", "torch.meshgrid")


def prefix() -> str:
    return "".join(handler.name or "" for handler in log.handlers)


class Progress:
    def __init__(self, total: int, unit: str, done: int = 0) -> None:
        self._total, self._unit = total, unit
        self._done = self._done_before = done
        self._started = self._shown = time.monotonic()

    def advance(self, count: int = 1, note: str = "") -> None:
        self._done += count
        now = time.monotonic()
        spent = now - self._started
        if self._done >= self._total:
            timing = f"in {timedelta(seconds=round(spent))}"
        elif now - self._shown >= SECONDS_BETWEEN_LINES:
            left = spent * (self._total - self._done) / (self._done - self._done_before)
            timing = f"with {timedelta(seconds=round(left))} left"
        else:
            return
        self._shown = now
        log.info(f"{self._done}/{self._total} {self._unit} {timing}{note}")
