"""A validation set for data that has none."""

import random
from collections.abc import Sequence

import polars as pl

from iodpipe.data.dataset import Dataset
from iodpipe.errors import UserError


def hold_out(data: Dataset, fraction: float, classes: Sequence[str] = ()) -> tuple[Dataset, Dataset]:
    """The training and the validation part, from a fixed shuffle of the images.

    Each of `classes` keeps an image to train on and, if it has another, gets one for validation.
    """
    order = sorted(data.images["image"])
    random.Random(0).shuffle(order)
    if len(order) < 2:
        raise UserError("One image can't serve both training and validation. Add more, or give `val`.")
    turn = {image: position for position, image in enumerate(order)}
    held = set(order[: max(1, round(fraction * len(order)))])

    shown = (
        data.targets.filter(pl.col("class_name").is_in(classes))
        .group_by("class_name")
        .agg(pl.col("image").unique())
    )
    by_class = [
        sorted(images, key=turn.__getitem__) for images in shown.sort("class_name")["image"].to_list()
    ]
    trained = {images[-1] for images in by_class}
    held -= trained
    for images in by_class:
        if held.isdisjoint(images):
            held.update([image for image in images if image not in trained][:1])
    if not held:
        raise UserError("Each image is the only one of some class, so none can be held out. Give `val`.")
    is_held = pl.col("image").is_in(list(held))
    return data.only(~is_held), data.only(is_held)
