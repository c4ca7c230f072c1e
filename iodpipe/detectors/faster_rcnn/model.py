"""mmdet's Faster R-CNN, with a loss and a decoding that take a whole batch at once."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmengine import ConfigDict
from torch import Tensor

from iodpipe.detectors import backbones, folder
from iodpipe.detectors.card import Card
from iodpipe.detectors.detector import Detections, Detector, LossTerm, Targets
from iodpipe.detectors.faster_rcnn import FasterRCNNRecipe
from iodpipe.detectors.faster_rcnn.matching import Padded, match, sample
from iodpipe.detectors.faster_rcnn.roi_align import roi_align
from iodpipe.detectors.faster_rcnn.rpn import NMS_IOU, Anchors, Proposals, box_error, decode
from iodpipe.detectors.losses import softened_cross_entropy
from iodpipe.detectors.pyramids import best_of
from iodpipe.messages.errors import UserError

POSITIVE_IOU = 0.5
POSITIVE_SHARE = 0.25
SMALLEST_ANCHOR = 32
BEST_PER_IMAGE = 3000  # Pairs of region and class, before the score threshold.

Pyramid = Sequence[Tensor]


@MODELS.register_module("iodpipe_faster_rcnn")
class FasterRCNN(Detector):
    """The head's logits have one entry per class, and the background last."""

    recipe: FasterRCNNRecipe
    class_outputs = tuple(
        f"roi_head.bbox_head.fc_{out}.{part}" for out in ("cls", "reg") for part in ("weight", "bias")
    )
    nms_iou = 0.5
    traceable = True

    def mmdet_config(self, num_classes: int) -> dict[str, Any]:
        recipe = self.recipe
        strides = [stride for stride in (4, 8, 16, 32, 64) if stride >= recipe.finest_stride]
        anchors = {"scales": [SMALLEST_ANCHOR // strides[0]], "ratios": [0.5, 1.0, 2.0], "strides": strides}
        pooling = {"output_size": 7, "sampling_ratio": recipe.roi_samples, "use_torchvision": True}
        return {
            "type": "FasterRCNN",
            **backbones.mmdet_config(recipe, start_level=5 - len(strides), num_outs=len(strides)),
            "rpn_head": {
                "type": "RPNHead",
                "in_channels": recipe.channels,
                "feat_channels": recipe.channels,
                "anchor_generator": {"type": "AnchorGenerator", **anchors},
                "bbox_coder": {"type": "DeltaXYWHBBoxCoder"},
            },
            "roi_head": {
                "type": "StandardRoIHead",
                "bbox_roi_extractor": {
                    "type": "SingleRoIExtractor",
                    "roi_layer": {"type": "RoIAlign", **pooling},
                    "out_channels": recipe.channels,
                    "featmap_strides": strides[:-1],
                },
                "bbox_head": {
                    "type": "Shared2FCBBoxHead",
                    "in_channels": recipe.channels,
                    "fc_out_channels": recipe.fc_channels,
                    "num_classes": num_classes,
                    "bbox_coder": {"type": "DeltaXYWHBBoxCoder", "target_stds": [0.1, 0.1, 0.2, 0.2]},
                },
            },
            "train_cfg": None,  # We assign, sample and decode ourselves.
            "test_cfg": {
                "rpn": {
                    **dict.fromkeys(["nms_pre", "max_per_img"], recipe.proposals),
                    "nms": {"type": "nms", "iou_threshold": NMS_IOU},
                    "min_bbox_size": 0,
                },
                "rcnn": self.usual_output(),
            },
        }

    @staticmethod
    def recipe_of(config: ConfigDict) -> dict[str, Any]:
        pooling = config.roi_head.bbox_roi_extractor
        return {
            "finest_stride": pooling.featmap_strides[0],
            "fc_channels": config.roi_head.bbox_head.get("fc_out_channels", 1024),
            "proposals": config.test_cfg.rpn.max_per_img,
            "rois": config.train_cfg.rcnn.sampler.num if config.get("train_cfg") else 512,
            "roi_samples": pooling.roi_layer.get("sampling_ratio", 0),
        }

    @property
    def head(self) -> Any:
        return self.model.roi_head.bbox_head

    def rows_of(self, key: str, weight: Tensor, outputs: list[int]) -> Tensor:
        if "fc_cls" in key:
            return weight[[*outputs, -1]]
        return weight.unflatten(0, (-1, 4))[outputs].flatten(0, 1)

    def grown(self, key: str, old: Tensor, fresh: Tensor) -> Tensor:
        """A new class starts as the mean of the old ones, and the background's row moves to the end."""
        if "fc_cls" not in key:
            return super().grown(key, old, fresh)
        new = old[:-1].mean(0).expand_as(fresh[len(old) :])
        return torch.cat([old[:-1], new, old[-1:]])

    def anchors(self, pyramid: Pyramid, sizes: Tensor) -> Anchors:
        with self.autocast(sizes):
            score_maps, delta_maps = self.model.rpn_head(pyramid)
        return Anchors(self.model.rpn_head, score_maps, delta_maps, sizes)

    def propose(self, pyramid: Pyramid, sizes: Tensor, count: int) -> Proposals:
        return self.anchors(pyramid, sizes).propose(self.recipe.proposals, count)

    def pool(self, pyramid: Pyramid, boxes: Tensor) -> Tensor:
        """RoI features: [B, R, 4] → [B, R, channels × 7 × 7]."""
        return roi_align(self.model.roi_head.bbox_roi_extractor, pyramid, boxes)

    def embed(self, pooled: Tensor) -> Tensor:
        """What the classifier sees: RoI features → fp32 [..., fc_channels]."""
        with self.autocast(pooled):
            for layer in self.head.shared_fcs:
                pooled = F.relu(layer(pooled))
        return pooled.float()

    def classify(self, pooled: Tensor) -> Tensor:
        """RoI features, of this model or of another, → log-probabilities [..., classes + 1]."""
        return self.head.fc_cls(self.embed(pooled)).log_softmax(-1)

    def losses(self, pixels: Tensor, sizes: Tensor, targets: Targets) -> dict[str, LossTerm]:
        return self.losses_on(self.pyramid(pixels, sizes), sizes, Padded.of(targets, len(sizes)))

    def losses_on(self, pyramid: Pyramid, sizes: Tensor, truth: Padded) -> dict[str, LossTerm]:
        anchors = self.anchors(pyramid, sizes)
        proposals = anchors.propose(2 * self.recipe.proposals, self.recipe.proposals)
        return anchors.loss(truth) | self._head_loss(pyramid, proposals, truth)

    def _head_loss(self, pyramid: Pyramid, proposals: Proposals, truth: Padded) -> dict[str, LossTerm]:
        regions = torch.cat([truth.boxes, proposals.boxes], dim=1)
        present = torch.cat([truth.present, proposals.present], dim=1)
        overlap, owner = match(regions, truth.boxes)
        matched = overlap >= POSITIVE_IOU
        # A region on a label that is only for the RPN is neither an object nor background.
        wanted = present & matched & ~truth.proposal_only.gather(1, owner)
        index, drawn = sample(wanted, present & ~matched, self.recipe.rois, POSITIVE_SHARE)

        regions, positive = regions.take_along_dim(index[..., None], dim=1), wanted.gather(1, index) & drawn
        labels = truth.at(owner.gather(1, index))
        embedded = self.embed(self.pool(pyramid, regions))
        entropy = softened_cross_entropy(
            self.head.fc_cls(embedded), labels.classes, labels.quality * positive
        )
        deltas = self._deltas(embedded).take_along_dim(labels.classes[..., None, None], dim=2)[:, :, 0]
        return {
            "loss_cls": LossTerm((entropy * drawn).sum(), drawn.sum()),
            "loss_bbox": LossTerm(
                box_error(self.head.bbox_coder, regions, deltas, labels.boxes, positive), drawn.sum()
            ),
        }

    def detect(self, pixels: Tensor, sizes: Tensor) -> Detections:
        pyramid = self.pyramid(pixels, sizes)
        proposals = self.propose(pyramid, sizes, self.recipe.proposals)
        embedded = self.embed(self.pool(pyramid, proposals.boxes))
        scores = self.head.fc_cls(embedded).softmax(-1)[..., :-1] * proposals.present[..., None]
        classes = scores.shape[-1]
        scores, pairs = best_of(scores.flatten(1), BEST_PER_IMAGE)
        regions = proposals.boxes.take_along_dim(pairs[..., None] // classes, dim=1)
        deltas = self._deltas(embedded).flatten(1, 2).take_along_dim(pairs[..., None], dim=1)
        return Detections(decode(self.head.bbox_coder, regions, deltas, sizes), scores, pairs % classes)

    def _deltas(self, embedded: Tensor) -> Tensor:
        """[B, R, classes, 4]"""
        return self.head.fc_reg(embedded).unflatten(-1, (-1, 4))


def load_two_stage(model: Path) -> tuple[Card, FasterRCNN]:
    card, detector = folder.load(model)
    if not isinstance(detector, FasterRCNN):
        raise UserError(f"{model} is a {card.detector} model, which has no regions. This needs faster_rcnn.")
    if not card.is_plain:
        raise UserError(
            f"{model} has branches or edited classes, which have no regions. This needs a plain faster_rcnn."
        )
    return card, detector
