"""A model folder: all that it takes to predict with a model, or to teach it more classes."""

import json
from pathlib import Path
from typing import Any

from pydantic import SerializeAsAny, ValidationInfo, field_validator
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from iodpipe.config.detectors import AssignerName, DetectorName
from iodpipe.config.recipes import Recipe
from iodpipe.config.settings import Settings
from iodpipe.config.training import kind_of
from iodpipe.data.tables import require_known_format
from iodpipe.detectors.detector import Detector, load_exactly
from iodpipe.errors import UserError
from iodpipe.files import read_text

CARD, WEIGHTS, HISTORY = "model.json", "weights.safetensors", "history.parquet"


class Card(Settings):
    detector: DetectorName
    groups: list[list[str]]
    """The classes that each step added."""
    recipe: SerializeAsAny[Recipe]
    assigner: AssignerName
    seed: int
    provenance: dict[str, Any]

    @field_validator("recipe", mode="before")
    @classmethod
    def _of_this_detector(cls, given: Any, info: ValidationInfo) -> Recipe:
        return type(kind_of(info).recipes["small"]).model_validate(given)

    @property
    def classes(self) -> list[str]:
        return [name for group in self.groups for name in group]

    @property
    def step(self) -> int:
        return len(self.groups) - 1

    def untrained(self) -> Detector:
        return Detector.build(self.detector, self.recipe, len(self.classes), self.assigner)


def save(folder: Path, card: Card, detector: Detector) -> None:
    state = {key: value.cpu().contiguous() for key, value in detector.model.state_dict().items()}
    save_file(state, folder / WEIGHTS)
    (folder / CARD).write_text(card.model_dump_json(indent=2), encoding="utf-8")
    (folder / WEIGHTS).chmod((folder / CARD).stat().st_mode)  # safetensors ignores the umask.


def read(folder: Path) -> tuple[Card, dict[str, Tensor]]:
    if not (folder / CARD).is_file():
        raise UserError(f"{folder} is not a model folder: it has no {CARD}. Give one such as …/step1/model.")
    try:
        content = json.loads(read_text(folder / CARD))
        require_known_format(folder / CARD, content["provenance"])
        return Card.parse(content, str(folder / CARD)), load_file(folder / WEIGHTS)
    except (json.JSONDecodeError, KeyError, SafetensorError) as error:
        raise UserError(f"The model in {folder} is damaged ({error}). Copy or train it again.") from None


def load(folder: Path) -> tuple[Card, Detector]:
    card, weights = read(folder)
    detector = card.untrained()
    load_exactly(detector.model, weights, str(folder / WEIGHTS))
    return card, detector
