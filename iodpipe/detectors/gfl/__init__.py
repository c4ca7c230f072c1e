"""GFL (Li et al., 2020): a dense detector whose class score also estimates its box's IoU."""

from pydantic import PositiveInt

from iodpipe.config.recipes import Recipe
from iodpipe.detectors.kind import FOUNDATION, RESNET_50_WITH_SGD, DetectorKind


class GFLRecipe(Recipe):
    stacked_convs: PositiveInt = 2


KIND = DetectorKind(
    mmdet_type="GFL",
    recipes={
        "small": GFLRecipe(),
        "foundation": GFLRecipe(**FOUNDATION, channels=64, lr=2e-3),
        "paper": GFLRecipe(
            **RESNET_50_WITH_SGD,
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
)
