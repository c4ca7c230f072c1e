"""Every batch of a training run, as a pure function of the labels, the recipe and the seed."""

import math
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl
import torch

from iodpipe.config.recipes import Recipe
from iodpipe.data import canvas, images
from iodpipe.data.augmentation import Drawn
from iodpipe.data.tables import CORNERS
from iodpipe.detectors.detector import Targets

Batch = list[Any]
"""The arguments of a learner's loss."""


class Batches:
    """Item i is iteration i's batch. An image without a label is left out, unless it is among the `empty`."""

    def __init__(
        self, labels: pl.DataFrame, classes: list[str], recipe: Recipe, seed: int, empty: Iterable[str] = ()
    ) -> None:
        # Each gets a box with no area, which is padding to every loss.
        padding = labels.head(1).drop("image").with_columns(pl.col(CORNERS) * 0)
        padding = pl.DataFrame({"image": list(empty)}, {"image": pl.String}).join(padding, how="cross")
        labels = pl.concat([labels, padding.select(labels.columns)]).sort("image", maintain_order=True)
        counts = labels.group_by("image", maintain_order=True).len()
        self.paths = counts["image"].to_list()
        self.starts = np.r_[0, counts["len"].cum_sum().to_numpy()]
        self.boxes = labels.select(CORNERS).to_numpy()
        self.classes = labels["class_name"].cast(pl.Enum(classes)).to_physical().to_numpy().astype(np.int64)
        marks = labels.select("quality", pl.col("source") == "annotation", pl.col("role") == "proposal")
        self.marks = [column.to_numpy() for column in marks]
        self.real = self.marks[1]
        self.regions: Callable[[np.ndarray, list[Drawn]], Any] | None = None
        """What the teachers say of these images, in these views."""

        self.sizes = images.sizes(self.paths)
        self.fitted = [canvas.fitted(size, recipe) for size in self.sizes]
        self.per_epoch = math.ceil(len(self.paths) / recipe.batch_size)
        self.recipe, self.seed = recipe, seed
        self._arranged = lru_cache(2)(self.arrange)

    def __len__(self) -> int:
        return self.per_epoch * self.recipe.epochs

    def __getitem__(self, iteration: int) -> Batch:
        return self.load(*self.members(iteration))

    def members(self, iteration: int) -> tuple[np.ndarray, list[Drawn]]:
        """The indices of an iteration's images, and how each is seen."""
        epoch, position = divmod(iteration, self.per_epoch)
        batches, hflip = self._arranged(epoch)
        rng = np.random.default_rng([self.seed, epoch, position, 1])
        views = [Drawn.of(self.sizes[at], self.recipe, hflip[at], rng) for at in batches[position]]
        return batches[position], views

    def load(self, members: np.ndarray, views: list[Drawn], part: np.ndarray | slice = slice(None)) -> Batch:
        """A `part` is padded like the whole batch, since group norm sees the padding."""
        whole = np.max([view.size for view in views], axis=0).tolist()
        members, views = members[part], [views[at] for at in np.arange(len(views))[part]]
        pictures, boxes = zip(*map(self._load, members, views), strict=True)
        rows = np.concatenate([np.arange(*self.starts[index : index + 2]) for index in members])
        owners = np.repeat(np.arange(len(members)), [len(own) for own in boxes])
        columns = np.concatenate(boxes), self.classes[rows], *(mark[rows] for mark in self.marks), owners
        pixels, sizes = map(torch.from_numpy, canvas.stack(pictures, whole))
        batch = [pixels, sizes, Targets(*map(torch.from_numpy, columns))]
        return [*batch, self.regions(members, views)] if self.regions else batch

    def arrange(self, epoch: int) -> tuple[list[np.ndarray], np.ndarray]:
        """An epoch's batches of image indices, and which images it mirrors.

        Images of one padded shape go together, so that little work is spent on padding.
        """
        rng = np.random.default_rng([self.seed, epoch])
        shapes = np.array([width / height for width, height in map(canvas.padded, self.fitted)])
        order = rng.permutation(len(shapes))
        order = order[np.argsort(shapes[order], kind="stable")]
        batches = np.array_split(order, self.per_epoch)  # Sizes differ by one at most: no batch is tiny.
        batches = [batches[index] for index in rng.permutation(len(batches))]
        return batches, rng.random(len(shapes)) < 0.5 * self.recipe.augment.flip

    def _load(self, index: int, view: Drawn) -> tuple[np.ndarray, np.ndarray]:
        boxes = self.boxes[self.starts[index] : self.starts[index + 1]]
        return view.pixels(images.decode(self.paths[index])), view.boxes(boxes, self.sizes[index])
