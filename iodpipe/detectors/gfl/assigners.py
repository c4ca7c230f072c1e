"""Which points of a feature pyramid learn which box, for a whole batch at once.

Each box has a fixed number of candidate points, K, and a mask says which count. No shape depends on a
tensor's values, so a GPU never waits for the host. B is the batch, N the points and T the boxes.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, inf

from iodpipe.detectors.boxes import centre, from_sides, iou, sides
from iodpipe.detectors.detector import Targets
from iodpipe.detectors.losses import focal_cost
from iodpipe.detectors.pyramids import best_per_level

ANCHOR_STRIDES = 8  # ATSS's square anchor, in strides.
_ATSS_PER_LEVEL = 9
_DYNAMIC_MOST = 13
_PAIRS_AT_ONCE = 2**23  # Bounds the memory of a batch with thousands of pseudo-labels.


class Grid(NamedTuple):
    points: Tensor  # [N, 2]
    strides: Tensor  # [N]
    per_level: list[int]
    valid: Tensor  # [B, N]; false where an image is padded only for the sake of a larger one


class Candidates(NamedTuple):
    points: Tensor  # [T, K], indices into the grid
    costs: Tensor  # [T, K]; infinite for no bid


Assigner = Callable[[Grid, Targets, Tensor, Tensor], Candidates]


def atss(grid: Grid, targets: Targets, _logits: Tensor, _boxes: Tensor) -> Candidates:
    """Of each level's nine nearest anchors, those in the box with an IoU of at least mean + deviation."""
    boxes = targets.boxes[:, None]
    distances = (grid.points - centre(boxes)).norm(dim=-1).where(grid.valid[targets.image], inf)
    chosen = best_per_level(-distances, grid.per_level, _ATSS_PER_LEVEL)

    points, half_sides = grid.points[chosen], grid.strides[chosen, None] * ANCHOR_STRIDES / 2
    overlaps = iou(from_sides(points, half_sides.expand(-1, -1, 4)), boxes)
    overlaps = overlaps.where(distances.gather(1, chosen).isfinite(), torch.nan)
    mean = overlaps.nanmean(1, keepdim=True)
    variance = (overlaps - mean).square().nansum(1, keepdim=True) / (
        overlaps.isfinite().sum(1, keepdim=True) - 1
    )
    good = (overlaps >= mean + variance.sqrt()) & (sides(points, boxes).amin(-1) > 0.01)
    return Candidates(chosen, (-overlaps).where(good, inf))


def dynamic_cost(logits: Tensor, overlaps: Tensor, strides_off_centre: Tensor) -> Tensor:
    """Focal cost (α = 0.25, γ = 2) + 2 (−log IoU) + 0.001 × 10^d, with d in units of four strides."""
    d = (strides_off_centre / 4).clamp(max=30)  # Keeps 10^d finite in fp32.
    return focal_cost(logits) - 2 * overlaps.clamp(min=1e-7).log() + 0.001 * 10**d


def dynamic(grid: Grid, targets: Targets, logits: Tensor, predicted: Tensor) -> Candidates:
    """The k cheapest points in the box, where k is the sum of its 13 best IoUs, and at least 1."""
    boxes = targets.boxes[:, None]
    inside = (sides(grid.points, boxes).amin(-1) > 0) & grid.valid[targets.image]
    overlaps = iou(predicted[targets.image], boxes) * inside
    off_centre = (grid.points - centre(boxes)).norm(dim=-1) / grid.strides
    costs = dynamic_cost(logits[targets.image, :, targets.classes], overlaps, off_centre).where(inside, inf)

    most = min(_DYNAMIC_MOST, len(grid.points))
    k = overlaps.topk(most).values.sum(1, keepdim=True).floor().clamp(min=1)
    cheapest, chosen = costs.topk(most, largest=False)
    return Candidates(chosen, cheapest.where(torch.arange(most, device=k.device) < k, inf))


ASSIGNERS: dict[str, Assigner] = {"atss": atss, "dynamic": dynamic}


@torch.no_grad()
def assign(name: str, grid: Grid, targets: Targets, logits: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Each box's points, [T, K], and which of them it won, [T, K].

    `logits` [B, N, classes] and `boxes` [B, N, 4] are the predictions. A point that two boxes bid for
    goes to the cheaper one, and in a tie to the earlier.
    """
    step = max(1, _PAIRS_AT_ONCE // len(grid.points))
    chunks = zip(*(column.split(step) for column in targets), strict=True)
    candidates = [ASSIGNERS[name](grid, Targets(*chunk), logits, boxes) for chunk in chunks]
    points, costs = (torch.cat(parts) for parts in zip(*candidates, strict=True))

    slots = targets.image[:, None] * len(grid.points) + points

    def is_least(values: Tensor) -> Tensor:
        least = values.new_full((grid.valid.numel(),), inf)
        least.scatter_reduce_(0, slots.flatten(), values.flatten(), "amin")
        return (values == least[slots]) & values.isfinite()

    order = torch.arange(len(points), dtype=costs.dtype, device=costs.device)[:, None]
    return points, is_least(order.where(is_least(costs), inf))
