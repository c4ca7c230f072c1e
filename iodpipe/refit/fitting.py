"""Fitting a student's class layer to its step's points and to the earlier steps', moved by their drift."""

from pathlib import Path

import polars as pl
import torch
import torch.nn.functional as F
from torch import nn

from iodpipe import hardware
from iodpipe.detectors import folder
from iodpipe.detectors.card import POINTS, Card
from iodpipe.detectors.gfl.model import GFL
from iodpipe.detectors.losses import quality_focal_loss
from iodpipe.errors import UserError, abridged
from iodpipe.labels.risk import scarce
from iodpipe.progress import log
from iodpipe.refit.points import EVERY_CLASS, Points
from iodpipe.refit.sampling import sample
from iodpipe.replay.regions import linear_drift

ITERATIONS, LR = 100, 1e-3
DRIFT_POINTS = 30_000
FEWEST_POINTS = 50  # On real boxes. With fewer, a class's row would learn little but to say no.


def fit(layer: nn.Conv2d, points: Points) -> int:
    """The training's class loss, under Adam with a falling rate. Gives the number of classes fitted."""
    features, classes, scores, known, weights = (column.to(layer.weight.device) for column in points)
    features, rows = features.float(), torch.arange(layer.out_channels, device=classes.device)
    own = classes[:, None] == rows
    fitted = own[known == EVERY_CLASS].sum(0) >= FEWEST_POINTS
    targets, weights = scores[:, None] * own, weights[:, None] * (rows < known[:, None]) * fitted

    optimiser = torch.optim.Adam(layer.parameters(), LR)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, ITERATIONS)
    for _ in range(ITERATIONS):
        optimiser.zero_grad()
        logits = F.linear(features, layer.weight.flatten(1), layer.bias)
        (weights * quality_focal_loss(logits, targets)).sum().backward()
        optimiser.step()
        schedule.step()
    return int(fitted.sum())


def refit(model: Path, labels: pl.DataFrame, previous: Path | None, out: Path) -> None:
    """Write the model with the points of all its steps. If no old class is scarce, its weights stay."""
    card, detector = _load(model)
    old_card = folder.read_previous(model, previous)[0] if previous else None
    if labels.is_empty():
        raise UserError("The labels have no box. Give those that the model trained on.")
    if unknown := sorted(set(labels["class_name"]) - set(card.classes)):
        raise UserError(f"{model} doesn't know {abridged(unknown)}. Give the labels that it trained on.")
    old, earlier = None, None
    if previous and (previous / POINTS).exists():
        old, earlier = Points.read(previous / POINTS), _load(previous)[1]

    points, before = sample(detector, labels, card.classes, earlier)
    parts = [points.thinned()]
    if old and before is not None:
        every = 1 + len(before) // DRIFT_POINTS
        known = before[::every].float(), points.features[::every].float()
        drift = linear_drift(*known, old.features.float(), card.recipe.channels)
        parts.append(old._replace(features=(old.features + drift).half()))
    points = Points.joined(parts)
    if old_card and scarce(labels, old_card.classes, card.groups[-1]):
        count = fit(detector.class_layer, points)
        log.info(f"Fitted {count} of {len(card.classes)} classes again, to {len(points.classes)} points")
    folder.save_changed(out, model, detector, "refit")
    points.thinned().write(out / POINTS)


def _load(model: Path) -> tuple[Card, GFL]:
    card, detector = folder.load(model)
    if not isinstance(detector, GFL):
        raise UserError(f"{model} is a {card.detector}, and `refit` works on gfl alone.")
    return card, detector.place(hardware.prepare_device()).eval()
