"""Sharing each batch among the devices, and among as many passes as their memory needs."""

import math
from typing import NamedTuple

import numpy as np
from mmengine.dist import get_rank, get_world_size

from iodpipe.training.batches import Batch, Batches


class MicroBatch(NamedTuple):
    batch: Batch
    idle: bool
    """This device has no image in this pass, and `batch` is a stand-in."""


class MicroBatches:
    """Item i is this device's passes in the iteration `start` + i."""

    def __init__(self, batches: Batches, per_pass: int, start: int = 0) -> None:
        self.batches, self.per_pass, self.start = batches, per_pass, start
        self.rank, self.devices = get_rank(), get_world_size()

    def __len__(self) -> int:
        return len(self.batches) - self.start

    def halve(self) -> bool:
        """Gives whether it could. Several processes would have to agree, so only a lone one can."""
        if (most := min(self.per_pass, self.batches.recipe.batch_size)) == 1 or self.devices > 1:
            return False
        self.per_pass = most // 2
        return True

    def __getitem__(self, index: int) -> list[MicroBatch]:
        members, views = self.batches.members(self.start + index)
        count = math.ceil(len(members) / (self.devices * self.per_pass))
        passes = []
        for together in np.array_split(np.arange(len(members)), count):
            own = np.array_split(together, self.devices)[self.rank]
            batch = self.batches.load(members, views, own if own.size else together[:1])
            passes.append(MicroBatch(batch, not own.size))
        return passes
