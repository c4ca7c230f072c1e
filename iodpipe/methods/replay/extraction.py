"""Choosing what stands for the classes that a model has just learned."""

from pathlib import Path

import numpy as np
import polars as pl
import torch

from iodpipe.data.tables import at_most
from iodpipe.detectors.faster_rcnn.matching import match
from iodpipe.detectors.faster_rcnn.model import FasterRCNN, load_two_stage
from iodpipe.messages.errors import UserError
from iodpipe.methods.parts.replay import Replay
from iodpipe.methods.replay import prototypes
from iodpipe.methods.replay.features import BACKGROUND_REGIONS, at_layer, each_image
from iodpipe.methods.replay.prototypes import BACKGROUND, Prototypes

BOXES_PER_CLASS = 2000  # Neighbourhoods compare every pair.
BACKGROUND_IOU = 0.3
BACKGROUND_PROPOSALS = 32


@torch.inference_mode()
def extract(model: Path, labels: pl.DataFrame, settings: Replay) -> tuple[Prototypes, list[str]]:
    """Prototypes of the classes that the model has just learned, from their real boxes, and of background."""
    card, detector = load_two_stage(model)
    real = labels.with_row_index("row").filter(
        pl.col("class_name").is_in(card.groups[-1]), source="annotation"
    )
    if real.is_empty():
        raise UserError(f"The labels have no real box of a class that {model} learned in its last step.")
    sampled = real.filter(at_most(BOXES_PER_CLASS, "class_name"))
    labels = labels.with_columns(sampled=pl.int_range(pl.len()).is_in(sampled["row"].implode()))
    labels = labels.filter(pl.col("sampled").any().over("image"))
    return _means(detector, labels, card.classes, settings), card.classes


def _means(detector: FasterRCNN, labels: pl.DataFrame, classes: list[str], settings: Replay) -> Prototypes:
    """Background is a sample of the model's own best proposals that are on no label, real or pseudo."""
    per_image = -(-BACKGROUND_REGIONS // labels["image"].n_unique())

    rng = np.random.default_rng(0)
    names, found, background = [], [], []
    for rows, boxes, pyramid, size in each_image(detector, labels):
        proposals = detector.propose(pyramid, size, BACKGROUND_PROPOSALS)
        empty = proposals.boxes[proposals.present & (match(proposals.boxes, boxes)[0] < BACKGROUND_IOU)]
        chosen = torch.cat([boxes[0], empty[rng.permutation(len(empty))[:per_image].tolist()]])
        features = at_layer(detector, pyramid, chosen[None], settings.layer)
        names += rows.filter("sampled")["class_name"].to_list()
        found.append(features[: rows.height][rows["sampled"].to_list()])
        background.append(features[rows.height :].clone())  # A view would keep all of `features`.

    features, indices = torch.cat(found), torch.tensor([classes.index(name) for name in names])
    parts = [
        prototypes.of_class(features[indices == at], int(at), settings.local, settings.similarity)
        for at in indices.unique()
    ]
    spread = torch.cat(background)
    spread = spread[rng.permutation(len(spread))[:BACKGROUND_REGIONS].tolist()]
    return Prototypes.joined([*parts, Prototypes.fresh(spread, BACKGROUND)])
