"""Values at the points of a feature pyramid, with all levels in one dimension, finest first."""

import torch
from torch import Tensor

from iodpipe.data.canvas import STRIDE


def by_point(maps: list[Tensor]) -> Tensor:
    """Each level's [B, C, H, W], as one fp32 [B, N, C] over all levels' points."""
    return torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in maps], dim=1).float()


def best_of(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The values and indices of each row's `count` highest scores, or of all if it has fewer."""
    return scores.topk(torch.sym_min(count, scores.shape[1]))


def best_per_level(scores: Tensor, per_level: list[int], count: int) -> Tensor:
    """Indices into [B, N] of each level's `count` highest scores, level by level."""
    best, start = [], 0
    for level in scores.split(per_level, dim=1):
        best.append(best_of(level, count)[1] + start)
        start += level.shape[1]
    return torch.cat(best, dim=1)


def rows_at(values: Tensor, index: Tensor) -> Tensor:
    """[B, N, C] at [B, K] → [B, K, C]. A trace of `take_along_dim` would wrap the indices at its own N."""
    return values.gather(1, index[..., None].expand(-1, -1, values.shape[2]))


def inside(pixels: Tensor, sizes: Tensor) -> Tensor:
    """[B, H, W]: false where a batch's images are padded."""
    rows, columns = (torch.arange(side, device=pixels.device) for side in pixels.shape[1:3])
    return (rows[:, None] < sizes[:, 1, None, None]) & (columns < sizes[:, 0, None, None])


def own_area(points: Tensor, sizes: Tensor) -> Tensor:
    """[B, N]: false at the [N, 2] points where an image is padded only for the sake of a larger one."""
    return (points < ((sizes / STRIDE).ceil() * STRIDE)[:, None]).all(-1)
