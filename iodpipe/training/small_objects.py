"""Finding, before training, the objects that are too small to be learned at the image size."""

import math

import numpy as np
import polars as pl
import torch

from iodpipe.detectors.detector import Detector
from iodpipe.messages.errors import UserError, abridged
from iodpipe.messages.progress import log
from iodpipe.training.batches import Batches

WORTH_SAYING, TOO_MANY = 0.25, 0.5  # Shares of a class's real boxes.
FEWEST_BOXES = 10  # A rarer class stops no training of others.
LEARNABLE_SIDE = 12  # Pixels.


def check(batches: Batches, classes: list[str], detector: Detector) -> None:
    scales = np.repeat(np.tile(np.divide(batches.fitted, batches.sizes), 2), np.diff(batches.starts), axis=0)
    boxes = batches.boxes * scales
    rows = pl.DataFrame(
        {
            "name": pl.Series(classes).gather(batches.classes),
            "side": (boxes[:, 2:] - boxes[:, :2]).min(1),
            "lost": ~detector.can_learn(torch.from_numpy(boxes)).numpy(),
        }
    ).filter(batches.real, pl.col("side") > 0)
    by_class = (
        rows.group_by("name").agg(pl.col("lost").mean(), pl.col("side").median(), pl.len()).sort("name")
    )
    if (small := by_class.filter(pl.col("lost") > WORTH_SAYING)).is_empty():
        return
    size = detector.recipe.image_size
    enough = 32 * math.ceil(size * LEARNABLE_SIDE / min(LEARNABLE_SIDE / 2, *small["side"]) / 32)
    shares = [f"{lost:.0%} of {name}" for name, lost in small.select("name", "lost").rows()]
    text = (
        f"At `image_size: {size}`, these objects are too small to be learned: {abridged(shares)}. "
        f"Raise `train.image_size` to about {enough}, or cut the images into tiles."
    )
    hopeless = small.filter(pl.col("lost") > TOO_MANY)
    if hopeless.height == by_class.height or (hopeless["len"] >= FEWEST_BOXES).any():
        raise UserError(text)
    log.warning(text)
