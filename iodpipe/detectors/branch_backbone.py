"""A frozen backbone that a model's branches share, where they can't use the base model's."""

from pathlib import Path

import torch

from iodpipe.config.recipes import Recipe
from iodpipe.detectors import folder
from iodpipe.detectors.card import BRANCH_BACKBONE, Card
from iodpipe.detectors.detector import Detector
from iodpipe.detectors.weights import load_exactly


def build(recipe: Recipe) -> Detector:
    """A GFL that has only its `stages`, so that its weights have the names of a branch's."""
    detector = Detector.build("gfl", recipe, 1, "atss")
    del detector.model.neck, detector.model.bbox_head
    return detector


def load(model: Path, card: Card) -> Detector | None:
    if not card.branch_backbone:
        return None
    detector = build(card.branch_backbone)
    load_exactly(detector.model, folder.read_weights(model / BRANCH_BACKBONE), str(model / BRANCH_BACKBONE))
    return detector


def add(model: Path, recipe: Recipe, pretrained: Path | None) -> None:
    """To a model folder that is being made."""
    torch.manual_seed(0)
    detector = build(recipe)
    if pretrained:
        detector.load_pretrained(pretrained)
    folder.write_weights(model / BRANCH_BACKBONE, detector.model.state_dict())
    folder.write_card(model, Card.read(model).model_copy(update={"branch_backbone": recipe}))
