"""A ResNet's convolution, frozen batch norm, shortcut and ReLU as one kernel, with one write to memory."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def fuse(backbone: Any) -> None:
    """Under bf16 autocast, and with frozen statistics. Otherwise the blocks run as mmdet wrote them."""
    for name in backbone.res_layers:
        for block in getattr(backbone, name):
            block.forward = _fused(block)


def _fused(block: Any) -> Any:
    stock = block.forward
    layers = [
        (getattr(block, f"conv{at}"), getattr(block, f"norm{at}"))
        for at in (1, 2, 3)[: 3 if hasattr(block, "conv3") else 2]
    ]

    def forward(features: Tensor) -> Tensor:
        if features.dtype != torch.bfloat16 or block.norm1.training:
            return stock(features)
        shortcut = features
        if block.downsample is not None:
            *pooling, conv, norm = block.downsample
            shortcut = pooling[0](features) if pooling else features
            shortcut = F.conv2d(shortcut, *folded(conv, norm), conv.stride)
        for conv, norm in layers:
            added = shortcut if conv is layers[-1][0] else None
            features = _ConvReLU.apply(features, *folded(conv, norm), added, conv)
        return features

    return forward


def folded(conv: nn.Conv2d, norm: Any) -> tuple[Tensor, Tensor]:
    """The bf16 weight and bias of the one convolution that equals both layers."""
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    bias = norm.bias.addcmul(norm.running_mean, scale, value=-1)
    return (conv.weight * scale[:, None, None, None]).bfloat16(), bias.bfloat16()


class _ConvReLU(torch.autograd.Function):
    """cuDNN and oneDNN each have this kernel, but torch knows no gradient of either."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, added: Tensor | None, conv: Any
    ) -> Tensor:
        if features.is_cuda:
            geometry = conv.stride, conv.padding, conv.dilation, conv.groups
            if added is None:
                out = torch.cudnn_convolution_relu(features, weight, bias, *geometry)
            else:
                out = torch.cudnn_convolution_add_relu(features, weight, added, 1, bias, *geometry)
        else:
            kernel, rest = (
                torch.ops.mkldnn._convolution_pointwise,
                (weight, bias, conv.padding, conv.stride, conv.dilation, conv.groups),
            )
            if added is None:
                out = kernel(features, *rest, "relu", [], "")
            else:
                out = kernel.binary(features, added, *rest, "add", None, "relu", [], None)
        ctx.conv = conv
        ctx.save_for_backward(features, weight, out)
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (features, weight, out), conv, wanted = ctx.saved_tensors, ctx.conv, ctx.needs_input_grad
        grad = torch.ops.aten.threshold_backward(grads[0], out, 0)
        geometry = conv.stride, conv.padding, conv.dilation, False, (0, 0), conv.groups
        inner = torch.ops.aten.convolution_backward(
            grad, features, weight, [len(weight)], *geometry, wanted[:3]
        )
        return *inner, grad if wanted[3] else None, None
