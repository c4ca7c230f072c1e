"""Faster R-CNN with FPN: one network proposes regions, and a head classifies and refines each."""

from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from iodpipe.config.recipes import Recipe
from iodpipe.detectors.kind import FOUNDATION, RESNET_50_WITH_SGD, DetectorKind


class FasterRCNNRecipe(Recipe):
    finest_stride: Literal[4, 8] = 8
    fc_channels: PositiveInt = 512
    proposals: PositiveInt = 200
    rois: PositiveInt = 96
    roi_samples: NonNegativeInt = 1


KIND = DetectorKind(
    mmdet_type="FasterRCNN",
    recipes={
        "small": FasterRCNNRecipe(),
        "foundation": FasterRCNNRecipe(**FOUNDATION),
        # The published schedule repeats the data three times in each of its 12, and later 5, epochs.
        "paper": FasterRCNNRecipe(
            **RESNET_50_WITH_SGD,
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
)
