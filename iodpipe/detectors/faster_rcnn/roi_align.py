"""RoIAlign over a feature pyramid: a fixed grid of features for each box."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor


def roi_align(extractor: Any, pyramid: Sequence[Tensor], boxes: Tensor) -> Tensor:
    """What mmdet's `extractor` gives for boxes inside their images: [B, R, 4] → fp32 [B, R, C × 7 × 7]."""
    layer, pyramid = extractor.roi_layers[0], pyramid[: len(extractor.featmap_strides)]
    image = torch.arange(len(boxes), device=boxes.device)[:, None, None].expand(-1, boxes.shape[1], 1)
    rois = torch.cat([image, boxes], dim=-1).flatten(0, 1)
    if boxes.is_cuda or torch.compiler.is_exporting():
        pooled = _on_every_level(extractor, pyramid, rois)
    elif layer.sampling_ratio:
        pooled = _by_rows(extractor, pyramid, rois)
    else:
        pooled = extractor([level.float() for level in pyramid], rois)
    return pooled.flatten(1).unflatten(0, boxes.shape[:2])


def _on_every_level(extractor: Any, pyramid: Sequence[Tensor], rois: Tensor) -> Tensor:
    """On the other levels a box lies outside the image and gives zeros, so no shape depends on the boxes."""
    levels = extractor.map_roi_levels(rois, len(pyramid))
    outside = torch.cat([rois[:, :1], torch.full_like(rois[:, 1:], -1000)], dim=1)
    parts = []
    for at, (layer, cells) in enumerate(zip(extractor.roi_layers, pyramid, strict=True)):
        own, cells = (
            rois.where(levels[:, None] == at, outside),
            cells.to(torch.float32, memory_format=torch.contiguous_format),
        )
        parts.append(
            torchvision.ops.roi_align(
                cells, own, layer.output_size, layer.spatial_scale, layer.sampling_ratio, aligned=True
            )
        )
    return sum(parts[1:], parts[0])


def _by_rows(extractor: Any, pyramid: Sequence[Tensor], rois: Tensor) -> Tensor:
    """A bin is a weighted sum of cells, so one `embedding_bag` over all levels' cells pools every box.

    torchvision's CPU kernel works out those weights anew for each channel, on one thread.
    """
    (bins, _), samples = extractor.roi_layers[0].output_size, extractor.roi_layers[0].sampling_ratio
    cells = torch.cat([level.permute(0, 2, 3, 1).flatten(0, 2) for level in pyramid]).float()
    level = extractor.map_roi_levels(rois, len(pyramid))
    shapes = torch.tensor([maps.shape[2:] for maps in pyramid])
    counts = shapes.prod(1) * len(pyramid[0])
    height, width = shapes[level].unbind(1)
    first = (counts.cumsum(0) - counts)[level] + rois[:, 0].long() * height * width

    x1, y1, x2, y2 = (rois[:, 1:] / torch.tensor(extractor.featmap_strides)[level, None] - 0.5).unbind(1)
    rows, row_weights = _neighbours(y1, y2, height, bins, samples)
    columns, column_weights = _neighbours(x1, x2, width, bins, samples)
    starts = first[:, None, None] + rows * width[:, None, None]
    index = starts[:, :, None, :, None] + columns[:, None, :, None, :]
    weights = row_weights[:, :, None, :, None] * column_weights[:, None, :, None, :]
    bags = (len(rois) * bins**2, -1)
    pooled = F.embedding_bag(index.view(bags), cells, per_sample_weights=weights.view(bags), mode="sum")
    return pooled.unflatten(0, (len(rois), -1)).mT


def _neighbours(start: Tensor, stop: Tensor, size: Tensor, bins: int, samples: int) -> tuple[Tensor, Tensor]:
    """Along one axis, the cells around each bin's samples, and their weights: [R, bins, 2 samples]."""
    last = size[:, None] - 1
    fractions = (torch.arange(bins * samples) + 0.5) / (bins * samples)
    at = start[:, None].lerp(stop[:, None], fractions).clamp(min=0).minimum(last)
    index = torch.stack([at.long(), (at.long() + 1).minimum(last)], dim=-1)
    weights = torch.stack([1 - at.frac(), at.frac()], dim=-1) / samples
    return index.view(len(at), bins, -1), weights.view(len(at), bins, -1)
