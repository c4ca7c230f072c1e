"""Sharing each batch among the devices, and among as many passes as their memory needs."""

import math
from typing import NamedTuple

import numpy as np
from torch.utils.data import Dataset

from iodpipe import ranks
from iodpipe.training.batches import Batch, Batches


class Pass(NamedTuple):
    batch: Batch
    share: float
    """The part of the iteration's images that all the devices together hold in this pass."""
    idle: bool
    """This device has none of them, and `batch` is a stand-in."""


class Passes(Dataset[list[Pass]]):
    """Item i is this device's passes in the iteration `start` + i."""

    def __init__(self, batches: Batches, per_pass: int, start: int = 0) -> None:
        self.batches, self.per_pass, self.start = batches, per_pass, start
        self.rank, self.devices = ranks.own(), ranks.count()  # A loader's worker can't ask.

    def __len__(self) -> int:
        return len(self.batches) - self.start

    def __getitem__(self, index: int) -> list[Pass]:
        members, mirror = self.batches.members(self.start + index)
        count = math.ceil(len(members) / (self.devices * self.per_pass))
        passes = []
        for together in np.array_split(np.arange(len(members)), count):
            own = np.array_split(together, self.devices)[self.rank]
            batch = self.batches.load(members, mirror, own if own.size else together[:1])
            passes.append(Pass(batch, len(together) / len(members), not own.size))
        return passes
