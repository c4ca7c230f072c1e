"""Sharing each batch among the devices, and among as many passes as their memory needs."""

import math
from typing import NamedTuple

import numpy as np
from mmengine.dist import get_rank, get_world_size

from iodpipe.training.batches import Batch, Batches

_FEWEST_ROWS = 16


class MicroBatch(NamedTuple):
    batch: Batch
    share: float
    """The part of the iteration's images that all the devices together hold in this pass."""
    idle: bool
    """This device has none of them, and `batch` is a stand-in."""


class MicroBatches:
    """Item i is this device's passes in the iteration `start` + i."""

    def __init__(self, batches: Batches, per_pass: int, start: int = 0, *, padded: bool = False) -> None:
        self.batches, self.per_pass, self.start, self.padded = batches, per_pass, start, padded
        self.rank, self.devices = get_rank(), get_world_size()

    def __len__(self) -> int:
        return len(self.batches) - self.start

    def __getitem__(self, index: int) -> list[MicroBatch]:
        members, hflip = self.batches.members(self.start + index)
        count = math.ceil(len(members) / (self.devices * self.per_pass))
        passes = []
        for together in np.array_split(np.arange(len(members)), count):
            own = np.array_split(together, self.devices)[self.rank]
            pixels, sizes, targets, *more = self.batches.load(
                members, hflip, own if own.size else together[:1]
            )
            if self.padded:  # To a power of two, so that few shapes occur.
                rows = max(_FEWEST_ROWS, 2 ** (targets.most() - 1).bit_length())
                targets = targets.pad(len(sizes), rows)
            passes.append(
                MicroBatch([pixels, sizes, targets, *more], len(together) / len(members), not own.size)
            )
        return passes
