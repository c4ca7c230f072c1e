"""Which model is trained, and how: the part of an experiment that `iodpipe train` takes too."""

from typing import Any, Self

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator, model_validator

from iodpipe.config.recipes import Recipe, RecipeName
from iodpipe.config.settings import Settings
from iodpipe.detectors.registry import DETECTORS, DetectorName, kind_of


class Training(Settings):
    detector: DetectorName = "gfl"
    recipe: RecipeName = "small"
    train: SerializeAsAny[Recipe] = Field(default_factory=dict, validate_default=True)
    assigner: str = Field(None, validate_default=True)

    @field_validator("train", mode="before")
    @classmethod
    def _over_recipe(cls, given: Any, info: ValidationInfo) -> Recipe:
        return base_recipe(info).overridden({} if given is None else given)

    @field_validator("assigner", "base_assigner", mode="before", check_fields=False)
    @classmethod
    def _of_this_detector(cls, given: Any, info: ValidationInfo) -> Any:
        offered = kind_of(info).assigners
        if given is None:
            as_in_mmdet = info.field_name == "base_assigner" and info.data.get("recipe") != "foundation"
            return offered[-1 if as_in_mmdet else 0]
        if given not in offered:
            raise ValueError(f"this detector has no assigner {given!r}. Choose from: {', '.join(offered)}.")
        return given

    @model_validator(mode="after")
    def _has_a_network(self) -> Self:
        if (kind := DETECTORS[self.detector]).is_foreign and not getattr(self.train, "network", None):
            raise ValueError(f"detector: say which model of {self.detector} it is, with `{kind.named_by}`.")
        return self


def base_recipe(info: ValidationInfo, later: bool = False) -> Recipe:
    """Before the user's overrides: the named recipe, perhaps as it is after step 0, under a start model's."""
    kind, name = kind_of(info), info.data.get("recipe", "small")
    recipe = kind.recipes[name].overridden(kind.increments.get(name, {}) if later else {})
    return recipe.overridden((info.context or {}).get("start", {}))
