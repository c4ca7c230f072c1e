"""Random views of a training image. One view moves the pixels, the labels and teachers' boxes alike."""

from typing import NamedTuple

import numpy as np
import torch
from torchvision.transforms.v2 import functional as transforms

from iodpipe.config.recipes import Recipe
from iodpipe.data import canvas
from iodpipe.data.canvas import Size

SMALLEST_CROP = 0.5  # Of each side.
LEAST_VISIBLE = 0.25  # A box with less of its area in view teaches nothing.


class Drawn(NamedTuple):
    window: tuple[int, int, int, int]
    """The corners of the part of the image that is seen."""
    size: Size
    """What that part is resized to."""
    hflip: bool
    colour: tuple[float, float, float] | None = None
    """Factors of the brightness, the contrast and the saturation."""

    @staticmethod
    def of(original: Size, recipe: Recipe, hflip: bool, rng: np.random.Generator) -> "Drawn":
        """Perhaps a crop, fitted to the recipe's size and scaled. What then sticks out is cut off."""
        settings, sides = recipe.augment, np.array(original, float)
        if rng.random() < settings.crop:
            sides *= rng.uniform(SMALLEST_CROP, 1, 2)
        scale = np.exp(rng.uniform(*np.log(settings.scale)))
        size = canvas.fitted(_whole(sides), recipe, min(scale, 1))
        width, height = _whole(sides / max(scale, 1))
        left, top = rng.integers(np.subtract(original, (width, height)), endpoint=True).tolist()
        brightness, contrast, saturation = rng.uniform(1 - settings.colour, 1 + settings.colour, 3).tolist()
        colour = (brightness, contrast, saturation) if settings.colour else None
        return Drawn((left, top, left + width, top + height), size, hflip, colour)

    def pixels(self, image: np.ndarray) -> np.ndarray:
        """uint8 RGB. It is resized as for prediction, so that a model meets the same blur."""
        left, top, right, bottom = self.window
        image = canvas.resized(image[top:bottom, left:right], self.size)
        if self.colour:
            adjusted = transforms.adjust_brightness(torch.from_numpy(image).permute(2, 0, 1), self.colour[0])
            adjusted = transforms.adjust_contrast(adjusted, self.colour[1])
            image = (
                transforms.adjust_saturation(adjusted, self.colour[2]).permute(1, 2, 0).contiguous().numpy()
            )
        return canvas.hflip(image) if self.hflip else image

    def boxes(self, boxes: np.ndarray, original: Size) -> np.ndarray:
        """[n, 4] in the original's pixels → in the view's. One that is mostly out of view gets no area."""
        left, top, right, bottom = self.window
        if (seen := (right - left, bottom - top)) != original:
            moved = boxes - np.array([left, top, left, top], boxes.dtype)
            boxes = moved.clip(0, np.tile(seen, 2).astype(boxes.dtype))
            areas = [(own[:, 2:] - own[:, :2]).prod(1, keepdims=True) for own in (boxes, moved)]
            boxes = boxes * (areas[0] >= LEAST_VISIBLE * areas[1])
        boxes = canvas.scaled_boxes(boxes, seen, self.size)
        return canvas.hflip_boxes(boxes, self.size[0]) if self.hflip else boxes


def _whole(sides: np.ndarray) -> Size:
    width, height = (max(1, round(side)) for side in sides.tolist())
    return width, height
