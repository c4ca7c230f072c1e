"""Feeding images to a model, under any number of views."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from iodpipe.config.recipes import Recipe
from iodpipe.config.views import Views
from iodpipe.data import canvas, images
from iodpipe.inference.views import View, views_of
from iodpipe.messages.errors import UserError
from iodpipe.messages.progress import Progress
from iodpipe.runtime import hardware

_MOST_IMAGES = 32  # More would leave a GPU waiting for the thread that loads them.

Picture = str | np.ndarray
"""A file's path, or uint8 RGB pixels."""
Faults = dict[str, str] | None
"""If given, it takes the files that can't be read, which are then black and stop nothing."""


class Batch(NamedTuple):
    members: list[int]
    """Indices into the paths."""
    views: list[list[View]]
    """Of each member."""
    inputs: list[list[Tensor]]
    """For each view, the members' pixels and sizes, on the device."""


def each_batch(
    pictures: Sequence[Picture],
    recipe: Recipe | None,
    settings: Views,
    device: torch.device,
    faults: Faults = None,
) -> Iterator[Batch]:
    """With no `recipe`, a batch is one image at its own size, with no padding."""
    paths = [one for one in pictures if isinstance(one, str)]
    of_files = iter(images.sizes(paths) if faults is None else images.sizes_or_faults(paths))
    sizes = (next(of_files) if isinstance(one, str) else (one.shape[1], one.shape[0]) for one in pictures)
    views = [views_of(size if isinstance(size, tuple) else (64, 64), recipe, settings) for size in sizes]
    batches = _ViewBatches(pictures, views, _pixels_per_batch(device) if recipe else 0, faults)
    progress = Progress(len(pictures), "images")
    for members, inputs in zip(batches.members, hardware.loader(batches, device), strict=True):
        inputs = [[part.to(device, non_blocking=True) for part in view] for view in inputs]
        yield Batch(members, [views[index] for index in members], inputs)
        if paths:
            progress.advance(len(members))


def _pixels_per_batch(device: torch.device) -> int:
    """What suits a CPU's cache, or leaves each pixel 5 kB of a GPU's memory."""
    if device.type == "cpu":
        return 2**19
    return min(2**23, torch.cuda.get_device_properties(device).total_memory // 5000)


class _ViewBatches:
    """Item i holds, for each view, the pixels and sizes of batch i's images, which are decoded once.

    Only images that pad to the same shapes share a batch. The head's group norm sees the padding, so any
    other grouping would make an image's boxes depend on its neighbours.
    """

    def __init__(
        self, paths: Sequence[Picture], views: list[list[View]], pixels_per_batch: int, faults: Faults
    ) -> None:
        self.paths, self.views, self.faults = paths, views, faults
        alike = defaultdict(list)
        for index, own in enumerate(views):
            alike[tuple(canvas.padded(view.size) for view in own)].append(index)
        self.members: list[list[int]] = []
        self._padding = bool(pixels_per_batch)
        for shapes, indices in alike.items():
            fitting = pixels_per_batch // max(width * height for width, height in shapes)
            count = min(max(1, fitting), _MOST_IMAGES)
            self.members += map(list, batched(indices, count))

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, batch: int) -> list[list[Tensor]]:
        by_image = []
        for index in self.members[batch]:
            pixels = self._decode(self.paths[index])
            by_image.append([view.apply(pixels) for view in self.views[index]])
        if not self._padding:
            return [[torch.from_numpy(view)[None], torch.tensor([view.shape[1::-1]])] for view in by_image[0]]
        return [list(map(torch.from_numpy, canvas.stack(view))) for view in zip(*by_image, strict=True)]

    def _decode(self, path: Picture) -> np.ndarray:
        if not isinstance(path, str):
            return path
        try:
            return images.decode(path)
        except UserError as error:
            if self.faults is None:
                raise
            self.faults[path] = str(error)
            return np.zeros((1, 1, 3), np.uint8)
