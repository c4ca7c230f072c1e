"""Faults that the user can mend, which are shown without a traceback."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches


class UserError(Exception):
    """The message names the file, the record and the remedy."""


class IncompleteError(UserError):
    """Raised once the output is written, for the inputs that it leaves out."""


_NO_LIBGL = (
    "OpenCV needs libGL, which this machine lacks. Use the build that doesn't:\n"
    "  pip uninstall -y opencv-python && pip install --force-reinstall --no-deps opencv-python-headless"
)
_NO_MEMORY = (
    "Out of memory. In training, lower `images_per_pass`, which keeps the batch and the schedule. "
    "If one image is too much, lower `train.image_size` or the method's `views.scales`."
)


def explanation(error: BaseException) -> str | None:
    """What to tell the user, or None for a fault of ours, which needs its traceback."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, UserError | OSError):
        return f"Not found: {error}" if isinstance(error, FileNotFoundError) else str(error)
    if isinstance(error, ImportError) and "libGL" in str(error):
        return _NO_LIBGL
    if isinstance(error, RuntimeError) and re.search("out of memory|can't allocate memory", str(error)):
        return _NO_MEMORY
    return None


@contextmanager
def plain_errors() -> Iterator[None]:
    """End the program with the explanation, where there is one."""
    try:
        yield
    except Exception as error:
        if message := explanation(error):
            raise SystemExit(f"Error: {message}") from None
        raise


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or else all of them."""
    choices = list(choices)
    if near := get_close_matches(word, choices, n=1):
        return f"Did you mean '{near[0]}'?"
    return f"Choose from: {abridged(choices, 24)}."


def abridged(items: Sequence[str], most: int = 5) -> str:
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest
