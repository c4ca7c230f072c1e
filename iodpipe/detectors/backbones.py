"""The backbones and necks that the detectors share: a ResNet with a pyramid, or a frozen model from timm."""

from pathlib import Path
from typing import Any

from mmengine import ConfigDict
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from iodpipe.config.recipes import Backbone, Pixels, Recipe, imagenet_name
from iodpipe.data.canvas import STRIDE
from iodpipe.detectors import foundation, mmdet_compat  # noqa: F401
from iodpipe.detectors.weights import load_exactly
from iodpipe.messages.errors import UserError, suggestion


def stage_channels(recipe: Recipe) -> list[int]:
    if recipe.timm_name:
        return [foundation.STEM_CHANNELS, *_layout(recipe.timm_name).channels]
    expansion = 4 if recipe.depth >= 50 else 1
    return [recipe.width * expansion * 2**stage for stage in range(4)]


def _layout(name: str) -> foundation.Layout:
    import timm

    if not timm.is_model(name):
        raise UserError(f"train.backbone: timm has no '{name}'. {suggestion(name, timm.list_models())}")
    try:
        return foundation.layout(name)
    except (AttributeError, IndexError, RuntimeError) as error:
        raise UserError(f"train.backbone: timm gives no feature maps of '{name}': {error}") from None


def mmdet_config(recipe: Recipe, first_stage: int = 0, **neck: Any) -> dict[str, Any]:
    """A model's preprocessor, backbone and neck. A ResNet's is an FPN, unless it has another `type`."""
    pixels = recipe.pixels or Pixels()
    preprocessor = {
        "type": "DetDataPreprocessor",
        "mean": list(pixels.mean),
        "std": list(pixels.std),
        "bgr_to_rgb": not pixels.bgr,
        "pad_size_divisor": STRIDE,
    }
    parts = _on_timm if recipe.timm_name else _on_resnet
    return {"data_preprocessor": preprocessor, **parts(recipe, first_stage, neck)}


def _on_timm(recipe: Recipe, first_stage: int, neck: dict[str, Any]) -> dict[str, Any]:
    return {
        "backbone": {"type": foundation.FoundationBackbone.__name__, "name": recipe.timm_name},
        "neck": {
            "type": foundation.FoundationNeck.__name__,
            "in_channels": stage_channels(recipe),
            "out_channels": recipe.channels,
            "finest_stride": 4 * 2 ** (first_stage + neck.get("start_level", 0)),
            "num_outs": neck["num_outs"],
        },
    }


def _on_resnet(recipe: Recipe, first_stage: int, neck: dict[str, Any]) -> dict[str, Any]:
    pretrained = recipe.weights is not None  # Otherwise there is nothing worth freezing.
    return {
        "backbone": {
            **Backbone.model_validate(recipe.backbone or {}).model_dump(exclude_none=True),
            "depth": recipe.depth,
            "base_channels": recipe.width,
            "out_indices": tuple(range(first_stage, 4)),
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
    if given.type == foundation.FoundationBackbone.__name__:
        return {"backbone": given.name, "channels": config.neck.out_channels}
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


def read_pretrained(file: Path) -> dict[str, Tensor]:
    try:
        return load_file(file)
    except SafetensorError as error:
        raise UserError(f"{file} is not a whole safetensors file ({error}). Download it again.") from None


def load_imagenet(backbone: nn.Module, file: Path) -> None:
    weights = {key: value for key, value in read_pretrained(file).items() if not key.startswith("fc.")}
    if isinstance(backbone, foundation.FoundationBackbone):
        backbone, weights = backbone.timm, _for_timm(backbone.timm, weights)
    load_exactly(backbone, weights, str(file))


def _for_timm(model: Any, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Without the classifier."""
    named = model.pretrained_cfg.get("classifier") or ()
    heads = tuple(f"{name}." for name in ([named] if isinstance(named, str) else named))
    return {key: weight for key, weight in weights.items() if not key.startswith(heads)}
