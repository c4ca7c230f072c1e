"""Layers that need more than autocast to run well in bf16."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def keep_in_fp32(layer: nn.Module, when: Callable[[], bool] = lambda: True) -> None:
    plain = layer.forward

    def forward(features: Tensor) -> Tensor:
        if not when():
            return plain(features)
        with torch.autocast(features.device.type, enabled=False):
            return plain(features.float())

    layer.forward = forward


def take_quickest_kernel(norm: nn.GroupNorm) -> None:
    """For bf16 with channels last, a CPU's gradient is slow, and CUDA would give fp32 with channels first."""
    plain = norm.forward

    def forward(features: Tensor) -> Tensor:
        if features.dtype == torch.float32 or (features.is_cpu and not features.requires_grad):
            return plain(features)
        if features.is_cpu:
            return plain(features.float()).to(features.dtype)
        with torch.autocast("cuda", enabled=False):
            affine = (part.to(features.dtype) for part in (norm.weight, norm.bias))
            normed = F.group_norm(
                features.contiguous(), norm.num_groups, next(affine), next(affine), norm.eps
            )
        return normed.contiguous(memory_format=torch.channels_last)

    norm.forward = forward  # type: ignore[assignment]


def widen_single_columns(conv: nn.Conv2d) -> None:
    """oneDNN's bf16 gradient of a strided convolution is garbage on a map that is one cell wide.

    A second column of zeros stands where the padding did, and changes no output.
    """

    def widened(_: nn.Module, inputs: tuple[Tensor]) -> Tensor | None:
        return F.pad(inputs[0], (0, 1)) if conv.training and inputs[0].shape[3] == 1 else None

    conv.register_forward_pre_hook(widened)
