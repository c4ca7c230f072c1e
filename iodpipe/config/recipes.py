"""A recipe is a model's size and its training budget."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from iodpipe.config.settings import Fraction, Settings

RecipeName = Literal["small", "paper", "foundation"]


def imagenet_name(depth: int) -> str:
    return f"timm/resnet{depth}.tv_in1k"


class Pixels(Settings):
    """How a model's input is normalised, channel by channel in the model's own order."""

    mean: tuple[float, float, float] = (123.675, 116.28, 103.53)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (58.395, 57.12, 57.375)
    bgr: bool = False


class Backbone(Settings):
    """A relative of the ResNet, in mmdet's terms."""

    type: Literal["ResNet", "ResNetV1d", "ResNeXt"] = "ResNet"
    style: Literal["pytorch", "caffe"] = "pytorch"
    groups: PositiveInt | None = None
    base_width: PositiveInt | None = None


class Augment(Settings):
    """How a training image is changed each time that it is seen."""

    flip: bool = True
    scale: tuple[Annotated[float, Field(ge=0.1)], Annotated[float, Field(le=4)]] = (1, 1)
    crop: Fraction = 0
    colour: Annotated[float, Field(ge=0, lt=1)] = 0

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.scale[0] > self.scale[1]:
            raise ValueError(f"`scale` is {list(self.scale)}. Give the smaller factor first.")
        return self

    @property
    def is_random(self) -> bool:
        """Whether an image has more views than its plain and its mirrored one."""
        return self.scale != (1, 1) or self.crop > 0 or self.colour > 0


class Recipe(Settings):
    """What every detector has. The defaults, here and in each detector's subclass, are the recipe `small`."""

    depth: Literal[18, 34, 50, 101] = 18
    # oneDNN corrupts memory in the backward pass of a strided 1 × 1 convolution of 8 or 12 channels.
    width: Annotated[int, Field(ge=16, multiple_of=16)] = 64
    weights: str | None = "timm/resnet18.tv_in1k"
    train_norm: bool = False
    channels: Annotated[int, Field(ge=64, multiple_of=32)] = 96  # GFL's head normalises in 32 groups.
    backbone: str | Backbone | None = Field(None, exclude_if=lambda given: given is None)
    """A name in timm, or the ResNet of a model that was trained elsewhere."""
    pixels: Pixels | None = Field(None, exclude_if=lambda given: given is None)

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
    max_grad_norm: PositiveFloat | None = 35.0
    precision: Literal["auto", "fp32"] = "auto"
    augment: Augment = Field(Augment(), exclude_if=lambda given: given == Augment())

    @field_validator("augment", mode="before")
    @classmethod
    def _none_at_all(cls, given: Any) -> Any:
        return Augment(flip=False) if given is None else given

    @field_validator("backbone", mode="before")
    @classmethod
    def _name_or_resnet(cls, given: Any) -> Any:
        """pydantic would report a fault once for each member of the union."""
        if isinstance(given, str):
            return given.removeprefix("timm/")
        return given and Backbone.model_validate(given)

    @model_validator(mode="after")
    def _weights_fit(self) -> Self:
        if self.weights and self.width != 64:
            raise ValueError("ImageNet weights fit only `width: 64`. Set `weights: null` to train without.")
        return self

    @property
    def timm_name(self) -> str | None:
        return self.backbone if isinstance(self.backbone, str) else None

    @property
    def fixed_size(self) -> tuple[int, int] | None:
        """The width and height of every image, if the model doesn't keep their shape."""
        return None

    @property
    def size_limits(self) -> tuple[int, int]:
        """Of the long and the short side."""
        return self.image_size, self.short_side or self.image_size

    @property
    def _usual_weights(self) -> str:
        return f"timm/{self.timm_name}" if self.timm_name else imagenet_name(self.depth)

    def overridden(self, overrides: Any) -> Self:
        """Unless set, the drops follow `epochs`, the short side `image_size`, the weights the backbone."""
        if not isinstance(overrides, dict):
            raise ValueError(f"{overrides!r} must be a mapping, such as {{epochs: 4}}.")
        if isinstance(augment := overrides.get("augment"), dict):
            overrides = overrides | {"augment": self.augment.model_dump() | augment}
        new = self.model_validate(self.model_dump() | overrides)
        if "drop_after" in overrides and max(new.drop_after, default=0) > new.epochs:
            raise ValueError(
                f"`drop_after` is {list(new.drop_after)}, but there are only {new.epochs} epochs."
            )
        following = {
            "drop_after": tuple(max(1, round(drop * new.epochs / self.epochs)) for drop in self.drop_after),
            "short_side": self.short_side and round(self.short_side * new.image_size / self.image_size),
            "weights": self.weights if new._usual_weights == self._usual_weights else new._usual_weights,
        }
        return new.model_copy(update={key: value for key, value in following.items() if key not in overrides})


SCHEDULE_KEYS = [
    "batch_size",
    "epochs",
    "drop_after",
    "warmup",
    "optimizer",
    "lr",
    "backbone_lr_scale",
    "weight_decay",
    "max_grad_norm",
    "augment",
]
"""The settings that may differ between a model and its student."""
