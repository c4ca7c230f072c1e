"""A CPU's shortcuts through the parts of mmdet's ResNet that aren't learning."""

import hashlib
from typing import Any, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from iodpipe.config.recipes import Backbone

RESNETS = get_args(Backbone.model_fields["type"].annotation)
MEMO_BYTES = 2 * 2**30  # In bf16, 1,600 images of 320 × 256, each plain and mirrored.


class FusedResNet:
    """Stands in for a ResNet's `forward`.

    A convolution, its batch norm, the shortcut and the ReLU become one kernel. In training that holds for
    the frozen stages alone, whose output is also remembered, unless the views are `random`.
    """

    def __init__(self, backbone: Any, random: bool = False) -> None:
        self._backbone, self._plain, self._random = backbone, backbone.forward, random
        self._folded: dict[tuple[nn.Module, torch.dtype], tuple[Tensor, Tensor]] = {}
        self._memo: dict[tuple[bytes, torch.Size], dict[int, Tensor]] = {}
        self._memo_bytes = 0
        backbone.register_load_state_dict_post_hook(lambda *_: self._forget())

    def __call__(self, images: Tensor) -> tuple[Tensor, ...]:
        backbone, learning = self._backbone, torch.is_grad_enabled() or self._backbone.training
        if learning:
            self._folded.clear()
        if not _can_fuse(images) or (learning and backbone.frozen_stages < 1):
            return self._plain(images)
        if torch.is_autocast_enabled("cpu"):
            images = images.to(torch.get_autocast_dtype("cpu"))
        if learning and not self._random:
            maps = self._remembered(images)
        else:
            maps = self._fused(images, backbone.frozen_stages if learning else None)
        for index in range(max(maps) + 1, len(self._stages)):
            maps[index] = self._stages[index](maps[index - 1])
        return tuple(maps[index] for index in backbone.out_indices)

    @property
    def _stages(self) -> list[nn.Module]:
        return [getattr(self._backbone, name) for name in self._backbone.res_layers]

    def _forget(self) -> None:
        self._folded, self._memo, self._memo_bytes = {}, {}, 0

    def _remembered(self, images: Tensor) -> dict[int, Tensor]:
        rows = images.permute(0, 2, 3, 1).contiguous()
        keys = [(hashlib.sha256(row.view(torch.uint8).numpy()).digest(), row.shape) for row in rows]
        found = {key: self._memo[key] for key in keys if key in self._memo}
        if missing := [index for index, key in enumerate(keys) if key not in found]:
            made = self._fused(rows[missing].permute(0, 3, 1, 2), self._backbone.frozen_stages)
            new = {
                keys[index]: {stage: maps[slot].permute(1, 2, 0) for stage, maps in made.items()}
                for slot, index in enumerate(missing)
            }
            if self._memo_bytes + (size := sum(maps.nbytes for maps in made.values())) <= MEMO_BYTES:
                self._memo, self._memo_bytes = self._memo | new, self._memo_bytes + size
            found |= new
        return {
            stage: torch.stack([found[key][stage] for key in keys]).permute(0, 3, 1, 2)
            for stage in found[keys[0]]
        }

    @torch.no_grad()
    def _fused(self, images: Tensor, count: int | None = None) -> dict[int, Tensor]:
        """Run the first `count` stages. Gives the last one's map, and those that the neck takes, by stage."""
        backbone, stages, maps = self._backbone, self._stages[:count], {}
        stem = (
            backbone.stem(images)
            if backbone.deep_stem
            else self._layer(backbone.conv1, backbone.norm1, images)
        )
        features = backbone.maxpool(stem)
        for index, stage in enumerate(stages):
            features = self._stage(stage, features)
            if index in backbone.out_indices or index == len(stages) - 1:
                maps[index] = features
        return maps

    def _stage(self, stage: Any, features: Tensor) -> Tensor:
        for block in stage:
            shortcut, last = features, 3 if hasattr(block, "conv3") else 2
            if block.downsample is not None:
                *pooling, conv, norm = block.downsample
                pooled = pooling[0](features) if pooling else features
                shortcut = F.conv2d(pooled, *self._fold(conv, norm, features.dtype), conv.stride)
            for at in range(1, last + 1):
                conv, norm = getattr(block, f"conv{at}"), getattr(block, f"norm{at}")
                features = self._layer(conv, norm, features, shortcut if at == last else None)
        return features

    def _layer(self, conv: Any, norm: Any, features: Tensor, added: Tensor | None = None) -> Tensor:
        """By the oneDNN kernel that `torch.compile` would choose."""
        kernel = torch.ops.mkldnn._convolution_pointwise
        layer = (
            *self._fold(conv, norm, features.dtype),
            conv.padding,
            conv.stride,
            conv.dilation,
            conv.groups,
        )
        if added is None:
            return kernel(features, *layer, "relu", [], "")
        return kernel.binary(features, added, *layer, "add", None, "relu", [], None)

    def _fold(self, conv: Any, norm: Any, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The weight and bias of the one convolution that equals both layers."""
        if (conv, dtype) not in self._folded:
            scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
            weight, bias = conv.weight * scale[:, None, None, None], norm.bias - norm.running_mean * scale
            self._folded[conv, dtype] = weight.to(dtype), bias.to(dtype)
        return self._folded[conv, dtype]


def _can_fuse(images: Tensor) -> bool:
    """ONNX has no word for oneDNN's kernels."""
    usual = images.is_cpu and images.dtype == torch.float32
    return usual and torch.backends.mkldnn.is_available() and not torch.compiler.is_exporting()
