"""A model folder: all that it takes to predict with a model, or to teach it more classes."""

from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from iodpipe.detectors.card import CARD, WEIGHTS, Card, damaged
from iodpipe.detectors.detector import Detector, load_exactly


def untrained(card: Card) -> Detector:
    return Detector.build(card.detector, card.recipe, len(card.classes), card.assigner)


def save(folder: Path, card: Card, detector: Detector) -> None:
    # Copies, since layers may share a weight, which safetensors refuses.
    state = {key: value.cpu().contiguous().clone() for key, value in detector.model.state_dict().items()}
    (folder / WEIGHTS).write_bytes(safetensors.torch.save(state))
    (folder / CARD).write_text(card.model_dump_json(indent=2), encoding="utf-8")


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
