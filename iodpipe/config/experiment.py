"""A whole config file."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeInt, PositiveInt, ValidationInfo, field_validator, model_validator

from iodpipe.config import scenario
from iodpipe.config.methods import Method
from iodpipe.config.recipes import AssignerName, Training
from iodpipe.config.settings import FolderName, Settings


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
    base_assigner: AssignerName = "atss"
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
