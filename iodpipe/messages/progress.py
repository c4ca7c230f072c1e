"""Progress as whole lines, which read as well in a log file as between other jobs' output."""

import logging
import sys
import time
import warnings
from datetime import timedelta

log = logging.getLogger("iodpipe")

SECONDS_BETWEEN_LINES = 15
WARNING = "Warning: "
_BAR_WIDTH, _SECONDS_BETWEEN_BARS = 24, 0.2


class _Lines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        record.mark = WARNING * (record.levelno == logging.WARNING)
        return super().format(record)


def show(prefix: str, level: int = logging.INFO) -> None:
    """Send this process's lines to stderr."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines("%(prefix)s%(mark)s%(message)s", defaults={"prefix": prefix}))
    handler.set_name(prefix)
    log.handlers, log.propagate = [handler], False
    log.setLevel(level)
    warnings.filterwarnings("ignore", module=r"mmdet|mmengine|mmcv|torch\.jit")  # Their own deprecations.
    warnings.filterwarnings("ignore", "torch.meshgrid")


def prefix() -> str:
    return "".join(handler.name or "" for handler in log.handlers)


class Progress:
    """On a terminal, a bar. A `total` that is passed was only an estimate."""

    def __init__(self, total: int, unit: str, done: int = 0) -> None:
        self._total, self._unit = total, unit
        self._done = self._done_before = done
        self._started = self._shown = time.monotonic()
        self._bar = bool(log.handlers) and log.isEnabledFor(logging.INFO) and sys.stderr.isatty()

    def advance(self, count: int = 1, note: str = "") -> None:
        before, self._done, now = self._done, self._done + count, time.monotonic()
        spent, finished = now - self._started, before < self._total <= self._done
        if not finished and now - self._shown < (
            _SECONDS_BETWEEN_BARS if self._bar else SECONDS_BETWEEN_LINES
        ):
            return
        self._shown, total = now, max(self._total, self._done)
        left = spent * (total - self._done) / (self._done - self._done_before)
        timing = (
            f"with {timedelta(seconds=round(left))} left" if left else f"in {timedelta(seconds=round(spent))}"
        )
        line = f"{self._done}/{total} {self._unit} {timing}{note}"
        if self._bar:
            bar = "#" * (_BAR_WIDTH * self._done // total)
            print(f"\r\x1b[K[{bar:-<{_BAR_WIDTH}}] {line}", end="\n" * finished, file=sys.stderr, flush=True)
        else:
            log.info(line)
