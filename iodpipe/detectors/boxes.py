"""Box arithmetic on tensors whose leading dimensions broadcast: boxes are [..., 4] and points [..., 2]."""

import torch
from torch import Tensor

_LEAST_AREA = 1e-6


def centre(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def extent(boxes: Tensor) -> Tensor:
    """Width and height."""
    return boxes[..., 2:] - boxes[..., :2]


def sides(points: Tensor, boxes: Tensor) -> Tensor:
    """The distances from a point to a box's left, top, right and bottom: all positive inside it."""
    return torch.cat([points - boxes[..., :2], boxes[..., 2:] - points], dim=-1)


def from_sides(points: Tensor, distances: Tensor) -> Tensor:
    return torch.cat([points - distances[..., :2], points + distances[..., 2:]], dim=-1)


def clip(boxes: Tensor, sizes: Tensor) -> Tensor:
    """To an image of (width, height)."""
    return boxes.clamp(min=0).minimum(torch.cat([sizes, sizes], dim=-1))


def iou(a: Tensor, b: Tensor) -> Tensor:
    overlap, union = _overlap_and_union(a, b)
    return overlap / union


def giou(a: Tensor, b: Tensor) -> Tensor:
    """IoU, less the share of the smallest box around both that neither covers."""
    overlap, union = _overlap_and_union(a, b)
    hull = _area(torch.minimum(a[..., :2], b[..., :2]), torch.maximum(a[..., 2:], b[..., 2:]))
    hull = hull.clamp(min=_LEAST_AREA)
    return overlap / union - (hull - union) / hull


def _area(top_left: Tensor, bottom_right: Tensor) -> Tensor:
    width, height = (bottom_right - top_left).clamp(min=0).unbind(-1)
    return width * height


def _overlap_and_union(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    overlap = _area(torch.maximum(a[..., :2], b[..., :2]), torch.minimum(a[..., 2:], b[..., 2:]))
    union = _area(a[..., :2], a[..., 2:]) + _area(b[..., :2], b[..., 2:]) - overlap
    return overlap, union.clamp(min=_LEAST_AREA)
