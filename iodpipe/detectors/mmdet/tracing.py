"""What mmdet's `predict` needs in order to be traced: no shape may depend on a score.

So where mmdet would drop a box, it stays with a score of 0.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from mmcv.ops import MultiScaleDeformableAttention
from mmdet.models import DeformableDETR
from mmdet.models.dense_heads import RPNHead, YOLOXHead
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.roi_heads import SingleRoIExtractor
from mmengine.structures import BaseDataElement, InstanceData
from torch import Tensor

from iodpipe.detectors.deformable_detr.attention import attend
from iodpipe.detectors.deformable_detr.levels import Levels
from iodpipe.detectors.foreign import class_wise_nms
from iodpipe.detectors.pyramids import by_point
from iodpipe.detectors.resizing import lacking, size_of

MOST_BOXES = 2000  # After an NMS. No config keeps more.


def filter_scores_and_topk(scores: Tensor, score_thr: float, topk: int, results: Any = None) -> Any:
    best, pairs = scores.flatten().topk(torch.sym_min(topk, scores.numel()) if topk > 0 else scores.numel())
    rows = pairs // scores.shape[1]
    kept = {name: column[rows] for name, column in results.items()} if results else None
    return best * (best > score_thr), pairs - rows * scores.shape[1], rows, kept


def batched_nms(
    boxes: Tensor, scores: Tensor, classes: Tensor, nms_cfg: Any, *_: Any
) -> tuple[Tensor, Tensor]:
    (rows,) = torch.where(scores > 0)
    kept = rows[class_wise_nms(boxes[rows], scores[rows], classes[rows], nms_cfg["iou_threshold"])]
    kept = F.pad(kept + 1, (0, MOST_BOXES)).index_select(0, torch.arange(MOST_BOXES))  # 0 is no box.
    found = F.pad(torch.cat([boxes, scores[:, None]], dim=1), (0, 0, 1, 0))
    return found[kept], (kept - 1).clamp(min=0)


def multiclass_nms(
    boxes: Tensor, scores: Tensor, score_thr: float, nms_cfg: Any, max_num: int = -1, **_: Any
) -> tuple[Tensor, Tensor]:
    """`scores` end with the background's, and `boxes` are one for all classes or one for each."""
    scores = scores[:, :-1] * (scores[:, :-1] > score_thr)
    boxes = boxes.unflatten(1, (-1, 4)).expand(-1, scores.shape[1], -1).flatten(0, 1)
    classes = torch.arange(scores.shape[1]).expand_as(scores).flatten()
    found, kept = batched_nms(boxes, scores.flatten(), classes, nms_cfg)
    most = max_num if max_num > 0 else None
    return found[:most], classes[kept][:most]


def _after_nms(_head: Any, results: Any, cfg: Any, **_: Any) -> Any:
    """An RPN suppresses within each level, and any other head within each class."""
    boxes, scores = results.bboxes, results.scores * results.get("score_factors", 1)
    if (least := cfg.get("min_bbox_size", -1)) >= 0:
        scores = scores * (boxes[:, 2:] - boxes[:, :2] > least).all(1)
    classes = results.level_ids if "level_ids" in results else results.labels
    found, kept = (
        column[: cfg.get("max_per_img")] for column in batched_nms(boxes, scores, classes, cfg.nms)
    )
    return InstanceData(bboxes=found[:, :4], scores=found[:, 4], labels=F.pad(classes, (0, 1))[kept])


def _pooled(self: Any, maps: tuple[Tensor, ...], rois: Tensor, roi_scale_factor: None = None) -> Tensor:
    levels = self.map_roi_levels(rois, len(maps))[:, None, None, None]
    return torch.stack([self.roi_layers[at](one, rois) * (levels == at) for at, one in enumerate(maps)]).sum(
        0
    )


def _before_transformer(self: Any, maps: list[Tensor], samples: list[Any]) -> tuple[Any, Any]:
    """The encoder's and the decoder's arguments, with the levels' shapes as numbers and not as a tensor."""
    padded, own = (torch.empty(*samples[0].get(key), 0) for key in ("batch_input_shape", "img_shape"))
    levels = Levels.of(maps, padded[None], size_of(own)[None])
    both = {"spatial_shapes": levels.shapes, "level_start_index": None, "valid_ratios": levels.filled}
    encoder = {"feat": by_point(maps), "feat_mask": levels.padding, "feat_pos": levels.embedding(self)}
    return both | encoder, both | {"memory_mask": levels.padding}


def preprocessed(settings: Any, image: Tensor, sample: Any) -> dict[str, Any]:
    """What the preprocessor makes of one BGR image [3, H, W]. It would compute the padding in numpy."""
    image = (image.flip(0) if settings._channel_conversion else image).float()
    image = (image - settings.mean) / settings.std if settings._enable_normalize else image
    below, right = (lacking(side, settings.pad_size_divisor) for side in image.shape[1:])
    inputs = F.pad(image, (0, right, 0, below), value=settings.pad_value)[None]
    sample.set_metainfo({"batch_input_shape": tuple(inputs.shape[2:]), "pad_shape": tuple(inputs.shape[2:])})
    return {"inputs": inputs, "data_samples": [sample]}


@contextmanager
def static_shapes() -> Iterator[None]:
    own = {function.__name__: function for function in (filter_scores_and_topk, batched_nms, multiclass_nms)}
    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            for function in own.keys() & vars(module).keys() if name.startswith("mmdet.models.") else ():
                stack.enter_context(patch.object(module, function, own[function]))
        # What mmdet would do for ONNX is left over from its version 2.
        stack.enter_context(patch.object(torch.onnx, "is_in_onnx_export", lambda: False))
        stack.enter_context(patch.object(SingleRoIExtractor, "forward", _pooled))
        stack.enter_context(patch.object(DeformableDETR, "pre_transformer", _before_transformer))
        stack.enter_context(patch.object(MultiScaleDeformableAttention, "forward", attend))
        # It would take each column's `len`, which makes a constant of it.
        stack.enter_context(patch.object(InstanceData, "__setattr__", BaseDataElement.__setattr__))
        for head in (BaseDenseHead, RPNHead, YOLOXHead):
            stack.enter_context(patch.object(head, "_bbox_post_process", _after_nms))
        yield
