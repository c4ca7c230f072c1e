"""torch's and torchvision's own kernels, in place of those that mmcv would have to compile."""

from typing import Any

import mmcv.ops
import torch.nn.functional as F
import torchvision.ops
from mmdet.models.losses import focal_loss
from torch import Tensor


def _deform_conv(
    features: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    *_: Any,
) -> Tensor:
    return torchvision.ops.deform_conv2d(features, offset, weight, None, stride, padding, dilation)


def _modulated_deform_conv(
    features: Tensor, offset: Tensor, mask: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any
) -> Tensor:
    stride, padding, dilation = geometry[:3]
    return torchvision.ops.deform_conv2d(features, offset, weight, bias, stride, padding, dilation, mask)


def _focal_loss(logits: Tensor, classes: Tensor, *args: Any, **options: Any) -> Tensor:
    """The class after the last is the background."""
    wanted = F.one_hot(classes, logits.shape[1] + 1)[:, :-1]
    return focal_loss.py_sigmoid_focal_loss(logits, wanted, *args, **options)


def route() -> None:
    """mmdet takes the last two only on CUDA."""
    vars(mmcv.ops.deform_conv)["deform_conv2d"] = _deform_conv
    vars(mmcv.ops.modulated_deform_conv)["modulated_deform_conv2d"] = _modulated_deform_conv
    vars(mmcv.ops.multi_scale_deform_attn)["IS_CUDA_AVAILABLE"] = False
    focal_loss.sigmoid_focal_loss = _focal_loss
