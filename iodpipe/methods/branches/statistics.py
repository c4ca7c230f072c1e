"""What the frozen backbone sees in each class's boxes. A model keeps means and spreads, and no single box."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import torch
from torch import Tensor

from iodpipe.config.views import USUAL_OUTPUT
from iodpipe.data import canvas
from iodpipe.data.tables import CORNERS, at_most
from iodpipe.detectors import folder
from iodpipe.detectors.branched import Model, backbone_of, for_branches
from iodpipe.detectors.card import STATISTICS
from iodpipe.detectors.junction import appearance, semantics
from iodpipe.inference.batches import each_batch
from iodpipe.runtime import hardware

BOXES_PER_CLASS, FEWEST_IMAGES = 200, 3
EXPOSURES = (0.65, 1.3)  # The gate also learns each box this much darker and brighter.
GATE_SHRINKAGE = 0.1


class Described(NamedTuple):
    """A sample of boxes."""

    classes: Tensor  # [n], indices in learning order
    images: Tensor  # [n], a number for each image
    appearances: Tensor  # [n, exposures, first stage's channels]
    semantics: Tensor  # [n, last stage's channels]
    best_scores: Tensor  # [n, classes], of the model's own boxes anywhere in the image

    def only(self, mask: Tensor) -> "Described":
        return Described(*(column[mask] for column in self))

    def of_common_classes(self) -> "Described":
        """A mean over fewer images would give away what one of them shows."""
        shown = (
            torch.stack([self.classes, self.images]).unique(dim=1)[0] if len(self.classes) else self.classes
        )
        return self.only(shown.bincount()[self.classes] >= FEWEST_IMAGES)


class Statistics(NamedTuple):
    """A class that had no box has rows of zeros. Classes that were measured together share a spread."""

    centres: Tensor  # [classes, C], of the appearance
    whitening: Tensor  # [classes, C, C], of the appearance
    means: Tensor  # [classes, D], of the semantics
    scatter: Tensor  # [D, D], the covariance of the semantics, summed over the classes

    @staticmethod
    def of(boxes: Described, count: int) -> "Statistics":
        centres, scale = gaussians(boxes, count)
        seen = boxes.classes.bincount(minlength=count) > 0
        means = class_means(boxes.semantics, boxes.classes, count)
        scatter = seen.sum() * covariance(boxes.semantics - means[boxes.classes])
        return Statistics(centres, scale * seen[:, None, None], means, scatter)

    @staticmethod
    def read(model: Path) -> "Statistics":
        if not (model / STATISTICS).exists():
            return Statistics(*torch.zeros(4, 0, 0))
        return Statistics(**folder.read_weights(model / STATISTICS))

    def write(self, model: Path) -> None:
        folder.write_weights(model / STATISTICS, self._asdict())

    @property
    def known(self) -> Tensor:
        """The indices of the classes that had boxes."""
        return self.whitening.flatten(1).any(1).nonzero()[:, 0]

    def completed(self, boxes: Described, count: int) -> "Statistics":
        """For `count` classes. Those that aren't known yet are measured on their `boxes`."""
        lacking = boxes.only(~torch.isin(boxes.classes, self.known)).of_common_classes()
        whole = Statistics.of(lacking, count)
        for index in self.known:
            for column, own in zip(whole[:-1], self[:-1], strict=True):
                column[index] = own[index]
        return whole._replace(scatter=whole.scatter + self.scatter) if len(self.known) else whole


@torch.no_grad()
def describe(model: Model, boxes: pl.DataFrame, classes: list[str], *, detect: bool = False) -> Described:
    """The `best_scores` are 0, unless it is to `detect` too."""
    device, base = hardware.prepare_device(), backbone_of(model)
    model.place(device).eval()
    boxes = boxes.filter(at_most(BOXES_PER_CLASS, "class_name")).sort("image", maintain_order=True)
    boxes = boxes.with_columns(pl.col("class_name").cast(pl.Enum(classes)).to_physical())
    parts, rows = boxes.partition_by("image"), []
    for batch in each_batch([part["image"][0] for part in parts], model.input_recipe, USUAL_OUTPUT, device):
        ((given, given_sizes),) = batch.inputs
        pixels, sizes = for_branches(model, given, given_sizes)
        exposed = [base.stages(pixels, sizes)]
        exposed += [base.stages((pixels * factor).clamp(max=255), sizes, 1) for factor in EXPOSURES]
        best = torch.zeros(len(pixels), len(classes))
        if detect:
            _, scores, found = model.detect_on(exposed[0], given, given_sizes)
            best.scatter_reduce_(1, found.cpu(), scores.cpu(), "amax")
        for slot, (index, (view,)) in enumerate(zip(batch.members, batch.views, strict=True)):
            size = canvas.fitted(view.original, base.recipe)
            corners = canvas.scaled_boxes(parts[index].select(CORNERS).to_numpy(), view.original, size)
            own = torch.tensor(corners, device=device)[None]
            maps = [[stage[slot, None] for stage in stages] for stages in exposed]
            names = torch.from_numpy(parts[index]["class_name"].to_numpy().astype(np.int64))
            looks = torch.stack([appearance(stages, own)[0] for stages in maps], dim=1).cpu()
            meaning = semantics(maps[0], own)[0].cpu()
            rows.append(
                (names, torch.full_like(names, index), looks, meaning, best[slot].expand(len(names), -1))
            )
    return Described(*map(torch.cat, zip(*rows, strict=True)))


def class_means(features: Tensor, classes: Tensor, count: int) -> Tensor:
    """[count, D] of [n, D]. A class without a row gets zeros."""
    totals = features.new_zeros(count, features.shape[1]).index_add_(0, classes, features)
    return totals / classes.bincount(minlength=count).clamp(min=1)[:, None]


def covariance(residuals: Tensor) -> Tensor:
    return residuals.T @ residuals / max(1, len(residuals))


def whitening(covariance: Tensor, shrinkage: float) -> Tensor:
    """W such that ‖r W‖ is the Mahalanobis distance, with the covariance shrunk to its mean variance."""
    spread = torch.eye(len(covariance)) * covariance.diagonal().mean().clamp(min=1e-12)
    variances, axes = torch.linalg.eigh(covariance.lerp(spread, shrinkage).double())
    return (axes * variances.rsqrt()).float()


def gaussians(boxes: Described, count: int) -> tuple[Tensor, Tensor]:
    """The centre of each class's appearance, and the whitening that they share."""
    looks, classes = boxes.appearances.flatten(0, 1), boxes.classes.repeat_interleave(1 + len(EXPOSURES))
    centres = class_means(looks, classes, count)
    return centres, whitening(covariance(looks - centres[classes]), GATE_SHRINKAGE)
