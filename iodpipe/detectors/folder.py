"""A model folder: all that it takes to predict with a model, or to teach it more classes."""

import shutil
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from iodpipe.detectors.card import CARD, HISTORY, WEIGHTS, Card, damaged
from iodpipe.detectors.detector import Detector
from iodpipe.detectors.weights import load_exactly
from iodpipe.storage.formats import provenance


def untrained(card: Card) -> Detector:
    return Detector.build(card.detector, card.recipe, card.base_outputs, card.assigner)


def save(folder: Path, card: Card, detector: Detector) -> None:
    write_weights(folder / WEIGHTS, detector.model.state_dict())
    write_card(folder, card)


def write_card(folder: Path, card: Card) -> None:
    (folder / CARD).write_text(card.model_dump_json(indent=2), encoding="utf-8")


def write_weights(file: Path, weights: dict[str, Tensor]) -> None:
    # Copies, since layers may share a weight, which safetensors refuses.
    copies = {key: value.cpu().contiguous().clone() for key, value in weights.items()}
    file.write_bytes(safetensors.torch.save(copies))


def save_changed(folder: Path, original: Path, detector: Detector, stage: str) -> None:
    """A model whose weights a stage has changed since its training, whose record it keeps."""
    card = Card.read(original)
    save(folder, card.model_copy(update={"provenance": card.provenance | {stage: provenance()}}), detector)
    if (original / HISTORY).exists():
        shutil.copyfile(original / HISTORY, folder / HISTORY)


def read(folder: Path) -> tuple[Card, dict[str, Tensor]]:
    return Card.read(folder), read_weights(folder / WEIGHTS)


def read_weights(file: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load_file(file)
    except SafetensorError as error:
        raise damaged(file.parent, error) from None


def load(folder: Path) -> tuple[Card, Detector]:
    """The base model. `branched.load` gives it with any branches."""
    card, weights = read(folder)
    detector = untrained(card)
    load_exactly(detector.model, weights, str(folder / WEIGHTS))
    return card, detector
