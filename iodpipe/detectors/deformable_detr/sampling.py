"""Weighted sums of bilinear samples, which never hold the samples themselves, as `grid_sample` would.

H is the heads, D their channels, L the levels and P the points.
"""

from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from iodpipe.detectors.deformable_detr.levels import Shapes


def weighted_samples(values: Tensor, shapes: Shapes, points: Tensor, weights: Tensor) -> Tensor:
    """Σ weight × the value at a point: [B, N, H, D], [B, Q, H, L, P, 2], [B, Q, H, L, P] → [B, Q, H × D].

    Each head of each image gets a sheet on which the levels lie under one another, in a border of zeros.
    A point's four neighbours are then at the same four distances from its first, on any level.
    """
    (images, _, heads, channels), width = values.shape, shapes[0][1] + 1
    tops = list(accumulate((height + 1 for height, _ in shapes), initial=1))
    sheets = _sheets(values, shapes, tops, width)

    def per_point(by_level: Tensor) -> Tensor:
        return by_level[:, None].expand(-1, points.shape[-2]).flatten()

    widths, heights = map(per_point, shapes.cells.T)
    x, y = points.permute(5, 0, 2, 1, 3, 4).flatten(-2).contiguous()  # [B, H, Q, L × P]
    x, y = x * widths - 0.5, y * heights - 0.5
    with torch.no_grad():
        left, top = x.floor(), y.floor()
        near = (left >= -1) & (left < widths) & (top >= -1) & (top < heights)
        level_tops = per_point((shapes.cells[:, 1] + 1).cumsum(0) - shapes.cells[:, 1])
        own = (
            torch.arange(images * heads, device=x.device).view(images, heads, 1, 1)
            * sheets[0, 0, ..., 0].numel()
        )
        # The rest weigh nothing. They are spread out, since a GPU gives each cell's points to one thread.
        spare = torch.arange(x[0, 0].numel(), device=x.device).view(x.shape[2:])
        spare %= spare.new_full((), width * (tops[-1] - 1))  # ONNX takes no size as a plain divisor.
        first = own + ((top + level_tops) * width + left + 1).long().where(near, spare)

    weights = weights.transpose(1, 2).flatten(-2) * near
    lower, right = weights * (y - top), x - left
    upper = weights - lower
    shares = [part for row in (upper, lower) for beside in [row * right] for part in (row - beside, beside)]
    add_up = _gathered if torch.compiler.is_exporting() else _Bags.apply
    mixed = add_up(sheets.flatten(0, 3), first.flatten(0, 2), (0, 1, width, width + 1), *shares)
    return mixed.view(images, heads, -1, channels).transpose(1, 2).flatten(2)


def _sheets(values: Tensor, shapes: Shapes, tops: list[int], width: int) -> Tensor:
    """fp32 [B, H, rows, width, D]. The first column is also the border on the right of the row above."""
    levels = values.transpose(1, 2).split([rows * columns for rows, columns in shapes], dim=2)
    last = len(shapes) - 1
    bordered = [
        F.pad(level.unflatten(2, shape), (0, 0, 1, width - 1 - shape[1], 1, 2 * (at == last)))
        for at, (level, shape) in enumerate(zip(levels, shapes, strict=True))
    ]
    return torch.cat(bordered, dim=2).float()


def _gathered(cells: Tensor, first: Tensor, steps: tuple[int, ...], *shares: Tensor) -> Tensor:
    """out[i] = Σ over c and j of shares[c][i, j] × cells[first[i, j] + steps[c]].

    For ONNX, which would make a loop over the bags of `embedding_bag`.
    """
    parts = [
        own.flatten(0, 2)[:, None] @ F.embedding(first + step, cells)
        for step, own in zip(steps, shares, strict=True)
    ]
    return sum(parts[1:], parts[0])[:, 0]


class _Bags(torch.autograd.Function):
    """`_gathered`, without holding the gathered cells.

    `embedding_bag`'s own gradient is several times slower than this, which sorts once for all the steps.
    """

    @staticmethod
    def forward(ctx: Any, cells: Tensor, first: Tensor, steps: tuple[int, ...], *shares: Tensor) -> Tensor:
        ctx.steps = steps
        ctx.save_for_backward(cells, first, *shares)
        starts = torch.arange(0, first.numel(), first.shape[1], device=first.device)
        parts = [_summed(cells[step:], first, starts, own) for step, own in zip(steps, shares, strict=True)]
        return sum(parts[1:], parts[0])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (cells, first, *shares), grad = ctx.saved_tensors, grads[0].contiguous()
        bags = torch.arange(first.numel(), device=first.device) // first.shape[1]
        starts = torch.arange(0, first.numel(), first.shape[1], device=first.device)
        ordered, order = first.flatten().int().sort(stable=True)
        count = len(cells) - max(ctx.steps)
        runs = torch.searchsorted(ordered, torch.arange(count, dtype=ordered.dtype, device=first.device))
        readers, to_cells, to_shares = bags.index_select(0, order), torch.zeros_like(cells), []
        for step, own in zip(ctx.steps, shares, strict=True):
            to_cells[step : step + count] += _summed(
                grad, readers, runs, own.flatten().index_select(0, order)
            )
            dots = torch.ops.aten._embedding_bag_per_sample_weights_backward(
                grad, cells[step:], first.flatten(), starts, bags, 0
            )
            to_shares.append(dots.view_as(own))
        return to_cells, None, None, *to_shares


def _summed(rows: Tensor, index: Tensor, starts: Tensor, weights: Tensor) -> Tensor:
    return F.embedding_bag(
        index.flatten(), rows.detach(), starts, mode="sum", per_sample_weights=weights.detach().flatten()
    )
