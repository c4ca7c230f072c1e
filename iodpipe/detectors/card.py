"""A model folder's file names, and its `model.json`, which can be read without torch."""

import json
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator

from iodpipe.config.recipes import Recipe
from iodpipe.config.scenario import classes_of
from iodpipe.config.settings import Settings
from iodpipe.detectors.gfl import GFLRecipe
from iodpipe.detectors.registry import DetectorName, kind_of
from iodpipe.messages.errors import UserError
from iodpipe.storage.copies import features_folder
from iodpipe.storage.files import read_text
from iodpipe.storage.formats import require_known_format

CARD, WEIGHTS, HISTORY = "model.json", "weights.safetensors", "history.parquet"
PROTOTYPES = "prototypes.safetensors"
BRANCH_BACKBONE = "branch_backbone.safetensors"
BRANCHES, STATISTICS = "branches.safetensors", "class_statistics.safetensors"


class _Network(Settings):
    detector: DetectorName
    recipe: SerializeAsAny[Recipe]

    @field_validator("recipe", mode="before")
    @classmethod
    def _of_this_detector(cls, given: Any, info: ValidationInfo) -> Recipe:
        return type(kind_of(info).recipes["small"]).model_validate(given)


class BranchCard(_Network):
    """A detector that a step put beside the model before it."""

    old_classes: int
    """How many classes that model had."""
    classes: list[int]
    """The branch's outputs, as indices in learning order."""
    shared_stages: Annotated[int, Field(ge=0, le=4)]
    """How many stages of the shared backbone it runs on. It has its own copy of the rest."""
    gated: bool
    """Whether it has a junction. Otherwise its boxes are added as they are."""


class Card(_Network):
    """`detector` and `recipe` are those of the base model, which is all of a model without branches."""

    groups: list[list[str]]
    """The classes that each step added."""
    assigner: str
    seed: int
    provenance: dict[str, Any]
    branches: list[BranchCard] = Field([], exclude_if=lambda given: not given)
    branch_backbone: GFLRecipe | None = Field(None, exclude_if=lambda given: given is None)
    """The backbone that the branches share, and their image size, if not the base model's."""
    renumbering: list[list[int]] = Field([], exclude_if=lambda given: not given)
    """After the base model and after each branch: each class's new index, −1 if dropped, or nothing."""

    @staticmethod
    def read(folder: Path) -> "Card":
        if folder.is_symlink() and not folder.exists():
            raise UserError(f"{folder} is a broken link. Run its experiment once more, and copy it again.")
        if (folder / "checkpoint.pth").exists():
            raise UserError(f"{folder} is for mmdet. Start from it as {{config: …, checkpoint: …}}.")
        if not (folder / CARD).is_file():
            raise UserError(
                f"{folder} is not a model folder: it has no {CARD}. Give one such as …/step1/model."
            )
        try:
            content = json.loads(read_text(folder / CARD))
            require_known_format(folder / CARD, content["provenance"])
        except (json.JSONDecodeError, KeyError, TypeError) as error:
            raise damaged(folder, error) from None
        return Card.parse(content, str(folder / CARD))

    @property
    def classes(self) -> list[str]:
        return classes_of(self.groups)

    @property
    def is_plain(self) -> bool:
        """Whether the base model is all of it."""
        return not (self.branches or self.renumbering)

    @property
    def base_outputs(self) -> int:
        """How many classes the base model was trained with."""
        return len(self.renumbered_after(0)) or (
            self.branches[0].old_classes if self.branches else len(self.classes)
        )

    def renumbered_after(self, branches: int) -> list[int]:
        return self.renumbering[branches] if branches < len(self.renumbering) else []

    def base_rows(self) -> list[int]:
        """For each of the first classes, which the base model knows, its first output."""
        indices = list(range(self.base_outputs))
        for new in filter(None, self.renumbering):
            indices = [index if index < 0 else new[index] for index in indices]
        return [indices.index(index) for index in range(max(indices) + 1)]

    @property
    def step(self) -> int:
        return len(self.groups) - 1


def features_file(model: Path, name: str) -> Path:
    """It lies in the model's folder in the store, and beside it in an experiment's results."""
    return model / name if (model / name).exists() else features_folder(model) / name


def damaged(folder: Path, error: Exception) -> UserError:
    return UserError(f"The model in {folder} is damaged ({error}). Copy or train it again.")
