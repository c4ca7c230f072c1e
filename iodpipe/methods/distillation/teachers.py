"""The previous and the intermediate model, and what they say of an image's regions."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from iodpipe.detectors.faster_rcnn.model import FasterRCNN, load_two_stage

BEST_REGIONS = 128


class Regions(NamedTuple):
    """The old model's best proposals, and each teacher's log-probabilities for them on its own features."""

    boxes: Tensor  # [B, R, 4]
    present: Tensor  # [B, R]
    old: Tensor  # [B, R, old classes + 1]
    intermediate: Tensor  # [B, R, new classes + 1]


class Teachers:
    """Not a module, so that no optimiser, `train()` or checkpoint of the student's reaches them."""

    def __init__(self, old: FasterRCNN, intermediate: FasterRCNN) -> None:
        self.old, self.intermediate = (model.eval().requires_grad_(False) for model in (old, intermediate))

    @staticmethod
    def load(old: Path, intermediate: Path, device: torch.device) -> "Teachers":
        return Teachers(*(load_two_stage(folder)[1].place(device) for folder in (old, intermediate)))

    @torch.no_grad()
    def regions(self, pixels: Tensor, sizes: Tensor) -> Regions:
        old, intermediate = self.old, self.intermediate
        pyramid = old.pyramid(pixels, sizes)
        boxes, present = old.propose(pyramid, sizes, BEST_REGIONS)
        own = intermediate.pool(intermediate.pyramid(pixels, sizes), boxes)
        return Regions(boxes, present, old.classify(old.pool(pyramid, boxes)), intermediate.classify(own))
