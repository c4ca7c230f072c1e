"""How long models take for one image, measured in turns so that a busy machine slows all alike."""

import statistics
import time
from pathlib import Path

import numpy as np
import polars as pl

from iodpipe.detectors.branched import load
from iodpipe.inference.detect import Predictor
from iodpipe.runtime import hardware

TURNS, WARM_UP = 7, 2


def measure(models: dict[str, Path]) -> pl.DataFrame:
    """On a 4:3 image of noise at the model's size, from its pixels to its boxes after NMS."""
    predictors = {side: Predictor(*load(folder)) for side, folder in models.items()}
    seconds: dict[str, list[float]] = {side: [] for side in models}
    for turn in range(TURNS):
        for side, own in predictors.items():
            width = own.card.recipe.image_size
            pixels = np.random.default_rng(turn).integers(96, 160, (width * 3 // 4, width, 3), np.uint8)
            started = time.perf_counter()
            own.find([pixels])
            seconds[side].append(time.perf_counter() - started)
    return pl.DataFrame(
        {
            "side": side,
            "ms": 1000 * statistics.median(seconds[side][WARM_UP:]),
            "MB": sum(weight.nbytes for weight in own.model.state_dict().values()) / 1e6,
            "hardware": hardware.describe(own.device),
        }
        for side, own in predictors.items()
    )
