"""Resizing one image inside a model, for parts that don't see it at the same size."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from iodpipe.config.recipes import Recipe
from iodpipe.data import canvas
from iodpipe.data.canvas import Size


def fitted(image: Tensor, recipe: Recipe) -> Tensor:
    """[H, W, 3] at the recipe's size. An export has torch's kernel, which may differ by one grey level."""
    height, width = image.shape[:2]
    if not torch.compiler.is_exporting():
        size = canvas.fitted((width, height), recipe)
        return torch.from_numpy(canvas.resized(image.cpu().numpy(), size)).to(image.device)
    return interpolated(image, recipe.fixed_size or within((width, height), *recipe.size_limits))


def within(size: Any, long: int, short: int, *, floor: bool = False) -> Any:
    """`canvas.fitted` in whole numbers, for an export. With `floor`, what `short` decides is rounded down."""
    most, least = torch.sym_max(*size), torch.sym_min(*size)
    by_short = (side * short // least if floor else _rounded(side * short, least) for side in size)
    by_long = (_rounded(side * long, most) for side in size)
    return tuple(torch.sym_max(1, side) for side in map(torch.sym_min, by_short, by_long))


def _rounded(numerator: Any, denominator: Any) -> Any:
    return (2 * numerator + denominator) // (2 * denominator)


def interpolated(image: Tensor, size: Size, *, antialias: bool = False) -> Tensor:
    planes = image.float().permute(2, 0, 1)[None]
    return F.interpolate(planes, size[::-1], mode="bilinear", antialias=antialias)[0].permute(1, 2, 0).round()


def size_of(image: Tensor) -> Tensor:
    """(width, height) of [H, W, 3]."""
    return torch.stack([torch.full((), side, device=image.device) for side in image.shape[1::-1]])


def lacking(side: int, multiple: int) -> int:
    """To the next multiple, in a form from which an export can tell that the sum is one."""
    return (side + multiple - 1) // multiple * multiple - side


def as_batch(image: Tensor, *, padded: bool = True) -> tuple[Tensor, Tensor]:
    """The pixels and the sizes of a batch of this one image."""
    below, right = (lacking(side, canvas.STRIDE) for side in image.shape[:2])
    return (F.pad(image, (0, 0, 0, right, 0, below)) if padded else image)[None], size_of(image)[None]
