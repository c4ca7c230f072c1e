"""Layers that depart from autocast's choice of precision."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def keep_in_fp32(layer: nn.Module, when: Callable[[], bool] = lambda: True) -> None:
    stock = layer.forward

    def forward(features: Tensor) -> Tensor:
        if not when():
            return stock(features)
        with torch.autocast(features.device.type, enabled=False):
            return stock(features.float())

    layer.forward = forward


def keep_input_format(norm: nn.GroupNorm) -> None:
    """On CUDA, group norm would turn bf16 with channels last into fp32 with channels first."""
    stock = norm.forward

    def forward(features: Tensor) -> Tensor:
        if not features.is_cuda or features.dtype == torch.float32:
            return stock(features)
        with torch.autocast("cuda", enabled=False):
            affine = (part.to(features.dtype) for part in (norm.weight, norm.bias))
            normed = F.group_norm(
                features.contiguous(), norm.num_groups, next(affine), next(affine), norm.eps
            )
        return normed.contiguous(memory_format=torch.channels_last)

    norm.forward = forward  # type: ignore[assignment]
