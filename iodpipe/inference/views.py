"""PseDet's spatial enhancement (equations 1 and 2): make views, map their boxes back, fuse."""

from typing import NamedTuple

import numpy as np
import torch
from torchvision.ops import batched_nms, box_iou

from iodpipe.config.recipes import Recipe
from iodpipe.config.views import Views
from iodpipe.data import canvas
from iodpipe.data.canvas import Size

_SAME_BOX = 0.99  # For a detector that suppresses nothing.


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
    hflip: bool

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        pixels = canvas.resized(pixels, self.size)
        return canvas.hflip(pixels) if self.hflip else pixels

    def invert(self, boxes: np.ndarray) -> np.ndarray:
        """From the view's pixels to the original's, clipped to the image."""
        if self.hflip:
            boxes = canvas.hflip_boxes(boxes, self.size[0])
        boxes = canvas.scaled_boxes(boxes, self.size, self.original)
        return boxes.clip(0, np.tile(self.original, 2).astype(boxes.dtype))


def views_of(size: Size, recipe: Recipe | None, settings: Views) -> list[View]:
    hflips = [False, True] if settings.mirror else [False]
    return [
        View(size, canvas.fitted(size, recipe, scale), hflip) for scale in settings.scales for hflip in hflips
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
    iou = usual_iou if settings.nms_iou is None else settings.nms_iou
    kept = pooled.only(batched_nms(*map(torch.from_numpy, pooled), iou).numpy()[: settings.max_boxes])
    if not settings.average or not len(kept.scores):
        return kept
    mean = averaged(kept, views, min(iou, _SAME_BOX))
    return mean.only(np.argsort(-mean.scores, kind="stable")[: (mean.scores > settings.min_score).sum()])


def averaged(kept: Found, views: list[Found], iou: float) -> Found:
    """Each view votes for a kept box with its best among those that the box suppressed, or with 0.

    The score is the mean of the votes, and the box their mean by score: of two views, one with 0.8 and one
    that saw nothing leave 0.4.
    """
    totals, corners = np.zeros_like(kept.scores), np.zeros_like(kept.boxes)
    for view in filter(lambda view: len(view.scores), views):
        near = box_iou(*map(torch.from_numpy, (kept.boxes, view.boxes))).numpy() > iou
        near &= kept.classes[:, None] == view.classes
        votes = view.scores * (near & (near.argmax(0) == np.arange(len(near))[:, None]))
        totals += votes.max(1)
        corners += votes.max(1, keepdims=True) * view.boxes[votes.argmax(1)]
    return Found(corners / np.where(totals > 0, totals, 1)[:, None], totals / len(views), kept.classes)
