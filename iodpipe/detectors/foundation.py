"""A frozen backbone from timm with a small learned stem, and the neck that makes a pyramid of both.

Exports carry a copy, so this imports nothing of ours.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import Tensor, nn

CELL = 16  # The frozen features' stride, in the detector's pixels.
STEM_CHANNELS, HIDDEN_CHANNELS = 48, 256
FEATURE_DROPOUT = 0.1  # Of whole channels. Cached features get no other noise.
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Layout(NamedTuple):
    layers: list[int]
    """The three that are read."""
    channels: list[int]
    patch: int
    """The side of a plain transformer's patches, and otherwise `CELL`."""
    options: dict[str, Any]
    """For `timm.create_model`, so that it takes any image size."""


@lru_cache(None)
def layout(name: str) -> Layout:
    """A plain transformer is read at 1/2, 3/4 and all of its depth, and any other at its last stages."""
    import timm

    with torch.device("meta"):
        model: Any = timm.create_model(name, num_classes=0)
    layers = [(layer["num_chs"], layer["reduction"]) for layer in model.feature_info]
    plain, depth = layers[0][1] == layers[-1][1], len(layers)
    read = [depth // 2 - 1, 3 * depth // 4 - 1, depth - 1] if plain else [depth - 3, depth - 2, depth - 1]
    options = (
        {"dynamic_img_size" if plain else "strict_img_size": plain}
        if hasattr(model, "dynamic_img_size")
        else {}
    )
    return Layout(read, [layers[index][0] for index in read], layers[0][1] if plain else CELL, options)


@MODELS.register_module(force=True)
class FoundationBackbone(nn.Module):
    """Gives four maps: the stem's at a stride of 4, and three of the frozen model's at `CELL`."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, out_indices: Sequence[int] = (0, 1, 2, 3)) -> None:
        import timm

        super().__init__()
        self.layout, self.out_indices, self.frozen_stages = layout(name), out_indices, 0
        self.res_layers = [
            "stem",
            "timm",
            "timm",
            "timm",
        ]  # Which module gives each map, as in mmdet's ResNet.
        self.timm: Any = timm.create_model(name, num_classes=0, **self.layout.options).requires_grad_(False)
        self.stem = nn.Sequential(*_convolution(3, 24, 2), *_convolution(24, STEM_CHANNELS, 2))
        mean, std = torch.tensor(_IMAGENET)[..., None, None]
        own_mean, own_std = (
            torch.tensor(self.timm.pretrained_cfg[key])[:, None, None] for key in ("mean", "std")
        )
        # The model's own normalisation, of images that have ImageNet's already.
        self.register_buffer("mean", (own_mean - mean) / std, persistent=False)
        self.register_buffer("std", own_std / std, persistent=False)

    def train(self, mode: bool = True) -> Any:
        super().train(mode)
        self.timm.eval()
        self.stem.requires_grad_(not self.frozen_stages)
        return self

    def forward(self, images: Tensor, frozen: Tensor | None = None) -> tuple[Tensor, ...]:
        """`frozen` are the images' `frozen_features`, if they are at hand."""
        maps = [self.stem(images)]
        if max(self.out_indices):
            maps += (self.frozen_features(images) if frozen is None else frozen).split(
                self.layout.channels, 1
            )
        return tuple(maps[index] for index in self.out_indices)

    @torch.no_grad()
    def frozen_features(self, images: Tensor) -> Tensor:
        """[B, 3, H, W] → the three layers, each with a variance of 1, as [B, C, H / CELL, W / CELL]."""
        grid = [side // CELL for side in images.shape[2:]]
        images = _resized((images - self.mean) / self.std, [side * self.layout.patch for side in grid])
        maps = self.timm.forward_intermediates(images, self.layout.layers, norm=True, intermediates_only=True)
        cells = (_resized(one.float(), grid).permute(0, 2, 3, 1) for one in maps)
        normed = torch.cat([F.layer_norm(one, one.shape[3:]) for one in cells], dim=3)
        return normed.half().float().permute(0, 3, 1, 2)  # As the cache holds them.


@MODELS.register_module(force=True)
class FoundationNeck(nn.Module):
    """`num_outs` levels from a stride of 4 or 8. The stem has the detail that patches of 16 pixels lose."""

    def __init__(
        self, in_channels: Sequence[int], out_channels: int, finest_stride: int, num_outs: int
    ) -> None:
        super().__init__()
        stem, *frozen = in_channels
        self.mix = nn.Sequential(
            nn.Dropout2d(FEATURE_DROPOUT), nn.Conv2d(sum(frozen), HIDDEN_CHANNELS, 1), nn.GELU()
        )
        self.cells = nn.Conv2d(HIDDEN_CHANNELS, out_channels, 1)
        self.quarters = nn.Sequential(nn.Conv2d(HIDDEN_CHANNELS, 4 * out_channels, 1), nn.PixelShuffle(2))
        self.detail = nn.Sequential(*_convolution(stem, 64, 2), nn.Conv2d(64, out_channels, 3, padding=1))
        self.finest = nn.Conv2d(stem, out_channels, 3, padding=1) if finest_stride == 4 else None
        self.coarser = nn.ModuleList(
            nn.Conv2d(out_channels, out_channels, 3, 2, 1) for _ in range(num_outs - 2 - (finest_stride == 4))
        )

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
        stem, *frozen = maps
        hidden = self.mix(torch.cat(frozen, dim=1))
        levels = [self.quarters(hidden) + self.detail(stem), self.cells(hidden)]
        for layer in self.coarser:
            levels.append(layer(levels[-1]))
        if self.finest:
            levels.insert(0, self.finest(stem) + F.interpolate(levels[0], scale_factor=2))
        return tuple(levels)


def _convolution(inputs: int, outputs: int, stride: int) -> tuple[nn.Module, nn.Module]:
    layer = nn.Conv2d(inputs, outputs, 3, stride, 1)
    nn.init.kaiming_normal_(layer.weight)
    return layer, nn.ReLU(inplace=True)


def _resized(maps: Tensor, size: list[int]) -> Tensor:
    return maps if maps.shape[2] == size[0] else F.interpolate(maps, size, mode="bilinear")
