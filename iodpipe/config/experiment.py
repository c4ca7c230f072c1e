"""A whole config file."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveInt,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from iodpipe.config import scenario
from iodpipe.config.detectors import DETECTORS, AssignerName
from iodpipe.config.methods import PRESETS, Method
from iodpipe.config.recipes import SCHEDULE_KEYS, Recipe
from iodpipe.config.settings import FolderName, Settings
from iodpipe.config.training import Training, kind_of


class Scenes(Settings):
    """Generated images of shapes."""

    scenes: PositiveInt
    size: Annotated[int, Field(ge=64, le=4096)] = 128
    seed: NonNegativeInt = 0


Source = Path | Scenes


class Data(Settings):
    train: Source
    val: Source
    test: Source | None = None

    @field_validator("train", "val", "test", mode="before")
    @classmethod
    def _source(cls, given: Any, info: ValidationInfo) -> Source | None:
        if isinstance(given, dict):
            return Scenes.model_validate(
                {"seed": list(cls.model_fields).index(str(info.field_name)), **given}
            )
        if isinstance(given, str | Path) and str(given).strip():
            return Path(given).expanduser()
        if given is None and info.field_name == "test":
            return None
        raise ValueError(f"{given!r} must be one path.")


class Experiment(Training):
    name: FolderName
    data: Data
    data_root: Path = Path()
    classes: scenario.ClassOrder = "alphabetical"
    steps: scenario.Steps
    images: scenario.Protocol = "with_new_classes"
    increment: SerializeAsAny[Recipe]
    base_assigner: AssignerName = Field(None, validate_default=True)
    methods: list[Method] = Field(["psedet"], min_length=1, validate_default=True)
    seeds: list[Annotated[int, Field(ge=0, lt=2**32)]] = Field([0], min_length=1)
    threads: PositiveInt | None = None
    shard_size: PositiveInt = 10_000

    _order = field_validator("classes", mode="before")(scenario.parse_order)
    _steps = field_validator("steps", mode="before")(scenario.parse_steps)

    @field_validator("methods", "seeds", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return given if isinstance(given, list) else [given]

    @model_validator(mode="before")
    @classmethod
    def _pair_overrides(cls, given: Any) -> Any:
        """`train` holds in every step, and `increment` then overrides it after step 0."""
        return given | {"increment": (given.get("train") or {}, given.get("increment") or {})}

    @field_validator("increment", mode="before")
    @classmethod
    def _after_step_0(cls, given: tuple[Any, Any], info: ValidationInfo) -> Recipe:
        kind, name = kind_of(info), info.data.get("recipe", "small")
        recipe = kind.recipes[name].overridden(kind.increments.get(name, {}))
        if "train" not in info.data:  # Its fault is reported already.
            return recipe
        recipe = recipe.overridden(given[0]).overridden(given[1])
        for key, value in recipe:
            if key not in SCHEDULE_KEYS and value != getattr(info.data["train"], key):
                raise ValueError(
                    f"`{key}` can't change between steps. These can: {', '.join(SCHEDULE_KEYS)}."
                )
        return recipe

    @model_validator(mode="after")
    def _methods_fit_detector(self) -> Self:
        for method in self.methods:
            if method.needs_two_stages and not DETECTORS[self.detector].two_stage:
                others = ", ".join(name for name, kind in DETECTORS.items() if kind.two_stage)
                presets = ", ".join(
                    name for name in PRESETS if not Method.model_validate(name).needs_two_stages
                )
                raise ValueError(
                    f"methods: {method.name} needs a two-stage detector. Set `detector: {others}`, "
                    f"which runs every method, or choose one that {self.detector} runs: {presets}."
                )
        return self

    @model_validator(mode="after")
    def _no_folder_twice(self) -> Self:
        for key, values in (("methods", [method.name for method in self.methods]), ("seeds", self.seeds)):
            if len(set(values)) < len(values):
                raise ValueError(f"{key}: {values} has a repeat. Each needs a results folder of its own.")
        return self

    @model_validator(mode="after")
    def _one_class_order(self) -> Self:
        if isinstance(self.steps, list) and self.classes != "alphabetical":
            raise ValueError("`classes` has no effect when `steps` names the classes. Remove it.")
        return self

    @property
    def sources(self) -> dict[str, Source]:
        """By split: train, val and perhaps test."""
        root = self.data_root.expanduser()
        return {split: root / at if isinstance(at, Path) else at for split, at in self.data if at is not None}

    @property
    def scenario(self) -> str:
        return self.steps if isinstance(self.steps, str) else "+".join(map(str, scenario.sizes(self.steps)))
