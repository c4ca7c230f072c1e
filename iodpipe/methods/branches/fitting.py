"""Fitting a junction to a step's boxes, and to the statistics of the old classes."""

import torch
from torch import Tensor

from iodpipe.detectors.junction import Junction
from iodpipe.methods.branches.statistics import Described, Statistics, gaussians, whitening
from iodpipe.methods.pseudo_labels.risk import SURE

FOLDS = 5
GATE_QUANTILE, GATE_MARGIN, RATIO_QUANTILE = 0.99, 1.1, 0.995
ARBITER_SHRINKAGE, ARBITER_DEVIATIONS, ARBITER_TEMPERATURE = 0.5, 4.0, 3.0
OPEN = 1e18  # The limit where there are too few images to tell.


def fit_gate(junction: Junction, boxes: Described, statistics: Statistics, stored: Tensor) -> None:
    """Limits that pass nearly all the branch's real `boxes`, and are wider where those are in few images.

    `stored` are the classes whose `statistics` come from real boxes.
    """
    old = junction.old_classes
    junction.old_centres, junction.old_whitening = statistics.centres[:old], statistics.whitening[:old]
    junction.known[statistics.known] = 1
    junction.surest = (
        boxes.best_scores[:, :old].amax(0).clamp(min=SURE).index_fill(0, stored[stored < old], 1)
    )
    junction.limits[boxes.classes], junction.ratio_limit[:] = OPEN, OPEN
    boxes = boxes.of_common_classes()
    junction.centres, junction.whitening = gaussians(boxes, len(junction.centres))

    distances = _unseen_distances(boxes, len(junction.centres))
    measured = distances[:, 0].isfinite()
    for index in boxes.classes[measured].unique():
        own = boxes.classes == index
        doubt = 1 + len(boxes.images[own].unique()) ** -0.5
        junction.limits[index] = GATE_MARGIN * doubt * distances[own].nanquantile(GATE_QUANTILE)
    if (new := measured & (boxes.classes >= old)).any() and junction.known[:old].any():
        ratios = distances[new] / torch.cat(
            list(map(junction.old_distance, boxes.appearances[new].split(64)))
        )
        doubt = 1 + 2 / len(boxes.images[new].unique())
        junction.ratio_limit[:] = doubt * ratios.quantile(RATIO_QUANTILE)


def _unseen_distances(boxes: Described, count: int) -> Tensor:
    """From each box to a Gaussian of its class in other images, or NaN if there is none: [n, exposures]."""
    distances = torch.full(boxes.appearances.shape[:2], torch.nan)
    for fold in range(FOLDS):
        held = boxes.images % FOLDS == fold
        scored = held & torch.isin(boxes.classes, boxes.classes[~held])
        centres, scale = gaussians(boxes.only(~held), count)
        residuals = boxes.appearances[scored] - centres[boxes.classes[scored], None]
        distances[scored] = (residuals @ scale).norm(dim=-1)
    return distances


def fit_arbiter(junction: Junction, statistics: Statistics) -> None:
    """Linear discriminant analysis, with a bar for each pair of an old class and another.

    The other class's lead on a true box has a mean of −d²/2, with d the distance between the two classes.
    The bar lies `ARBITER_DEVIATIONS` above that, so that a true box hardly ever passes it.
    """
    spread = statistics.scatter / max(1, len(statistics.known))
    scale = whitening(spread, ARBITER_SHRINKAGE)
    whitened = statistics.means @ scale
    weight = whitened @ scale.T
    deviations = _pairwise_norms(weight @ spread @ weight.T)
    bars = ARBITER_DEVIATIONS * deviations - _pairwise_norms(whitened @ whitened.T).square() / 2
    junction.weight = weight / ARBITER_TEMPERATURE
    junction.bias = -whitened.square().sum(1) / 2 / ARBITER_TEMPERATURE
    junction.bars = bars[: junction.old_classes].clamp(min=0) / ARBITER_TEMPERATURE


def _pairwise_norms(products: Tensor) -> Tensor:
    """‖aᵢ − aⱼ‖ of all the inner products aᵢ · aⱼ."""
    own = products.diagonal()
    return (own[:, None] + own - 2 * products).clamp(min=0).sqrt()
