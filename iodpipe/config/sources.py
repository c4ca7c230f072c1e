"""Where a config says that its data and its first model are."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from iodpipe.config.public import PUBLIC
from iodpipe.config.settings import Settings
from iodpipe.messages.errors import suggestion

SPLITS = ("train", "val", "test")


class Scenes(Settings):
    """Generated images of shapes."""

    scenes: PositiveInt
    size: Annotated[int, Field(ge=64, le=4096)] = 128
    seed: NonNegativeInt = 0


class Public(Settings):
    """A split of a data set that can be downloaded."""

    dataset: str
    split: str

    @model_validator(mode="after")
    def _exists(self) -> Self:
        if self.dataset not in PUBLIC:
            raise ValueError(f"there is no data set '{self.dataset}'. {suggestion(self.dataset, PUBLIC)}")
        if self.split not in (splits := PUBLIC[self.dataset].splits):
            raise ValueError(f"{self.dataset} has no split '{self.split}'. {suggestion(self.split, splits)}")
        return self


Source = Path | Scenes | Public


def _one_path(given: Any) -> Path:
    if isinstance(given, str | Path) and str(given).strip():
        return Path(given).expanduser()
    raise ValueError(f"{given!r} must be one path.")


UserPath = Annotated[Path, BeforeValidator(_one_path)]


def _mmdet_config(given: Any) -> Path:
    """mmdet::gfl/… is among those that mmdet ships. Finding it imports nothing."""
    if str(given).startswith("mmdet::") and (mmdet := find_spec("mmdet")):
        return Path(str(mmdet.origin)).parent / ".mim/configs" / str(given).removeprefix("mmdet::")
    return _one_path(given)


ConfigPath = Annotated[Path, BeforeValidator(_mmdet_config)]


class ConfiguredDetector(Settings):
    config: ConfigPath


class _Splits(Settings):
    @field_validator(*SPLITS, mode="before", check_fields=False)
    @classmethod
    def _source(cls, given: Any, info: ValidationInfo) -> Source | None:
        split = str(info.field_name)
        if isinstance(given, dict):
            if given.keys() & Public.model_fields:
                return Public.model_validate(given)
            return Scenes.model_validate({"seed": SPLITS.index(split), **given})
        return None if given is None and not cls.model_fields[split].is_required() else _one_path(given)

    def sources(self, root: Path) -> dict[str, Source]:
        """By split. A copy of a public data set under `root` is used in place of a download."""
        found = {split: at for split, at in self if split in SPLITS and at is not None}
        for split, at in found.items():
            if isinstance(at, Path):
                found[split] = root / at
            elif isinstance(at, Public):
                copy = root / PUBLIC[at.dataset].folder / PUBLIC[at.dataset].splits[at.split].source
                found[split] = copy if copy.exists() else at
        return found


class Data(_Splits):
    train: Source
    val: Source | None = None
    test: Source | None = None


class Batch(Data):
    """One step's own data."""

    classes: list[str] | None = None
    """Which of its new classes to learn, if not all."""
    complete: bool = False
    """Whether every object of every old class has a box too, as after a review."""
    unlabelled: UserPath | None = None
    """A folder of more images for the old models to label."""


class Start(_Splits):
    """A model that exists, and whatever is left of its data."""

    model: UserPath | None = None
    config: ConfigPath | None = None
    checkpoint: UserPath | None = None
    transformers: UserPath | None = Field(None, exclude_if=lambda given: given is None)
    ultralytics: UserPath | None = Field(None, exclude_if=lambda given: given is None)
    classes: list[str] | None = None
    keep: list[str] | None = Field(None, min_length=1, exclude_if=lambda given: given is None)
    drop: list[str] | None = Field(None, exclude_if=lambda given: given is None)
    train: Source | None = None
    val: Source | None = None

    @model_validator(mode="before")
    @classmethod
    def _bare_folder(cls, given: Any) -> Any:
        return {"model": given} if isinstance(given, str | Path) else given

    @model_validator(mode="after")
    def _one_model(self) -> Self:
        models = [self.model, self.checkpoint, self.transformers, self.ultralytics]
        if sum(map(bool, models)) != 1 or bool(self.config) != bool(self.checkpoint):
            raise ValueError(
                "give a model folder, {config: my.py, checkpoint: my.pth} from mmdet, "
                "{transformers: NAME_OR_FOLDER} or {ultralytics: best.pt}."
            )
        if self.classes and not self.checkpoint:
            raise ValueError("`classes` names an mmdet checkpoint's. To choose among a model's, use `keep`.")
        if self.keep and self.drop:
            raise ValueError("give `keep` or `drop`, not both.")
        return self

    @property
    def source(self) -> Path:
        """The model's folder, file or name."""
        return next(filter(None, [self.model, self.checkpoint, self.transformers, self.ultralytics]))

    @property
    def library(self) -> str | None:
        return "transformers" if self.transformers else "ultralytics" if self.ultralytics else None
