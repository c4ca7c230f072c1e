"""mmdet's Deformable DETR, with our attention and loss. Positions and scores stay in fp32."""

from functools import partial
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine import ConfigDict
from torch import Tensor

from iodpipe.detectors import backbones
from iodpipe.detectors.deformable_detr import DeformableDETRRecipe
from iodpipe.detectors.deformable_detr.attention import attend
from iodpipe.detectors.deformable_detr.levels import Levels
from iodpipe.detectors.deformable_detr.set_loss import corners, set_loss
from iodpipe.detectors.detector import Detections, Detector, LossTerm, Targets
from iodpipe.detectors.precision import keep_in_fp32
from iodpipe.detectors.pyramids import best_of, by_point

LEVELS = 4
BEST_PER_IMAGE = 500  # Pairs of query and class.


@MODELS.register_module("iodpipe_deformable_detr")
class DeformableDETR(Detector):
    recipe: DeformableDETRRecipe
    nms_iou = 1.0  # Matching one to one leaves nothing to suppress.
    traceable = True
    fp16_safe = False
    bytes_per_pixel = 3200
    slow_weights = ("sampling_offsets", "reference_points")

    def __init__(self, recipe: DeformableDETRRecipe, num_classes: int, assigner: str) -> None:
        super().__init__(recipe, num_classes, assigner)
        self.class_outputs = tuple(key for key in self.model.state_dict() if ".cls_branches." in key)
        for layer in (*self.model.encoder.layers, *self.model.decoder.layers):
            attention = getattr(layer, "cross_attn", layer.self_attn)
            attention.forward = partial(attend, attention)
        head = self.model.bbox_head
        exact = (
            ("memory_trans_norm", "pos_trans_norm") if recipe.encoder_proposals else ("reference_points_fc",)
        )
        for layer in {
            *head.cls_branches,
            *(branch[-1] for branch in head.reg_branches),
            *(getattr(self.model, name) for name in exact),
        }:
            keep_in_fp32(layer)

    def mmdet_config(self, num_classes: int) -> dict[str, Any]:
        recipe, width = self.recipe, self.recipe.channels
        attention = {"embed_dims": width, "dropout": recipe.dropout, "batch_first": True}
        ffn = {"embed_dims": width, "feedforward_channels": recipe.ffn_channels, "ffn_drop": recipe.dropout}
        mapper = {"kernel_size": 1, "act_cfg": None, "norm_cfg": {"type": "GN", "num_groups": 32}}
        return {
            "type": "DeformableDETR",
            **backbones.mmdet_config(recipe, first_stage=1, type="ChannelMapper", num_outs=LEVELS, **mapper),
            "num_queries": recipe.queries,
            "with_box_refine": recipe.refine_boxes,
            "as_two_stage": recipe.encoder_proposals,
            "positional_encoding": {"num_feats": width // 2, "normalize": True, "offset": -0.5},
            "encoder": {
                "num_layers": recipe.encoder_layers,
                "layer_cfg": {"self_attn_cfg": attention, "ffn_cfg": ffn},
            },
            "decoder": {
                "num_layers": recipe.decoder_layers,
                "post_norm_cfg": None,
                "layer_cfg": {
                    "self_attn_cfg": attention | {"num_heads": 8},
                    "cross_attn_cfg": attention,
                    "ffn_cfg": ffn,
                },
            },
            "bbox_head": {
                "type": "DeformableDETRHead",
                "num_classes": num_classes,
                "embed_dims": width,
                "loss_cls": {"type": "FocalLoss", "use_sigmoid": True},
            },
            "test_cfg": {"max_per_img": min(100, recipe.queries * num_classes)},
        }

    @staticmethod
    def recipe_of(config: ConfigDict) -> dict[str, Any]:
        ffn = config.decoder.layer_cfg.ffn_cfg
        return {
            "encoder_layers": config.encoder.num_layers,
            "decoder_layers": config.decoder.num_layers,
            "ffn_channels": ffn.feedforward_channels,
            "dropout": ffn.get("ffn_drop", 0),
            "queries": config.num_queries,
            "refine_boxes": config.get("with_box_refine", False),
            "encoder_proposals": config.get("as_two_stage", False),
        }

    def grown(self, key: str, old: Tensor, fresh: Tensor) -> Tensor:
        """A new class starts from N(0, 0.01), with the fresh bias for a score of 0.01."""
        return super().grown(key, old, fresh if key.endswith("bias") else 0.01 * torch.randn_like(fresh))

    def losses(self, pixels: Tensor, sizes: Tensor, targets: Targets) -> dict[str, LossTerm]:
        logits, boxes, encoder = self.outputs(pixels, sizes)
        terms = set_loss(logits, boxes, sizes, targets, self.recipe.iou_target)
        if self.recipe.encoder_proposals:
            # The encoder's first class stands for any object.
            objects = targets._replace(classes=torch.zeros_like(targets.classes))
            proposed = (encoder[f"enc_outputs_{part}"][None] for part in ("class", "coord"))
            own = set_loss(next(proposed), next(proposed), sizes, objects, self.recipe.iou_target)
            terms |= {f"enc_{name}": term for name, term in own.items()}
        return terms

    def detect(self, pixels: Tensor, sizes: Tensor) -> Detections:
        logits, boxes, _ = self.outputs(pixels, sizes)
        classes, scores = logits.shape[-1], logits[-1].flatten(1).sigmoid()
        scores, pairs = best_of(scores, BEST_PER_IMAGE)
        best = boxes[-1].take_along_dim(pairs[..., None] // classes, dim=1)
        return Detections(corners(best, sizes[:, None]), scores, pairs % classes)

    def outputs(self, pixels: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """Each decoder layer's logits [L, B, Q, classes] and boxes [L, B, Q, 4], and the encoder's."""
        model, pyramid = self.model, self.pyramid(pixels, sizes)
        levels = Levels.of(pyramid, pixels, sizes)
        if self.recipe.encoder_proposals:  # A small view may have fewer points than there are queries.
            model.num_queries = torch.sym_min(self.recipe.queries, levels.padding.shape[1])
        shared = {"spatial_shapes": levels.shapes, "level_start_index": None, "valid_ratios": levels.filled}
        with self.autocast(pixels):
            memory = model.encoder(by_point(list(pyramid)), levels.embedding(model), levels.padding, **shared)
            queries, encoder = model.pre_decoder(memory, levels.padding, levels.shapes)
            states = model.forward_decoder(**queries, memory_mask=levels.padding, **shared)
            logits, boxes = model.bbox_head(**states)
        return logits, boxes, encoder
