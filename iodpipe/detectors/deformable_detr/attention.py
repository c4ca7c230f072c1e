"""Deformable attention in plain torch, on any device. H is the heads, L the levels and P the points."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Shapes = list[tuple[int, int]]
"""Each level's (height, width). Not a tensor, whose every reading would make the host wait for the GPU."""


def attend(
    layer: Any,
    bf16: bool,
    *,
    query: Tensor,
    query_pos: Tensor,
    reference_points: Tensor,
    spatial_shapes: Shapes,
    key_padding_mask: Tensor | None,
    value: Tensor | None = None,
    **_unused: Any,
) -> Tensor:
    """The forward pass of mmcv's `MultiScaleDeformableAttention`, which on CUDA would call a compiled op.

    `query` is [B, Q, C], `value` [B, N, C], and `reference_points` [B, Q, L, 2 or 4] in fractions of a level.
    """
    slots = (layer.num_heads, layer.num_levels, layer.num_points)
    placed, anchors = query + query_pos, reference_points[:, :, None, :, None]
    if anchors.shape[-1] == 2:
        unit = 1 / query.new_tensor(spatial_shapes).flip(1)[:, None]
    else:
        unit = anchors[..., 2:] / (2 * layer.num_points)
    # In fp32, since bf16 would put a point only to within a cell or so.
    points = anchors[..., :2] + layer.sampling_offsets(placed).unflatten(-1, (*slots, 2)) * unit

    with torch.autocast(query.device.type, torch.bfloat16, enabled=bf16):
        values = layer.value_proj(query if value is None else value).float()
        logits = layer.attention_weights(placed).float().unflatten(-1, (layer.num_heads, -1))
        if key_padding_mask is not None:
            values = values * ~key_padding_mask[..., None]
        weights = logits.softmax(-1).unflatten(-1, slots[1:])
        mixed = weighted_samples(values.unflatten(-1, (layer.num_heads, -1)), spatial_shapes, points, weights)
        return query + layer.dropout(layer.output_proj(mixed))


def weighted_samples(values: Tensor, shapes: Shapes, points: Tensor, weights: Tensor) -> Tensor:
    """Σ weight × the value at a point: [B, N, H, D], [B, Q, H, L, P, 2], [B, Q, H, L, P] → [B, Q, H × D].

    Level by level, so that no tensor holds all levels' samples.
    """
    grids, weights = ((2 * points - 1).transpose(1, 2).flatten(0, 1), weights.transpose(1, 2).flatten(0, 1))
    levels = values.permute(0, 2, 3, 1).flatten(0, 1).split([height * width for height, width in shapes], -1)
    mixed = values.new_zeros(())
    for level, (cells, shape) in enumerate(zip(levels, shapes, strict=True)):
        samples = F.grid_sample(
            cells.unflatten(-1, shape).contiguous(), grids[:, :, level].transpose(1, 2), align_corners=False
        )
        mixed = mixed + (samples * weights[:, None, :, level].mT).sum(2)
    return mixed.unflatten(0, (len(values), -1)).flatten(1, 2).mT
