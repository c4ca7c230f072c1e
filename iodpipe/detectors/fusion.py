"""A CPU's shortcuts through the parts of mmdet's ResNet that aren't learning, under bf16."""

import hashlib
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MEMO_BYTES = 2 * 2**30  # 1,600 images of 320 × 256, each plain and mirrored.


class FusedResNet:
    """Stands in for a ResNet's `forward`.

    A convolution, its batch norm, the shortcut and the ReLU become one kernel. In training that holds for
    the frozen first stage alone, whose output is also remembered, since an image has only two views.
    """

    def __init__(self, backbone: Any) -> None:
        self._backbone, self._stock = backbone, backbone.forward
        self._stages = [getattr(backbone, name) for name in backbone.res_layers]
        self._folded: dict[nn.Module, tuple[Tensor, Tensor]] = {}
        self._memo: dict[tuple[bytes, torch.Size], Tensor] = {}
        self._memo_bytes = 0
        backbone.register_load_state_dict_post_hook(lambda *_: self._forget())

    def __call__(self, images: Tensor) -> tuple[Tensor, ...]:
        backbone, learning = self._backbone, torch.is_grad_enabled() or self._backbone.training
        if learning:
            self._folded.clear()
        if not (images.is_cpu and torch.is_autocast_enabled("cpu")) or (
            learning and backbone.frozen_stages < 1
        ):
            return self._stock(images)
        maps = [(self._remembered if learning else self._first_stage)(images.bfloat16())]
        for stage in self._stages[1:]:
            maps.append(stage(maps[-1]) if learning else self._stage(stage, maps[-1]))
        return tuple(maps[index] for index in backbone.out_indices)

    def _forget(self) -> None:
        self._folded, self._memo, self._memo_bytes = {}, {}, 0

    def _remembered(self, images: Tensor) -> Tensor:
        rows = images.permute(0, 2, 3, 1).contiguous()
        keys = [(hashlib.sha256(row.view(torch.int16).numpy()).digest(), row.shape) for row in rows]
        found = {key: self._memo[key] for key in keys if key in self._memo}
        if missing := [index for index, key in enumerate(keys) if key not in found]:
            made = self._first_stage(rows[missing].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
            new = {keys[index]: cells for index, cells in zip(missing, made, strict=True)}
            if self._memo_bytes + made.nbytes <= MEMO_BYTES:
                self._memo, self._memo_bytes = self._memo | new, self._memo_bytes + made.nbytes
            found |= new
        return torch.stack([found[key] for key in keys]).permute(0, 3, 1, 2)

    @torch.no_grad()
    def _first_stage(self, images: Tensor) -> Tensor:
        backbone = self._backbone
        stem = (
            backbone.stem(images)
            if backbone.deep_stem
            else self._layer(backbone.conv1, backbone.norm1, images)
        )
        return self._stage(self._stages[0], backbone.maxpool(stem))

    def _stage(self, stage: Any, features: Tensor) -> Tensor:
        for block in stage:
            shortcut, last = features, 3 if hasattr(block, "conv3") else 2
            if block.downsample is not None:
                *pooling, conv, norm = block.downsample
                shortcut = F.conv2d(
                    pooling[0](features) if pooling else features, *self._fold(conv, norm), conv.stride
                )
            for at in range(1, last + 1):
                conv, norm = getattr(block, f"conv{at}"), getattr(block, f"norm{at}")
                features = self._layer(conv, norm, features, shortcut if at == last else None)
        return features

    def _layer(self, conv: Any, norm: Any, features: Tensor, added: Tensor | None = None) -> Tensor:
        """By the oneDNN kernel that `torch.compile` would choose."""
        kernel = torch.ops.mkldnn._convolution_pointwise
        layer = (*self._fold(conv, norm), conv.padding, conv.stride, conv.dilation, conv.groups)
        if added is None:
            return kernel(features, *layer, "relu", [], "")
        return kernel.binary(features, added, *layer, "add", None, "relu", [], None)

    def _fold(self, conv: Any, norm: Any) -> tuple[Tensor, Tensor]:
        """The weight and bias of the one convolution that equals both layers."""
        if conv not in self._folded:
            scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
            weight, bias = conv.weight * scale[:, None, None, None], norm.bias - norm.running_mean * scale
            self._folded[conv] = weight.bfloat16(), bias.bfloat16()
        return self._folded[conv]
