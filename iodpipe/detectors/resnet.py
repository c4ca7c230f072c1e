"""The ResNet with a feature pyramid that the detectors share."""

from pathlib import Path
from typing import Any

from mmengine import ConfigDict
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from iodpipe.config.recipes import Backbone, Pixels, Recipe, imagenet_name
from iodpipe.data.canvas import STRIDE
from iodpipe.detectors.detector import load_exactly
from iodpipe.messages.errors import UserError


def stage_channels(recipe: Recipe) -> list[int]:
    expansion = 4 if recipe.depth >= 50 else 1
    return [recipe.width * expansion * 2**stage for stage in range(4)]


def mmdet_config(recipe: Recipe, first_stage: int = 0, **neck: Any) -> dict[str, Any]:
    """A model's preprocessor, backbone and neck, which is an FPN unless it has another `type`."""
    pretrained = recipe.weights is not None  # Otherwise there is nothing worth freezing.
    pixels, stages = recipe.pixels or Pixels(), tuple(range(first_stage, 4))
    return {
        "data_preprocessor": {
            "type": "DetDataPreprocessor",
            "mean": list(pixels.mean),
            "std": list(pixels.std),
            "bgr_to_rgb": not pixels.bgr,
            "pad_size_divisor": STRIDE,
        },
        "backbone": {
            **(recipe.backbone or Backbone()).model_dump(exclude_none=True),
            "depth": recipe.depth,
            "base_channels": recipe.width,
            "out_indices": stages,
            "frozen_stages": 1 if pretrained else -1,
            "norm_cfg": {"type": "BN", "requires_grad": recipe.train_norm or not pretrained},
            "norm_eval": pretrained,
        },
        "neck": {
            "type": "FPN",
            "in_channels": stage_channels(recipe)[first_stage:],
            "out_channels": recipe.channels,
            **neck,
        },
    }


def recipe_of(config: ConfigDict) -> dict[str, Any]:
    """The reverse of `mmdet_config`."""
    given, scaling = config.backbone, config.data_preprocessor
    backbone = Backbone.parse({key: given[key] for key in Backbone.model_fields if key in given}, "backbone")
    swapped = scaling.get("bgr_to_rgb") or scaling.get("rgb_to_bgr")
    pixels = Pixels(mean=scaling.mean, std=scaling.std, bgr=not swapped)
    width = given.get("base_channels", 64)
    return {
        "depth": given.depth,
        "width": width,
        "weights": imagenet_name(given.depth) if width == 64 and given.get("norm_eval", True) else None,
        "train_norm": given.get("norm_cfg", {}).get("requires_grad", True),
        "channels": config.neck.out_channels,
        "backbone": None if backbone == Backbone() else backbone,
        "pixels": None if pixels == Pixels() else pixels,
    }


def load_imagenet(backbone: nn.Module, file: Path) -> None:
    try:
        weights = {key: value for key, value in load_file(file).items() if not key.startswith("fc.")}
    except SafetensorError as error:
        raise UserError(f"{file} is not a whole safetensors file ({error}). Download it again.") from None
    load_exactly(backbone, weights, str(file))
