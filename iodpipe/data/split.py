"""What one step may see. Nothing else of a data set's annotations reaches a model."""

import random

import polars as pl

from iodpipe.config.scenario import Protocol
from iodpipe.data import tables
from iodpipe.data.dataset import Dataset
from iodpipe.messages.errors import UserError, abridged, suggestion


def split_step(
    data: Dataset, classes: list[str], step: int, protocol: Protocol, share: tuple[float, float] = (0, 1)
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The step's images, and its visible boxes as labels.

    Under `disjoint`, `share` is the step's part of the shuffled images: (0.5, 0.75) is the third quarter.
    Both tables are sorted, so that neither depends on where hidden boxes stand in the source.
    """
    for name in classes:
        if name not in data.classes:
            raise UserError(f"The data has no class '{name}'. {suggestion(name, data.classes)}")
    images = data.images.sort("image")
    boxes = data.targets.filter(pl.col("class_name").is_in(classes))
    if protocol == "with_new_classes":
        images = images.join(boxes, on="image", how="semi", maintain_order="left")
    elif protocol == "disjoint":
        order = random.Random(0).sample(range(images.height), images.height)
        start, stop = (round(fraction * images.height) for fraction in share)
        images = images[sorted(order[start:stop])]
        boxes = boxes.join(images, on="image", how="semi")
    if boxes.is_empty():
        raise UserError(
            f"Step {step} has no box of {abridged(classes)} to learn from under `images: {protocol}`. "
            "Choose other classes or another protocol."
        )
    labels = boxes.with_columns(quality=1, source=pl.lit("annotation"), step=step, role=pl.lit("target"))
    return images, labels.pipe(tables.shaped, tables.LABELS).sort(*tables.BOXES)
