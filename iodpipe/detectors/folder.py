"""A model folder: all that it takes to predict with a model, or to teach it more classes."""

import shutil
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from iodpipe.detectors.card import CARD, HISTORY, WEIGHTS, Card, damaged
from iodpipe.detectors.detector import Detector, load_exactly
from iodpipe.errors import UserError
from iodpipe.formats import provenance


def untrained(card: Card) -> Detector:
    return Detector.build(card.detector, card.recipe, len(card.classes), card.assigner)


def save(folder: Path, card: Card, detector: Detector) -> None:
    # Copies, since layers may share a weight, which safetensors refuses.
    state = {key: value.cpu().contiguous().clone() for key, value in detector.model.state_dict().items()}
    (folder / WEIGHTS).write_bytes(safetensors.torch.save(state))
    (folder / CARD).write_text(card.model_dump_json(indent=2), encoding="utf-8")


def save_changed(folder: Path, original: Path, detector: Detector, stage: str) -> None:
    """A model whose weights a stage has changed since its training, whose record it keeps."""
    card = Card.read(original)
    save(folder, card.model_copy(update={"provenance": card.provenance | {stage: provenance()}}), detector)
    if (original / HISTORY).exists():
        shutil.copyfile(original / HISTORY, folder / HISTORY)


def read(folder: Path) -> tuple[Card, dict[str, Tensor]]:
    card = Card.read(folder)
    try:
        return card, safetensors.torch.load_file(folder / WEIGHTS)
    except SafetensorError as error:
        raise damaged(folder, error) from None


def load(folder: Path) -> tuple[Card, Detector]:
    card, weights = read(folder)
    detector = untrained(card)
    load_exactly(detector.model, weights, str(folder / WEIGHTS))
    return card, detector


def read_previous(model: Path, previous: Path) -> tuple[Card, dict[str, Tensor]]:
    """`previous`, of which `model` must be a student."""
    card, (old_card, old) = Card.read(model), read(previous)
    if (old_card.detector, old_card.groups) != (card.detector, card.groups[:-1]):
        raise UserError(f"{model} is not a student of {previous}: it must know that model's classes first.")
    untrained(card).inherit(old)  # It refuses the weights of another recipe.
    return old_card, old
