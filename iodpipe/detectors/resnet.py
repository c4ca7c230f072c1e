"""The ResNet with a feature pyramid that the detectors share."""

from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from iodpipe.config.recipes import Recipe
from iodpipe.data.canvas import STRIDE
from iodpipe.detectors.detector import load_exactly
from iodpipe.errors import UserError


def mmdet_config(recipe: Recipe, **pyramid: Any) -> dict[str, Any]:
    """A model's preprocessor, backbone and FPN."""
    pretrained = recipe.weights is not None  # Otherwise there is nothing worth freezing.
    expansion = 4 if recipe.depth >= 50 else 1
    stage_channels = [recipe.width * expansion * 2**stage for stage in range(4)]
    return {
        "data_preprocessor": {
            "type": "DetDataPreprocessor",
            "mean": [123.675, 116.28, 103.53],
            "std": [58.395, 57.12, 57.375],
            "bgr_to_rgb": True,
            "pad_size_divisor": STRIDE,
        },
        "backbone": {
            "type": "ResNet",
            "depth": recipe.depth,
            "base_channels": recipe.width,
            "frozen_stages": 1 if pretrained else -1,
            "norm_cfg": {"type": "BN", "requires_grad": recipe.train_norm or not pretrained},
            "norm_eval": pretrained,
        },
        "neck": {"type": "FPN", "in_channels": stage_channels, "out_channels": recipe.channels, **pyramid},
    }


def load_imagenet(backbone: nn.Module, file: Path) -> None:
    try:
        weights = {key: value for key, value in load_file(file).items() if not key.startswith("fc.")}
    except SafetensorError as error:
        raise UserError(f"{file} is not a whole safetensors file ({error}). Download it again.") from None
    load_exactly(backbone, weights, str(file))
