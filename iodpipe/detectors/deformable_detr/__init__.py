"""Deformable DETR (Zhu et al., 2021): queries that each attend to a few points, matched one to one."""

from typing import Self

from pydantic import PositiveInt, model_validator

from iodpipe.config.recipes import Recipe
from iodpipe.config.settings import Fraction
from iodpipe.detectors.kind import FOUNDATION, DetectorKind


class DeformableDETRRecipe(Recipe):
    encoder_layers: PositiveInt = 1
    decoder_layers: PositiveInt = 2
    ffn_channels: PositiveInt = 256
    queries: PositiveInt = 100
    dropout: Fraction = 0.0
    refine_boxes: bool = True
    encoder_proposals: bool = True
    iou_target: bool = True

    @model_validator(mode="after")
    def _variant_exists(self) -> Self:
        if self.encoder_proposals and (self.channels != 256 or not self.refine_boxes):
            raise ValueError("mmdet's `encoder_proposals` need `channels: 256` and `refine_boxes: true`.")
        return self


KIND = DetectorKind(
    mmdet_type="DeformableDETR",
    recipes={
        "small": DeformableDETRRecipe(channels=256, batch_size=4, lr=5e-4, max_grad_norm=0.1),
        "foundation": DeformableDETRRecipe(**FOUNDATION, channels=256, lr=5e-4, max_grad_norm=0.1),
        "paper": DeformableDETRRecipe(
            depth=50,
            weights="timm/resnet50.tv_in1k",
            channels=256,
            encoder_layers=6,
            decoder_layers=6,
            ffn_channels=1024,
            queries=300,
            dropout=0.1,
            image_size=1333,
            short_side=800,
            batch_size=32,
            epochs=50,
            drop_after=(40,),
            warmup=0,
            lr=2e-4,
            weight_decay=1e-4,
            max_grad_norm=0.1,
        ),
    },
    assigners=("hungarian",),
)
