"""How a training uses its machine. None of this enters an artifact's digest."""

import math
from pathlib import Path

from pydantic import NonNegativeFloat, PositiveInt

from iodpipe.config.recipes import Recipe
from iodpipe.config.settings import Settings

_PIXELS_PER_PASS = 5_000_000  # Four images of 1333 × 800.


class Execution(Settings):
    processes: PositiveInt = 1
    images_per_pass: PositiveInt | None = None
    checkpoints: Path | None = None
    checkpoint_minutes: NonNegativeFloat = 10
    tensorboard: Path | None = None


def images_per_pass(recipe: Recipe, asked: int | None, pixels: int = _PIXELS_PER_PASS) -> int:
    """On one device that has room for so many `pixels`. A larger batch is split, and its gradients added."""
    return asked or max(1, pixels // math.prod(recipe.size_limits))
