"""Hungarian matching and DETR's loss, for all layers and images at once.

Boxes here are centre, width and height, in fractions of the image. There are L layers of Q queries.
"""

from itertools import pairwise

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torchvision.ops import box_convert

from iodpipe.detectors.boxes import giou, iou
from iodpipe.detectors.detector import LossTerm, Targets
from iodpipe.detectors.losses import FOCAL_ALPHA, focal_cost, quality_focal_loss

CLASS_WEIGHT, L1_WEIGHT, GIOU_WEIGHT = 2.0, 5.0, 2.0


def corners(boxes: Tensor, sizes: Tensor) -> Tensor:
    """In the pixels of images of (width, height)."""
    return box_convert(boxes, "cxcywh", "xyxy") * torch.cat([sizes, sizes], dim=-1)


def set_loss(
    logits: Tensor, boxes: Tensor, sizes: Tensor, targets: Targets, iou_target: bool
) -> dict[str, LossTerm]:
    """Of [L, B, Q, classes] logits and [L, B, Q, 4] boxes. A matched query learns the score q × IoU."""
    own_sizes = sizes[targets.image]
    truth = box_convert(targets.boxes / own_sizes.tile(2), "xyxy", "cxcywh")
    with torch.no_grad():
        rivals = boxes[:, targets.image]
        costs = (
            CLASS_WEIGHT * focal_cost(logits.mT[:, targets.image, targets.classes])
            + L1_WEIGHT * (rivals - truth[:, None]).abs().sum(-1)
            - GIOU_WEIGHT * giou(corners(rivals, own_sizes[:, None]), targets.boxes[:, None])
        )
    query = match(costs, targets.image, targets.present)

    matched, layer = query >= 0, torch.arange(len(logits), device=query.device)[:, None]
    place = (layer, targets.image, query.clamp(min=0))
    predicted = boxes[place]
    found = corners(predicted, own_sizes)
    quality = matched * targets.quality * (iou(found.detach(), targets.boxes) if iou_target else 1)
    scores = torch.zeros_like(logits).index_put_((*place, targets.classes), quality, accumulate=True)
    # For scores of 0 and 1 this is the focal loss, and a label of no quality is exactly background.
    balance = FOCAL_ALPHA * scores + (1 - FOCAL_ALPHA) * (1 - scores)
    count = matched.sum() / len(logits)
    return {
        "loss_cls": LossTerm(CLASS_WEIGHT * (balance * quality_focal_loss(logits, scores)).sum(), count),
        "loss_bbox": LossTerm(L1_WEIGHT * (matched * (predicted - truth).abs().sum(-1)).sum(), count),
        "loss_iou": LossTerm(GIOU_WEIGHT * (matched * (1 - giou(found, targets.boxes))).sum(), count),
    }


def match(costs: Tensor, image: Tensor, present: Tensor) -> Tensor:
    """Each target's query among the cheapest pairs of its layer and image, or −1: [L, T, Q] → [L, T].

    All the costs cross to the host together, and all the pairs come back together.
    """
    rows = present.nonzero()[:, 0]
    # A diverging run must live until its loss is read.
    on_host = costs[:, rows].nan_to_num(0, 0, 0).cpu().numpy()
    owners, rows = torch.stack([image[rows], rows]).cpu().numpy()
    starts = np.unique(owners, return_index=True)[1]
    chosen = np.full(costs.shape[:2], -1)
    for layer, matrix in enumerate(on_host):
        for start, stop in pairwise([*starts, len(matrix)]):
            targets, queries = linear_sum_assignment(matrix[start:stop])
            chosen[layer, rows[targets + start]] = queries
    return torch.from_numpy(chosen).to(costs.device)
