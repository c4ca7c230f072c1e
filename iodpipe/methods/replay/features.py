"""A model's features for the regions of labelled images."""

from collections.abc import Iterator

import polars as pl
import torch
from torch import Tensor

from iodpipe.config.views import USUAL_OUTPUT
from iodpipe.data import canvas
from iodpipe.data.tables import CORNERS
from iodpipe.detectors.faster_rcnn.model import FasterRCNN, Pyramid
from iodpipe.inference.batches import each_batch
from iodpipe.methods.parts.replay import Layer
from iodpipe.runtime import hardware

BACKGROUND_REGIONS = 2000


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
    """[rows, D], in the order of the rows, which the batches of another image size wouldn't keep."""
    rows: list[int] = []
    found = []
    for own, boxes, pyramid, _ in each_image(detector, labels.with_row_index("position")):
        rows.extend(own["position"].to_list())
        found.append(at_layer(detector, pyramid, boxes, layer))
    return torch.cat(found)[torch.tensor(rows).argsort()]
