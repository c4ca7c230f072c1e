"""`best`'s replay: the features of single regions, in place of FaCHD's few means.

The classifier then sees what it meets in use: proposals that fit an object loosely, and near misses.
"""

import numpy as np
import polars as pl
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from iodpipe.config.methods import Replay
from iodpipe.detectors.faster_rcnn.matching import match
from iodpipe.detectors.faster_rcnn.model import POSITIVE_IOU, FasterRCNN
from iodpipe.replay import features, prototypes
from iodpipe.replay.prototypes import BACKGROUND, Prototypes

PROPOSALS = 24  # Of an image's best.


def sample(detector: FasterRCNN, labels: pl.DataFrame, classes: list[str], settings: Replay) -> Prototypes:
    """For each class its mean and up to `regions` regions on its `sampled` boxes, and some on no label."""
    labels = labels.with_columns(
        index=pl.col("class_name").cast(pl.Enum(classes), strict=False).to_physical(),
        quota=(settings.regions / pl.col("sampled").sum().over("class_name")).ceil(),
    )
    per_image = -(-features.BACKGROUND_REGIONS // labels["image"].n_unique())
    rng, found, indices = np.random.default_rng(0), [], []
    for rows, boxes, pyramid, size in features.each_image(detector, labels):
        proposals = detector.propose(pyramid, size, PROPOSALS)
        regions = torch.cat([boxes[0], proposals.boxes[proposals.present]])
        regions = regions[rng.permutation(len(regions))]
        overlap, owner = (column[0].cpu() for column in match(regions[None], boxes))
        owner = owner.where(overlap >= POSITIVE_IOU, BACKGROUND)
        wanted = rows.with_row_index("row").filter("sampled").select("row", "index", "quota").rows()
        chosen = []
        for row, index, quota in [*wanted, (BACKGROUND, BACKGROUND, per_image)]:
            chosen.append((owner == row).nonzero()[: int(quota), 0])
            indices += [index] * len(chosen[-1])
        found.append(features.at_layer(detector, pyramid, regions[torch.cat(chosen)][None], settings.layer))

    everything = Prototypes.fresh(torch.cat(found), BACKGROUND)._replace(classes=torch.tensor(indices))
    kept = thinned(everything, settings.regions)
    parts = [kept.only(kept.classes == BACKGROUND)]
    for index in kept.classes[kept.classes != BACKGROUND].unique().tolist():
        own = kept.vectors[kept.classes == index]
        mean = prototypes.of_class(own, index, 0, settings.similarity)
        parts += [mean, Prototypes.fresh(own, index, mean.radii[0].item())]
    return Prototypes.joined(parts)


def thinned(regions: Prototypes, per_class: int | None = None) -> Prototypes:
    """A seeded sample of the background, and if asked of each class."""
    rng, kept = np.random.default_rng(0), torch.ones_like(regions.classes, dtype=torch.bool)
    for index in regions.classes.unique():
        if most := features.BACKGROUND_REGIONS if index == BACKGROUND else per_class:
            own = (regions.classes == index).nonzero()[:, 0]
            kept[own[rng.permutation(len(own))[most:]]] = False
    return regions.only(kept)


def linear_drift(before: Tensor, after: Tensor, vectors: Tensor, channels: int) -> Tensor:
    """How `vectors` move, by one affine map of the channels, fitted to all cells of [n, D] features."""

    def cells(rows: Tensor) -> Tensor:
        return rows.unflatten(1, (channels, -1)).mT.flatten(0, 1)

    known, asked = (F.pad(cells(rows), (0, 1), value=1) for rows in (before, vectors))
    ridge = torch.eye(channels + 1)  # What the step's regions don't show is taken not to move.
    change = torch.linalg.solve(
        (known.T @ known).double() + ridge, (known.T @ cells(after - before)).double()
    )
    return (asked @ change.float()).unflatten(0, (len(vectors), -1)).mT.flatten(1)


def balanced_loss(classifier: nn.Module, old: Prototypes, new: Prototypes, settings: Replay) -> Tensor:
    """The mean of the classes' mean cross-entropies, and the background's, from old and new images alike."""
    logits, classes = classifier(torch.cat([old.vectors, new.vectors])), torch.cat([old.classes, new.classes])
    classes = classes % logits.shape[1]
    weights = torch.ones(logits.shape[1])
    weights[new.classes] = settings.new_weight
    weights[BACKGROUND] = settings.background_weight * (len(weights) - 1)
    return F.cross_entropy(logits, classes, weights / classes.bincount(minlength=len(weights)).clamp(min=1))
