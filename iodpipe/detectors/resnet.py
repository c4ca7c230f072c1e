"""The backbone and input statistics that the detectors share."""

from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from torch import nn

from iodpipe.config.recipes import Recipe
from iodpipe.data.canvas import STRIDE
from iodpipe.detectors.detector import load_exactly

IMAGENET_INPUT = {
    "type": "DetDataPreprocessor",
    "mean": [123.675, 116.28, 103.53],
    "std": [58.395, 57.12, 57.375],
    "bgr_to_rgb": True,
    "pad_size_divisor": STRIDE,
}


def mmdet_config(recipe: Recipe) -> dict[str, Any]:
    """Without ImageNet weights there is nothing worth freezing."""
    pretrained = recipe.weights is not None
    return {
        "type": "ResNet",
        "depth": recipe.depth,
        "base_channels": recipe.width,
        "frozen_stages": 1 if pretrained else -1,
        "norm_cfg": {"type": "BN", "requires_grad": recipe.train_norm or not pretrained},
        "norm_eval": pretrained,
    }


def out_channels(recipe: Recipe) -> list[int]:
    expansion = 4 if recipe.depth >= 50 else 1
    return [recipe.width * expansion * 2**stage for stage in range(4)]


def load_imagenet(backbone: nn.Module, file: Path) -> None:
    weights = {key: value for key, value in load_file(file).items() if not key.startswith("fc.")}
    load_exactly(backbone, weights, str(file))
