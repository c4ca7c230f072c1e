"""Where the points of a batch's feature maps lie. Unlike mmdet's way, it never asks the device for a size."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from iodpipe.detectors.pyramids import by_point, inside


class Shapes(list[tuple[int, int]]):
    """Each level's (height, width). Not a tensor, whose reading would make the host wait for the GPU."""

    def __init__(self, shapes: Sequence[Any], like: Tensor) -> None:
        super().__init__(shapes)
        sides = [like.new_full((), side, dtype=torch.float32) for shape in shapes for side in shape[::-1]]
        self.cells = torch.stack(sides).view(-1, 2)
        """The same as [L, 2] widths and heights, on the device."""


class Levels(NamedTuple):
    shapes: Shapes
    masks: list[Tensor]  # Each [B, H, W]; true on padding
    padding: Tensor  # [B, N], all of those
    filled: Tensor  # [B, L, 2], the shares of each level's width and height that are the image's

    @staticmethod
    def of(pyramid: Sequence[Tensor], pixels: Tensor, sizes: Tensor) -> "Levels":
        shapes = Shapes([level.shape[2:] for level in pyramid], sizes)
        own = inside(pixels, sizes)[None].byte()
        masks = [F.interpolate(own, shape)[0] == 0 for shape in shapes]
        counts = [torch.stack([(~mask[:, 0]).sum(1), (~mask[:, :, 0]).sum(1)], dim=-1) for mask in masks]
        padding = torch.cat([mask.flatten(1) for mask in masks], dim=1)
        return Levels(shapes, masks, padding, torch.stack(counts, dim=1) / shapes.cells)

    def embedding(self, model: Any) -> Tensor:
        """Of each point's position and level: [B, N, C]."""
        pairs = zip(self.masks, model.level_embed, strict=True)
        return by_point([model.positional_encoding(mask) + level[:, None, None] for mask, level in pairs])
