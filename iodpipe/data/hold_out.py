"""A validation set for data that has none."""

import random
from collections.abc import Sequence, Set
from dataclasses import replace

import polars as pl

from iodpipe.data.dataset import Dataset
from iodpipe.messages.errors import UserError

_MOST_OVER = 1.5  # A group that would make the validation part this many times too large is passed over.


def hold_out(
    data: Dataset,
    fraction: float,
    classes: Sequence[str] = (),
    reserved: Set[str] = frozenset(),
    groups: list[list[str]] | None = None,
) -> tuple[Dataset, Dataset]:
    """The training and the validation part: the `reserved` images, and more from a fixed shuffle.

    The images of one of the `groups` stay together. Each of `classes` keeps a group to train on and, if it
    has another, gets one for validation. With a `fraction` of 0, no more are held out than the reserved.
    """
    order = sorted(groups or ([image] for image in data.images["image"]), key=min)
    random.Random(0).shuffle(order)
    order.sort(key=reserved.isdisjoint)
    if fraction and len(order) < 2:
        raise UserError(
            "One picture, or copies of it, can't serve both training and validation. Add more, or give `val`."
        )
    wanted, held, count = max(bool(fraction), round(fraction * data.images.height)), set(), 0
    for turn, group in enumerate(order):
        if not reserved.isdisjoint(group) or (count < wanted and count + len(group) <= _MOST_OVER * wanted):
            held.add(turn)
            count += len(group)
    if fraction and 2 * count < wanted:
        held.add(min(set(range(len(order))) - held, key=lambda turn: len(order[turn])))

    turns = {image: turn for turn, group in enumerate(order) for image in group}
    shown = (
        data.targets.filter(pl.col("class_name").is_in(classes))
        .group_by("class_name")
        .agg(pl.col("image").unique())
    )
    by_class = [
        sorted({turns[image] for image in own}) for own in shown.sort("class_name")["image"].to_list()
    ]
    if groups:  # Under format 1, a class that had no other image trained on a reserved one.
        by_class = list(
            filter(None, ([turn for turn in own if reserved.isdisjoint(order[turn])] for own in by_class))
        )
    trained = {max(own, key=lambda turn: (turn not in held, turn)) for own in by_class}
    held -= trained
    for own in by_class:
        if fraction and held.isdisjoint(own):
            held.update(sorted(set(own) - trained, key=lambda turn: (len(order[turn]), turn))[:1])
    if fraction and not held:
        raise UserError("Each picture is the only one of some class, so none can be held out. Give `val`.")
    is_held = pl.col("image").is_in([image for turn in held for image in order[turn]])
    return data.only(~is_held), data.only(is_held)


def without_leaks(val: Dataset, trained: Set[str], seen: Set[str], old: list[str]) -> Dataset:
    """The `trained` images score nothing, and those `seen` by an earlier model don't score its classes."""
    image, name = pl.col("image"), pl.col("class_name")
    val = val.only(~image.is_in(list(trained)))
    return replace(
        val,
        boxes=val.boxes.filter(~(image.is_in(list(seen)) & name.is_in(old))),
        partial=list(dict.fromkeys(val.partial + old * bool(seen))),
        left_out=sorted(trained),
    )
