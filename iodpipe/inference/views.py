"""PseDet's spatial enhancement (equations 1 and 2): make views, map their boxes back, fuse."""

from typing import NamedTuple

import numpy as np
import torch
from torchvision.ops import batched_nms

from iodpipe.config.methods import Views
from iodpipe.config.recipes import Recipe
from iodpipe.data import canvas
from iodpipe.data.canvas import Size


class Found(NamedTuple):
    """One image's boxes."""

    boxes: np.ndarray  # [n, 4]
    scores: np.ndarray  # [n]
    classes: np.ndarray  # [n]

    def only(self, index: np.ndarray | int) -> "Found":
        return Found(*(column[index] for column in self))


class View(NamedTuple):
    original: Size
    size: Size
    mirror: bool

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        pixels = canvas.resized(pixels, self.size)
        return canvas.mirrored(pixels) if self.mirror else pixels

    def invert(self, boxes: np.ndarray) -> np.ndarray:
        """From the view's pixels to the original's, clipped to the image."""
        if self.mirror:
            boxes = canvas.mirrored_boxes(boxes, self.size[0])
        boxes = canvas.scaled_boxes(boxes, self.size, self.original)
        return boxes.clip(0, np.tile(self.original, 2).astype(boxes.dtype))


def views_of(size: Size, recipe: Recipe, settings: Views) -> list[View]:
    mirrors = [False, True] if settings.mirror else [False]
    return [
        View(size, canvas.fitted(size, recipe, scale), mirror)
        for scale in settings.scales
        for mirror in mirrors
    ]


def best_of_view(found: Found, view: View, settings: Views) -> Found:
    """The view's best boxes over the score threshold, in the original's pixels. There is no NMS yet."""
    found = found.only(found.scores > settings.min_score)
    found = found._replace(boxes=view.invert(found.boxes))
    found = found.only((found.boxes[:, 2:] - found.boxes[:, :2]).min(axis=1) > 0)
    return found.only(np.argsort(-found.scores, kind="stable")[: settings.per_view])


def fuse(views: list[Found], settings: Views, usual_iou: float) -> Found:
    """Class-wise NMS over all the views' boxes, best first."""
    pooled = Found(*map(np.concatenate, zip(*views, strict=True)))
    kept = batched_nms(
        *map(torch.from_numpy, pooled), usual_iou if settings.nms_iou is None else settings.nms_iou
    )
    return pooled.only(kept.numpy()[: settings.max_boxes])
