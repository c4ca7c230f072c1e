"""Sharing each batch among the devices, and among as many passes as their memory needs."""

import math
from typing import NamedTuple

import numpy as np

from iodpipe import ranks
from iodpipe.training.batches import Batch, Batches

_FEWEST_ROWS = 16


class Pass(NamedTuple):
    batch: Batch
    share: float
    """The part of the iteration's images that all the devices together hold in this pass."""
    idle: bool
    """This device has none of them, and `batch` is a stand-in."""


class Passes:
    """Item i is this device's passes in the iteration `start` + i."""

    def __init__(self, batches: Batches, per_pass: int, start: int = 0, *, evened: bool = False) -> None:
        self.batches, self.per_pass, self.start, self.evened = batches, per_pass, start, evened
        self.rank, self.devices = ranks.own(), ranks.count()

    def __len__(self) -> int:
        return len(self.batches) - self.start

    def __getitem__(self, index: int) -> list[Pass]:
        members, mirror = self.batches.members(self.start + index)
        count = math.ceil(len(members) / (self.devices * self.per_pass))
        passes = []
        for together in np.array_split(np.arange(len(members)), count):
            own = np.array_split(together, self.devices)[self.rank]
            pixels, sizes, targets, *more = self.batches.load(
                members, mirror, own if own.size else together[:1]
            )
            if self.evened:  # To a power of two, so that few shapes occur.
                rows = max(_FEWEST_ROWS, 2 ** (targets.most() - 1).bit_length())
                targets = targets.evened(len(sizes), rows)
            passes.append(Pass([pixels, sizes, targets, *more], len(together) / len(members), not own.size))
        return passes
