"""The region proposal network's loss and proposals."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import batched_nms, nms

from iodpipe.detectors.boxes import centre, clip, extent
from iodpipe.detectors.detector import LossTerm
from iodpipe.detectors.faster_rcnn.matching import Padded, match, sample
from iodpipe.detectors.pyramids import best_per_level, by_point, own_area, rows_at

POSITIVE_IOU, NEGATIVE_IOU = 0.7, 0.3
SAMPLED_ANCHORS = 256
NMS_IOU = 0.7
MOST_GROWTH = math.log(1000 / 16)  # mmdet's.


class Proposals(NamedTuple):
    """Best first, and padded with empty boxes."""

    boxes: Tensor  # [B, P, 4]
    present: Tensor  # [B, P]


class Anchors:
    """What mmdet's `RPNHead` says of each of a batch's A anchors."""

    def __init__(self, head: Any, score_maps: list[Tensor], delta_maps: list[Tensor], sizes: Tensor) -> None:
        grid = head.prior_generator
        grid.base_anchors = [
            anchors.to(sizes.device) for anchors in grid.base_anchors
        ]  # Once, not each time.
        levels = grid.grid_priors([maps.shape[2:] for maps in score_maps], device=sizes.device)
        self.boxes = torch.cat(levels)  # [A, 4]
        self.per_level = [level.shape[0] for level in levels]
        self.logits = by_point(score_maps).flatten(1)  # [B, A]
        self.deltas = by_point(delta_maps).view(len(sizes), -1, 4)
        self.coder, self.sizes = head.bbox_coder, sizes

    def loss(self, truth: Padded) -> dict[str, LossTerm]:
        """Every label teaches the RPN alike, whatever its quality or role."""
        usable = own_area(centre(self.boxes).round(), self.sizes)
        overlap, owner = match(self.boxes[None], truth.boxes, usable, min_pos_iou=NEGATIVE_IOU)
        index, drawn = sample(
            overlap >= POSITIVE_IOU, usable & (overlap < NEGATIVE_IOU), SAMPLED_ANCHORS, 0.5
        )
        positive = drawn & (overlap.gather(1, index) >= POSITIVE_IOU)
        count = torch.stack([positive, drawn & ~positive]).sum(-1).clamp(min=1).sum()

        entropy = F.binary_cross_entropy_with_logits(
            self.logits.gather(1, index), positive.float(), reduction="none"
        )
        deltas = self.deltas.take_along_dim(index[..., None], dim=1)
        boxes = truth.at(owner.gather(1, index)).boxes
        return {
            "loss_rpn_cls": LossTerm((entropy * drawn).sum(), count),
            "loss_rpn_bbox": LossTerm(
                box_error(self.coder, self.boxes[index], deltas, boxes, positive), count
            ),
        }

    @torch.no_grad()
    def propose(self, per_level: int, count: int) -> Proposals:
        best = best_per_level(self.logits, self.per_level, per_level)
        boxes = decode(self.coder, self.boxes[best], rows_at(self.deltas, best), self.sizes)
        boxes = boxes.nan_to_num()  # A diverging run must live until its loss is read.
        filled = (boxes[..., 2:] > boxes[..., :2]).all(-1)
        logits = self.logits.gather(1, best).where(filled, -torch.inf)
        levels = torch.cat(
            [best.new_full((torch.sym_min(per_level, size),), at) for at, size in enumerate(self.per_level)]
        )
        return _suppressed(boxes, logits, levels, filled, count)


def _suppressed(boxes: Tensor, logits: Tensor, levels: Tensor, filled: Tensor, count: int) -> Proposals:
    """NMS within each level of each image."""
    kept = [_nms_by_level(*own, levels) for own in zip(boxes, logits, strict=True)]
    first = torch.arange(count, device=boxes.device)
    index = torch.stack([F.pad(own, (0, count), value=-1).index_select(0, first) for own in kept])
    real = index >= 0
    index = index.clamp(min=0)
    return Proposals(rows_at(boxes, index) * real[..., None], filled.gather(1, index) & real)


def _nms_by_level(boxes: Tensor, logits: Tensor, levels: Tensor) -> Tensor:
    if torch.compiler.is_exporting():  # torchvision picks its quickest way by the number of boxes.
        return nms(boxes + (levels * (boxes.max() + 1))[:, None], logits, NMS_IOU)
    return batched_nms(boxes, logits, levels, NMS_IOU)


def box_error(coder: Any, regions: Tensor, deltas: Tensor, boxes: Tensor, positive: Tensor) -> Tensor:
    """The summed L1 distance of the positive regions' deltas from those that lead to their boxes."""
    shift, growth = (
        (centre(boxes) - centre(regions)) / extent(regions),
        (extent(boxes) / extent(regions)).log(),
    )
    wanted = torch.cat([shift / coder.stds[0], growth / coder.stds[2]], dim=-1)
    wanted = wanted.where(positive[..., None], 0)  # Padding gives NaN.
    return ((deltas - wanted).abs() * positive[..., None]).sum()


def decode(coder: Any, regions: Tensor, deltas: Tensor, sizes: Tensor) -> Tensor:
    """[B, K, 4] regions, moved by their deltas and clipped to their images.

    As mmdet's `coder` does, which would copy its constants to the device in every call.
    """
    middle = centre(regions) + extent(regions) * (deltas[..., :2] * coder.stds[0])
    half = extent(regions) * (deltas[..., 2:] * coder.stds[2]).clamp(-MOST_GROWTH, MOST_GROWTH).exp() / 2
    return clip(torch.cat([middle - half, middle + half], dim=-1), sizes[:, None])
