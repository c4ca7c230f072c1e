"""Fitting images to a model's input size, and padding them into a batch."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from iodpipe.config.recipes import Recipe

Size = tuple[int, int]
"""width, height"""

STRIDE = 32  # The backbone's coarsest step, which every input's sides must be a multiple of.


def fitted(size: Size, recipe: Recipe | None, scale: float = 1) -> Size:
    """The largest size of the same shape within any recipe's long and short sides, times `scale`."""
    factor = scale
    if recipe:
        size = recipe.fixed_size or size
        factor *= min(recipe.image_size / max(size), (recipe.short_side or math.inf) / min(size))
    width, height = (max(1, int(side * factor + 0.5)) for side in size)
    return width, height


def padded(size: Size) -> Size:
    width, height = (-(-side // STRIDE) * STRIDE for side in size)
    return width, height


def resized(pixels: np.ndarray, size: Size) -> np.ndarray:
    return cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)


def hflip(pixels: np.ndarray) -> np.ndarray:
    return cv2.flip(pixels, 1)


def scaled_boxes(boxes: np.ndarray, old: Size, new: Size) -> np.ndarray:
    """[n, 4] boxes on an image of size `old`, after it is resized to `new`."""
    return boxes * np.tile(np.divide(new, old), 2).astype(boxes.dtype)


def hflip_boxes(boxes: np.ndarray, width: int) -> np.ndarray:
    x1, y1, x2, y2 = boxes.T
    return np.stack([width - x2, y1, width - x1, y2], axis=1)


def stack(images: Sequence[np.ndarray], least: Size = (0, 0)) -> tuple[np.ndarray, np.ndarray]:
    """uint8 [batch, height, width, 3], padded right and below, and each image's own size, [batch, 2]."""
    sizes = np.array([image.shape[1::-1] for image in images])
    width, height = padded(np.maximum(sizes.max(axis=0), least).tolist())
    batch = np.zeros((len(images), height, width, 3), np.uint8)
    for slot, image in zip(batch, images, strict=True):
        slot[: image.shape[0], : image.shape[1]] = image
    return batch, sizes
