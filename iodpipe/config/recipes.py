"""A recipe is a model's size and its training budget."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from iodpipe.config.settings import Settings

DetectorName = Literal["gfl"]
RecipeName = Literal["small", "paper"]
AssignerName = Literal["atss", "dynamic"]


class Recipe(Settings):
    """The defaults are the recipe `small`."""

    depth: Literal[18, 34, 50, 101] = 18
    # oneDNN corrupts memory in the backward pass of a strided 1 × 1 convolution of 8 or 12 channels.
    width: Annotated[int, Field(ge=16, multiple_of=16)] = 64
    weights: str | None = "timm/resnet18.tv_in1k"
    train_norm: bool = False
    channels: Annotated[int, Field(ge=64, multiple_of=32)] = 96  # The head normalises in 32 groups.
    stacked_convs: PositiveInt = 2

    image_size: Annotated[int, Field(ge=32, le=4096)] = 320
    short_side: PositiveInt | None = None
    batch_size: PositiveInt = 8
    epochs: PositiveInt = 12
    drop_after: tuple[PositiveInt, ...] = (9,)
    warmup: NonNegativeInt = 50
    optimizer: Literal["AdamW", "SGD"] = "AdamW"
    lr: PositiveFloat = 1e-3
    backbone_lr_scale: NonNegativeFloat = 0.1
    weight_decay: NonNegativeFloat = 0.05
    max_grad_norm: PositiveFloat | None = 35
    precision: Literal["auto", "fp32"] = "auto"

    @model_validator(mode="after")
    def _weights_fit(self) -> Self:
        if self.weights and self.width != 64:
            raise ValueError("ImageNet weights fit only `width: 64`. Set `weights: null` to train without.")
        return self


RECIPES: dict[RecipeName, Recipe] = {
    "small": Recipe(),
    "paper": Recipe(
        depth=50,
        weights="timm/resnet50.tv_in1k",
        train_norm=True,
        channels=256,
        stacked_convs=4,
        image_size=1333,
        short_side=800,
        batch_size=16,
        drop_after=(8, 11),
        warmup=500,
        optimizer="SGD",
        lr=0.01,
        backbone_lr_scale=1,
        weight_decay=1e-4,
        max_grad_norm=None,
    ),
}


def with_overrides(name: RecipeName, overrides: Any) -> Recipe:
    """The drops follow `epochs`, the short side `image_size` and the weights `depth`, unless set too."""
    if not isinstance(overrides, dict):
        raise ValueError(f"{overrides!r} must be a mapping, such as {{epochs: 4}}.")
    base = RECIPES[name]
    new = Recipe.model_validate(base.model_dump() | overrides)
    if "drop_after" in overrides and max(new.drop_after, default=0) > new.epochs:
        raise ValueError(f"`drop_after` is {list(new.drop_after)}, but there are only {new.epochs} epochs.")
    following = {
        "drop_after": tuple(round(drop * new.epochs / base.epochs) for drop in base.drop_after),
        "short_side": base.short_side and round(base.short_side * new.image_size / base.image_size),
        "weights": f"timm/resnet{new.depth}.tv_in1k",
    }
    return new.model_copy(update={key: value for key, value in following.items() if key not in overrides})


class Training(Settings):
    """The part of an experiment that `iodpipe train` takes too."""

    detector: DetectorName = "gfl"
    recipe: RecipeName = "small"
    train: Recipe = Field(default_factory=dict, validate_default=True)
    assigner: AssignerName = "dynamic"

    @field_validator("train", mode="before")
    @classmethod
    def _over_recipe(cls, given: Any, info: ValidationInfo) -> Recipe:
        return with_overrides(info.data.get("recipe", "small"), {} if given is None else given)
