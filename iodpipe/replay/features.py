"""A model's features for the regions of labelled images."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import torch
from torch import Tensor

from iodpipe import hardware
from iodpipe.config.methods import USUAL_OUTPUT, Layer, Replay
from iodpipe.data import canvas
from iodpipe.data.tables import CORNERS
from iodpipe.detectors.faster_rcnn.matching import match
from iodpipe.detectors.faster_rcnn.model import FasterRCNN, Pyramid, load_two_stage
from iodpipe.errors import UserError
from iodpipe.inference.batches import each_batch
from iodpipe.replay import prototypes
from iodpipe.replay.prototypes import BACKGROUND, Prototypes

BOXES_PER_CLASS = 2000  # Neighbourhoods compare every pair.
BACKGROUND_REGIONS = 2000
BACKGROUND_IOU = 0.3
BACKGROUND_PROPOSALS = 32


def at_most(rows: pl.DataFrame, count: int, *per: str) -> pl.DataFrame:
    """A seeded sample, of all the rows or of each group."""
    order = pl.int_range(pl.len()).shuffle(seed=0)
    return rows.filter((order.over(*per) if per else order) < count)


def each_image(
    detector: FasterRCNN, labels: pl.DataFrame
) -> Iterator[tuple[pl.DataFrame, Tensor, Pyramid, Tensor]]:
    """Each image's labels, and as a batch of one their scaled boxes, its pyramid and its size."""
    device = hardware.prepare_device()
    detector.place(device).eval()
    parts = labels.sort("image", maintain_order=True).partition_by("image")
    for batch in each_batch([part["image"][0] for part in parts], detector.recipe, USUAL_OUTPUT, device):
        ((pixels, sizes),) = batch.inputs
        pyramid = detector.pyramid(pixels, sizes)
        for slot, (index, (view,)) in enumerate(zip(batch.members, batch.views, strict=True)):
            boxes = canvas.scaled_boxes(parts[index].select(CORNERS).to_numpy(), view.original, view.size)
            own = [level[slot, None] for level in pyramid]
            yield parts[index], torch.tensor(boxes, device=device)[None], own, sizes[slot, None]


def at_layer(detector: FasterRCNN, pyramid: Pyramid, boxes: Tensor, layer: Layer) -> Tensor:
    """One image's [1, R, 4] boxes → [R, D], on the host."""
    pooled = detector.pool(pyramid, boxes)[0]
    return (detector.embed(pooled) if layer == "fc" else pooled).cpu()


@torch.inference_mode()
def of_boxes(detector: FasterRCNN, labels: pl.DataFrame, layer: Layer) -> Tensor:
    """[rows, D], in an order that depends only on the labels and the image size."""
    return torch.cat(
        [at_layer(detector, pyramid, boxes, layer) for _, boxes, pyramid, _ in each_image(detector, labels)]
    )


@torch.inference_mode()
def extract(model: Path, labels: pl.DataFrame, settings: Replay) -> tuple[Prototypes, list[str]]:
    """Prototypes of the classes that the model has just learned, from their real boxes, and of background.

    Background is a sample of the model's own best proposals that are on no label, real or pseudo.
    """
    card, detector = load_two_stage(model)
    real = labels.with_row_index("row").filter(
        pl.col("class_name").is_in(card.groups[-1]), source="annotation"
    )
    if real.is_empty():
        raise UserError(f"The labels have no real box of a class that {model} learned in its last step.")
    sampled = at_most(real, BOXES_PER_CLASS, "class_name")
    labels = labels.with_columns(sampled=pl.int_range(pl.len()).is_in(sampled["row"].implode()))
    labels = labels.filter(pl.col("sampled").any().over("image"))
    per_image = -(-BACKGROUND_REGIONS // labels["image"].n_unique())

    rng = np.random.default_rng(0)
    names, found, background = [], [], []
    for rows, boxes, pyramid, size in each_image(detector, labels):
        proposals = detector.propose(pyramid, size, BACKGROUND_PROPOSALS)
        empty = proposals.boxes[proposals.present & (match(proposals.boxes, boxes)[0] < BACKGROUND_IOU)]
        regions = torch.cat([boxes[0], empty[rng.permutation(len(empty))[:per_image]]])
        features = at_layer(detector, pyramid, regions[None], settings.layer)
        names += rows.filter("sampled")["class_name"].to_list()
        found.append(features[: rows.height][rows["sampled"].to_list()])
        background.append(features[rows.height :].clone())  # A view would keep all of `features`.

    features, indices = torch.cat(found), torch.tensor([card.classes.index(name) for name in names])
    parts = [
        prototypes.of_class(features[indices == at], int(at), settings.local, settings.similarity)
        for at in indices.unique()
    ]
    spread = torch.cat(background)
    spread = spread[rng.permutation(len(spread))[:BACKGROUND_REGIONS]]
    return Prototypes.joined([*parts, Prototypes.fresh(spread, BACKGROUND)]), card.classes
