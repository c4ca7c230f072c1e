"""Where a job keeps frozen features. It is in the environment, so that a training's processes inherit it."""

import os
from pathlib import Path
from typing import NamedTuple

DEFAULT_GB = 20
_VARIABLE = "IODPIPE_FEATURES"


class FeatureStore(NamedTuple):
    folder: Path
    budget: int
    """In bytes."""


def use(folder: Path | None, gigabytes: float) -> None:
    os.environ[_VARIABLE] = f"{int(gigabytes * 1e9)} {folder}" if folder else ""


def current() -> FeatureStore | None:
    budget, _, folder = os.environ.get(_VARIABLE, "").partition(" ")
    return FeatureStore(Path(folder), int(budget)) if folder else None
