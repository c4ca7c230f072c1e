"""Faster R-CNN's matching by overlap and its sampling, for a whole batch at once."""

from typing import NamedTuple

import torch
from torch import Tensor

from iodpipe.detectors.boxes import iou
from iodpipe.detectors.detector import Targets

_PAIRS_AT_ONCE = 2**23


class Padded(NamedTuple):
    """A batch's targets, [B, G, …], where G is the most that one image has, and at least 1."""

    boxes: Tensor
    classes: Tensor
    quality: Tensor
    real: Tensor
    proposal_only: Tensor
    present: Tensor

    @staticmethod
    def of(targets: Targets, images: int) -> "Padded":
        even = targets.pad(images, targets.most())
        return Padded._make(column.unflatten(0, (images, -1)) for column in (*even[:-1], even.present))

    def at(self, index: Tensor) -> "Padded":
        """The targets that [B, K] indices point to."""
        image = torch.arange(len(index), device=index.device)[:, None]
        return Padded(*(column[image, index] for column in self))


def match(
    regions: Tensor, boxes: Tensor, usable: Tensor | None = None, min_pos_iou: float | None = None
) -> tuple[Tensor, Tensor]:
    """Each region's best IoU with the [B, G, 4] boxes, and that box's index: both [B, N].

    `regions` is [B, N, 4] or [1, N, 4]. `min_pos_iou` turns on mmdet's `match_low_quality`: a box whose best
    `usable` region overlaps it by that much takes the region, which then counts as a perfect match.
    """
    best = boxes.new_zeros(len(boxes), regions.shape[1])
    owner = torch.zeros_like(best, dtype=torch.long)
    step = max(1, _PAIRS_AT_ONCE // best.numel())
    for start in range(0, boxes.shape[1], step):
        overlaps = iou(regions[:, None], boxes[:, start : start + step, None])
        if usable is not None:
            overlaps *= usable[:, None]
        if min_pos_iou is not None:
            most = overlaps.amax(2, keepdim=True)
            # Above any IoU, and rising: of two boxes that claim one region the later wins, as in mmdet.
            rank = 2 + start + torch.arange(overlaps.shape[1], device=boxes.device)[:, None]
            overlaps = torch.where((overlaps == most) & (most >= min_pos_iou), rank, overlaps)
        value, index = overlaps.max(1)
        owner = torch.where(value > best, index + start, owner)
        best = best.maximum(value)
    return best.clamp(max=1), owner


def sample(positive: Tensor, negative: Tensor, count: int, positive_share: float) -> tuple[Tensor, Tensor]:
    """Draw `count` of each row's regions: positives up to their share, and negatives for the rest.

    Gives indices, [B, count], and which of them are drawn at all, since a row may have too few.
    """
    keys = torch.rand(positive.shape, device=positive.device)
    drawn = (keys * positive).topk(min(int(count * positive_share), keys.shape[1])).indices
    chosen = torch.zeros_like(positive).scatter_(1, drawn, True) & positive
    priority, index = torch.where(chosen, 2, keys.where(negative, -1)).topk(min(count, keys.shape[1]))
    return index, priority >= 0
