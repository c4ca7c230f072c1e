"""Deformable attention in plain torch, on any device."""

from typing import Any

from torch import Tensor

from iodpipe.detectors.deformable_detr.levels import Shapes
from iodpipe.detectors.deformable_detr.sampling import weighted_samples


def attend(
    layer: Any,
    *,
    query: Tensor,
    query_pos: Tensor,
    reference_points: Tensor,
    spatial_shapes: Shapes,
    key_padding_mask: Tensor,
    value: Tensor | None = None,
    **_unused: Any,
) -> Tensor:
    """The forward pass of mmcv's `MultiScaleDeformableAttention`, which on CUDA would call a compiled op.

    `query` is [B, Q, C], `value` [B, N, C], and `reference_points` [B, Q, L, 2 or 4] in fractions of a level.
    """
    slots = (layer.num_heads, layer.num_levels, layer.num_points)
    placed, anchors = query + query_pos, reference_points[:, :, None, :, None]
    if anchors.shape[-1] == 2:
        unit = 1 / spatial_shapes.cells[:, None]
    else:
        unit = anchors[..., 2:] / (2 * layer.num_points)
    # In fp32, since bf16 would put a point only to within a cell or so.
    points = anchors[..., :2] + layer.sampling_offsets(placed).float().unflatten(-1, (*slots, 2)) * unit
    values = layer.value_proj(query if value is None else value) * ~key_padding_mask[..., None]
    logits = layer.attention_weights(placed).float().unflatten(-1, (layer.num_heads, -1))
    weights = logits.softmax(-1).unflatten(-1, slots[1:])
    mixed = weighted_samples(values.unflatten(-1, (layer.num_heads, -1)), spatial_shapes, points, weights)
    return query + layer.dropout(layer.output_proj(mixed))
