"""A weighted sample of what GFL's class layer was shown, and what it was asked to say."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from iodpipe.replay import tensor_files
from iodpipe.replay.prototypes import BACKGROUND

PER_CLASS = 1000
OF_BACKGROUND = 12_000
EVERY_CLASS = 2**31


class Points(NamedTuple):
    features: Tensor  # [P, channels × 9], the layer's 3 × 3 window, in half precision
    classes: Tensor  # [P], indices in learning order, or BACKGROUND
    scores: Tensor  # [P], the target for that class; for the others it is 0
    known: Tensor  # [P], for how many classes that holds: a later one may have been there, unlabelled
    weights: Tensor  # [P]

    @staticmethod
    def joined(parts: list["Points"]) -> "Points":
        return Points(*map(torch.cat, zip(*parts, strict=True)))

    def thinned(self) -> "Points":
        """A seeded sample of each class and of the background, which keeps their total weights."""
        rng, weights = np.random.default_rng(0), torch.zeros_like(self.weights)
        for index in self.classes.unique():
            own = (self.classes == index).nonzero()[:, 0]
            kept = own[rng.permutation(len(own))[: OF_BACKGROUND if index == BACKGROUND else PER_CLASS]]
            weights[kept] = self.weights[kept] * self.weights[own].sum() / self.weights[kept].sum()
        return Points(*(column[weights > 0] for column in self._replace(weights=weights)))

    def write(self, file: Path) -> None:
        tensor_files.write(file, self._asdict())

    @staticmethod
    def read(file: Path) -> "Points":
        return Points(*tensor_files.read(file, Points._fields, "points")[0])
