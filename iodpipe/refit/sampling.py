"""Choosing points of a step's images: those on labels, and background where a model is unsure."""

import polars as pl
import torch
import torch.nn.functional as F
from torch import Tensor

from iodpipe.data.tables import at_most
from iodpipe.detectors.boxes import iou
from iodpipe.detectors.detector import Targets
from iodpipe.detectors.gfl.assigners import Grid, assign
from iodpipe.detectors.gfl.model import GFL, decode
from iodpipe.detectors.pyramids import by_point
from iodpipe.refit import points
from iodpipe.refit.points import EVERY_CLASS, Points
from iodpipe.replay.prototypes import BACKGROUND
from iodpipe.training.batches import Batches

BOXES_PER_CLASS = 500
# Background is drawn by the square of its score, held to this range. Most scores less, and teaches little.
_DOUBT = (0.016, 0.25)


@torch.no_grad()
def sample(
    model: GFL, labels: pl.DataFrame, classes: list[str], earlier: GFL | None
) -> tuple[Points, Tensor | None]:
    """The points, and the `earlier` model's features at them. Their number doesn't grow with the data."""
    images = labels.filter(at_most(BOXES_PER_CLASS, "class_name"))["image"]
    batches = Batches(labels.filter(pl.col("image").is_in(images.implode())), classes, model.recipe, 0)
    rates = BOXES_PER_CLASS / torch.tensor(batches.classes).bincount(minlength=len(classes))
    device, rng = model.class_layer.weight.device, torch.Generator().manual_seed(0)
    found, before = [], []
    for iteration in range(batches.per_epoch):
        pixels, sizes, targets = batches[iteration]
        pixels, sizes, *columns = (tensor.to(device) for tensor in (pixels, sizes, *targets))
        maps, (logits, side_logits, grid) = _looked_at(model, pixels, sizes)
        owners, scores, real = (one.cpu() for one in _lessons(logits, side_logits, grid, Targets(*columns)))

        empty = owners == BACKGROUND
        doubt = (logits.amax(-1).sigmoid().clamp(*_DOUBT).square() * grid.valid).cpu() * empty
        share = doubt / doubt.sum() * points.OF_BACKGROUND / batches.per_epoch
        chances = share.where(empty, rates[owners]).clamp(max=1)
        chosen = torch.rand(chances.shape, generator=rng) < chances

        lessons = owners, scores, torch.where(real, EVERY_CLASS, len(classes)), 1 / chances
        found.append(Points(windows(maps, chosen), *(column[chosen] for column in lessons)))
        if earlier:
            before.append(windows(_looked_at(earlier, pixels, sizes)[0], chosen))

    step = Points.joined(found)
    # As in training, a step's loss is divided by its number of points on labels.
    weights = step.weights / step.weights[step.classes != BACKGROUND].sum().clamp(min=1)
    return step._replace(weights=weights), torch.cat(before) if earlier else None


def windows(maps: list[Tensor], chosen: Tensor) -> Tensor:
    """The zero-padded 3 × 3 cells around the `chosen` [B, N] points, as [P, C × 9] on the host."""
    around, first = [], 1  # Number 0 is the padding.
    for height, width in (level.shape[2:] for level in maps):
        numbers = torch.arange(first, first + height * width, dtype=torch.float64).view(1, height, width)
        around.append(F.unfold(numbers, 3, padding=1).T.long())
        first += height * width
    image, point = chosen.nonzero().T
    cells = F.pad(by_point(maps), (0, 0, 1, 0))
    return cells[image[:, None], torch.cat(around)[point]].mT.flatten(1).half().cpu()


def _looked_at(model: GFL, pixels: Tensor, sizes: Tensor) -> tuple[list[Tensor], tuple[Tensor, Tensor, Grid]]:
    """The class layer's input at each level, and the model's outputs."""
    maps: list[Tensor] = []
    with model.class_layer.register_forward_pre_hook(lambda _, given: maps.append(given[0])):
        return maps, model.outputs(pixels, sizes)


def _lessons(logits: Tensor, side_logits: Tensor, grid: Grid, targets: Targets) -> list[Tensor]:
    """[B, N] each: a point's class or BACKGROUND, the score that it should give, and if its box is real."""
    boxes = decode(side_logits, grid.points, grid.strides)
    bids, won = assign("dynamic", grid, targets, logits, boxes)
    box, point = won.nonzero()[:, 0], bids[won]
    at = targets.image[box], point
    scores = targets.quality[box] * iou(boxes[at], targets.boxes[box])
    return [
        values.new_full(logits.shape[:2], otherwise).index_put_(at, values)
        for values, otherwise in ((targets.classes[box], BACKGROUND), (scores, 0), (targets.real[box], False))
    ]
