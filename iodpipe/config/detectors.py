"""What can be known of each detector without importing torch: its recipes, and what it can run."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveInt

from iodpipe.config.recipes import Recipe, RecipeName

DetectorName = Literal["gfl", "faster_rcnn"]
AssignerName = Literal["atss", "dynamic", "max_iou"]


class GFLRecipe(Recipe):
    stacked_convs: PositiveInt = 2


class FasterRCNNRecipe(Recipe):
    finest_stride: Literal[4, 8] = 8
    fc_channels: PositiveInt = 512
    proposals: PositiveInt = 200
    rois: PositiveInt = 96
    roi_samples: NonNegativeInt = 1


@dataclass(frozen=True)
class DetectorKind:
    recipes: dict[RecipeName, Recipe]
    assigners: tuple[AssignerName, ...]
    """The first is the default for methods, and the last for the base model."""
    two_stage: bool = False
    increments: dict[RecipeName, dict[str, Any]] = field(default_factory=dict)
    """How a recipe's schedule differs after step 0."""


_RESNET_50_WITH_SGD: dict[str, Any] = {
    "depth": 50,
    "train_norm": True,
    "channels": 256,
    "warmup": 500,
    "optimizer": "SGD",
    "weight_decay": 1e-4,
    "max_grad_norm": None,
}

DETECTORS: dict[DetectorName, DetectorKind] = {
    "gfl": DetectorKind(
        recipes={
            "small": GFLRecipe(),
            "paper": GFLRecipe(
                **_RESNET_50_WITH_SGD,
                weights="timm/resnet50.tv_in1k",
                stacked_convs=4,
                image_size=1333,
                short_side=800,
                batch_size=16,
                drop_after=(8, 11),
                lr=0.01,
                backbone_lr_scale=1,
            ),
        },
        assigners=("dynamic", "atss"),
    ),
    "faster_rcnn": DetectorKind(
        recipes={
            "small": FasterRCNNRecipe(),
            # The published schedule repeats the data three times in each of its 12, and later 5, epochs.
            "paper": FasterRCNNRecipe(
                **_RESNET_50_WITH_SGD,
                weights="timm/resnet50.tv2_in1k",
                finest_stride=4,
                fc_channels=1024,
                proposals=1000,
                rois=512,
                roi_samples=0,
                image_size=1000,
                short_side=600,
                epochs=36,
                drop_after=(21, 30),
                lr=0.02,
                backbone_lr_scale=0.01,
            ),
        },
        increments={"paper": {"epochs": 15, "drop_after": (9,), "batch_size": 16, "backbone_lr_scale": 0.1}},
        assigners=("max_iou",),
        two_stage=True,
    ),
}
