"""A model folder's `thresholds.json`: each class's lowest score in production. No training reads it."""

from pathlib import Path
from typing import Any

import msgspec

from iodpipe.config.views import CONFIDENT, USUAL_OUTPUT
from iodpipe.messages.errors import UserError, abridged
from iodpipe.messages.progress import log
from iodpipe.storage.files import read_text
from iodpipe.storage.formats import FORMAT, require_known_format

THRESHOLDS = "thresholds.json"


class _File(msgspec.Struct):
    thresholds: dict[str, float]
    format: int = FORMAT


def read(folder: Path) -> dict[str, float]:
    """Of the classes that have been tuned."""
    if not (file := folder / THRESHOLDS).exists():
        return {}
    try:
        content = msgspec.json.decode(read_text(file), type=_File)
    except msgspec.DecodeError as error:
        raise UserError(f'{file} must be like {{"thresholds": {{"cat": 0.4}}}}: {error}.') from None
    require_known_format(file, {"format": content.format})
    return content.thresholds


def write(folder: Path, thresholds: dict[str, float]) -> None:
    (folder / THRESHOLDS).write_bytes(msgspec.json.format(msgspec.json.encode(_File(thresholds))))


def lowest_scores(min_score: Any, classes: list[str], tuned: dict[str, float]) -> list[float]:
    """For each class, from a number or the word `tuned`."""
    if min_score == "tuned":
        if not tuned:
            raise UserError(
                f"The model has no {THRESHOLDS}. Take it from a run with validation data, or give a number."
            )
        if untuned := [name for name in classes if name not in tuned]:
            log.warning(f"No threshold has been tuned for {abridged(untuned)}, so {CONFIDENT} applies.")
        return [tuned.get(name, CONFIDENT) for name in classes]
    try:
        if USUAL_OUTPUT.min_score <= float(min_score) <= 1:
            return [float(min_score)] * len(classes)
    except (TypeError, ValueError):
        pass
    raise UserError(
        f"The lowest score is {min_score!r}. Give `tuned`, or a number from {USUAL_OUTPUT.min_score} to 1."
    )
