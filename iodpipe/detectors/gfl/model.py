"""mmdet's GFL, with a loss and a decoding that take a whole batch at once."""

from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine import ConfigDict
from torch import Tensor

from iodpipe.detectors import backbones
from iodpipe.detectors.boxes import from_sides, giou, iou, sides
from iodpipe.detectors.detector import Detections, Detector, LossTerm, Targets
from iodpipe.detectors.gfl import GFLRecipe
from iodpipe.detectors.gfl.assigners import ANCHOR_STRIDES, Grid, assign
from iodpipe.detectors.losses import distribution_focal_loss, quality_focal_loss
from iodpipe.detectors.precision import keep_in_fp32
from iodpipe.detectors.pyramids import best_of, by_point, own_area

STRIDES = [8, 16, 32, 64, 128]
BINS = 17  # A box's side is a distribution over 0 to 16 strides from its point.
GIOU_WEIGHT, DFL_WEIGHT = 2.0, 0.25
BEST_PER_LEVEL = 1000


@MODELS.register_module("iodpipe_gfl")
class GFL(Detector):
    recipe: GFLRecipe
    nms_iou = 0.6
    traceable = True
    class_outputs = ("bbox_head.gfl_cls.weight", "bbox_head.gfl_cls.bias")

    def __init__(self, recipe: GFLRecipe, num_classes: int, assigner: str) -> None:
        super().__init__(recipe, num_classes, assigner)
        # With bf16 logits many scores would tie, and NMS, thresholds and AP all depend on their order.
        keep_in_fp32(self.class_layer, when=lambda: not self.model.training)

    @property
    def class_layer(self) -> torch.nn.Conv2d:
        return self.model.bbox_head.gfl_cls

    def mmdet_config(self, num_classes: int) -> dict[str, Any]:
        recipe = self.recipe
        anchors = {
            "ratios": [1.0],
            "octave_base_scale": ANCHOR_STRIDES,
            "scales_per_octave": 1,
            "strides": STRIDES,
        }
        neck = {"start_level": 0, "add_extra_convs": "on_output", "num_outs": len(STRIDES)}
        return {
            "type": "GFL",
            **backbones.mmdet_config(recipe, first_stage=1, **neck),
            "bbox_head": {
                "type": "GFLHead",
                "num_classes": num_classes,
                "in_channels": recipe.channels,
                "feat_channels": recipe.channels,
                "stacked_convs": recipe.stacked_convs,
                "reg_max": BINS - 1,
                "anchor_generator": {"type": "AnchorGenerator", **anchors},
                # The head reads from this that its scores are sigmoids, with no background row.
                "loss_cls": {"type": "QualityFocalLoss", "use_sigmoid": True},
            },
            "test_cfg": {"nms_pre": BEST_PER_LEVEL, "min_bbox_size": 0, **self.usual_output()},
        }

    @staticmethod
    def recipe_of(config: ConfigDict) -> dict[str, Any]:
        return {"stacked_convs": config.bbox_head.get("stacked_convs", 4)}

    def losses(self, pixels: Tensor, sizes: Tensor, targets: Targets) -> dict[str, LossTerm]:
        return dense_loss(*self.outputs(pixels, sizes), targets, self.assigner)

    def can_learn(self, boxes: Tensor) -> Tensor:
        """Only a point inside a box can learn it."""
        first_points = ((boxes[:, :2] / STRIDES[0]).floor() + 1) * STRIDES[0]
        return (first_points < boxes[:, 2:]).all(-1)

    def detect(self, pixels: Tensor, sizes: Tensor) -> Detections:
        """Level by level, and with no shape as a Python number, so that it can be traced."""
        found = []
        for class_map, side_map, stride in zip(*self._maps(pixels, sizes), STRIDES, strict=True):
            logits, pairs = best_of(by_point([class_map]).flatten(1), BEST_PER_LEVEL)
            classes, width = class_map.shape[1], class_map.shape[3]
            cells = pairs // classes
            rows = cells // width
            points = stride * torch.stack([cells - rows * width, rows], dim=-1).float()
            side_logits = by_point([side_map]).gather(1, cells[..., None].expand(-1, -1, 4 * BINS))
            boxes = decode(side_logits.reshape(*cells.shape, 4, BINS), points, points.new_full((), stride))
            found.append((boxes, logits.sigmoid(), pairs % classes))
        return Detections(*(torch.cat(column, dim=1) for column in zip(*found, strict=True)))

    def _maps(self, pixels: Tensor, sizes: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        pyramid = self.pyramid(pixels, sizes)
        with self.autocast(pixels):
            return self.model.bbox_head(pyramid)

    def outputs(self, pixels: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor, Grid]:
        """fp32 class logits [B, N, classes] and side logits [B, N, 4, BINS], over all levels' points."""
        class_maps, side_maps = self._maps(pixels, sizes)
        side_logits = by_point(side_maps).unflatten(-1, (4, BINS))
        return by_point(class_maps), side_logits, _grid(class_maps, sizes)


def dense_loss(
    logits: Tensor, side_logits: Tensor, grid: Grid, targets: Targets, assigner: str
) -> dict[str, LossTerm]:
    """GFL's loss with PseDet's target (equation 5): a positive point learns the score q × IoU."""
    with torch.no_grad():
        points, won = assign(assigner, grid, targets, logits, decode(side_logits, grid.points, grid.strides))
    image, truth = targets.image[:, None], targets.boxes[:, None]
    # Not side_logits[image, points]: on the CPU, threads add up that gradient in no fixed order.
    own = side_logits.flatten(0, 1).index_select(0, (image * len(grid.points) + points).flatten())
    own = own.unflatten(0, points.shape)
    predicted = decode(own, grid.points[points], grid.strides[points])

    wanted = targets.quality[:, None] * iou(predicted.detach(), truth) * won
    scores = torch.zeros_like(logits).index_put_(
        (image, points, targets.classes[:, None]), wanted, accumulate=True
    )
    positives = torch.zeros_like(logits[:, 0, 0]).index_add_(0, targets.image, won.sum(1).float())
    class_loss = (quality_focal_loss(logits, scores).sum(-1) * grid.valid).sum()

    # A point's box counts as much as the model already believes in it, whatever the label's quality.
    weights = logits.detach()[image, points].amax(-1).sigmoid() * won
    distances = (sides(grid.points[points], truth) / grid.strides[points, None]).clamp(0, BINS - 1.1)
    return {
        "loss_cls": LossTerm(class_loss, positives.clamp(min=1).sum()),
        "loss_bbox": LossTerm(GIOU_WEIGHT * (weights * (1 - giou(predicted, truth))).sum(), weights.sum()),
        "loss_dfl": LossTerm(
            DFL_WEIGHT * (weights * distribution_focal_loss(own, distances).mean(-1)).sum(), weights.sum()
        ),
    }


def decode(side_logits: Tensor, points: Tensor, strides: Tensor) -> Tensor:
    """Each side is the mean of its distribution: [..., 4, BINS] → [..., 4]."""
    bins = torch.arange(BINS, dtype=side_logits.dtype, device=side_logits.device)
    return from_sides(points, (side_logits.softmax(-1) @ bins) * strides[..., None])


def _grid(maps: list[Tensor], sizes: Tensor) -> Grid:
    levels = []
    for level, stride in zip(maps, STRIDES, strict=True):
        rows, columns = (torch.arange(side, device=level.device) * float(stride) for side in level.shape[2:])
        cells = torch.cartesian_prod(rows, columns).flip(1)
        levels.append((cells, cells.new_full((len(cells),), stride)))
    points, strides = (torch.cat(parts) for parts in zip(*levels, strict=True))
    return Grid(points, strides, [len(cells) for cells, _ in levels], own_area(points, sizes))
