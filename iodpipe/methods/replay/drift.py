"""Moving old prototypes to where the new model would put them, without any old image."""

from pathlib import Path

import polars as pl
from torch import Tensor

from iodpipe.data.tables import at_most
from iodpipe.detectors.card import PROTOTYPES, features_file
from iodpipe.detectors.faster_rcnn.model import load_two_stage
from iodpipe.methods.parts.replay import Replay
from iodpipe.methods.replay import features
from iodpipe.methods.replay.prototypes import Prototypes

MOST_REGIONS = 20_000  # A gigabyte of the paper recipe's RoI features, for each model.
_LEAST_SIGMA = 1e-3  # A class with one box has no radius, and follows its nearest region.


def drift(before: Tensor, after: Tensor, mean: Tensor, sigma: float) -> Tensor:
    """Δ = Σ wᵢ (afterᵢ − beforeᵢ) / Σ wᵢ, with wᵢ = exp(−‖beforeᵢ − mean‖² / 2σ²), over [n, D] features."""
    weights = (-(before - mean).square().sum(1) / (2 * max(sigma, _LEAST_SIGMA) ** 2)).softmax(0)
    return weights @ (after - before)


def compensated(old: Prototypes, before: Tensor, after: Tensor, sigma: float) -> Prototypes:
    """All of a class's prototypes move as its global one does. `sigma` is in units of the class's radius."""
    shifts = old.vectors.new_empty(old.vectors.shape)
    for index in old.classes.unique():
        own = old.only(old.classes == index)
        shifts[old.classes == index] = drift(before, after, own.vectors[0], sigma * own.radii[0].item())
    return old.moved(shifts)


def compensate(
    previous: Path, model: Path, labels: pl.DataFrame, settings: Replay
) -> tuple[Prototypes, list[str]]:
    """The regions are the step's labels: its pseudo-labels lie nearest to the old classes."""
    (_, old_detector), (card, detector) = load_two_stage(previous), load_two_stage(model)
    old = Prototypes.read(features_file(previous, PROTOTYPES), card.classes, settings.layer)
    regions = labels.filter(at_most(MOST_REGIONS))
    before, after = (features.of_boxes(one, regions, settings.layer) for one in (old_detector, detector))
    return compensated(old, before, after, settings.sigma), card.classes
