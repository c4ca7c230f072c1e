"""A validation set for data that has none."""

import os
import random
from collections.abc import Sequence, Set

import polars as pl

from iodpipe.data.dataset import Dataset
from iodpipe.messages.errors import UserError
from iodpipe.storage.digests import file_hash


def same_images(data: Dataset, others: list[Dataset]) -> set[str]:
    """The images of `data` that the others have too, under any name. Files that are gone match nothing."""
    known = {file_hash(path) for other in others for path in other.images["image"] if os.path.exists(path)}
    return {path for path in data.images["image"] if known and file_hash(path) in known}


def hold_out(
    data: Dataset, fraction: float, classes: Sequence[str] = (), reserved: Set[str] = frozenset()
) -> tuple[Dataset, Dataset]:
    """The training and the validation part: the `reserved` images, and more from a fixed shuffle.

    Each of `classes` keeps an image to train on and, if it has another, gets one for validation.
    With a `fraction` of 0, no more are held out than the reserved.
    """
    order = sorted(data.images["image"])
    random.Random(0).shuffle(order)
    order.sort(key=lambda image: image not in reserved)
    if fraction and len(order) < 2:
        raise UserError("One image can't serve both training and validation. Add more, or give `val`.")
    turn = {image: position for position, image in enumerate(order)}
    held = set(order[: max(len(reserved), bool(fraction), round(fraction * len(order)))])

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
        if fraction and held.isdisjoint(images):
            held.update([image for image in images if image not in trained][:1])
    if fraction and not held:
        raise UserError("Each image is the only one of some class, so none can be held out. Give `val`.")
    is_held = pl.col("image").is_in(list(held))
    return data.only(~is_held), data.only(is_held)
