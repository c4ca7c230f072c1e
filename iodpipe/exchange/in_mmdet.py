"""A model with branches as an mmdet detector, for exports. They carry a copy, after what it imports."""

from typing import Any

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmengine.model import BaseModel
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torchvision.ops import batched_nms

from iodpipe.detectors.junction import Boxes, Junction, renumbered, side_by_side
from iodpipe.detectors.own_stages import OwnStages

TYPE = "BranchedDetector"


class _Backbone(OwnStages):
    """mmdet gives a backbone the images, so the shared maps are set beforehand."""

    maps: tuple[Tensor, ...] = ()

    def forward(self, _images: Any) -> tuple[Tensor, ...]:
        maps = super().forward(self.maps)
        return tuple(maps[index] for index in self.out_indices)


class _Part(nn.Module):
    def __init__(
        self, model: dict[str, Any], classes: list[int], shared_stages: int, junction: Any = None
    ) -> None:
        super().__init__()
        self.model, self.classes, self.shared_stages = MODELS.build(model), classes, shared_stages
        if shared_stages:
            self.model.backbone = _Backbone(self.model.backbone, shared_stages)
        self.junction = junction and Junction(classes=classes, **junction)

    def forward(self, stages: tuple[Tensor, ...], images: Tensor, samples: list[Any], least: float) -> Boxes:
        """Its boxes in the resized images, padded with a score of 0."""
        if self.shared_stages:
            self.model.backbone.maps = stages
        found = [one.pred_instances for one in self.model.predict(images, samples, rescale=False)]
        most = 1 + max(map(len, found))
        rows = [torch.column_stack([one.bboxes, one.scores, one.labels]) for one in found]
        padded = torch.stack([F.pad(own, (0, 0, 0, most - len(own))) for own in rows])
        classes = torch.tensor(self.classes, device=images.device)
        scores = padded[..., 4] * (padded[..., 4] > least)  # mmdet gives a DETR no threshold.
        return padded[..., :4], scores, classes[padded[..., 5].long()]


@MODELS.register_module(TYPE, force=True)
class BranchedDetector(BaseModel):
    """For inference. `base` is the first model's config, less the `backbone` and `data_preprocessor`."""

    def __init__(
        self,
        data_preprocessor: dict[str, Any],
        backbone: dict[str, Any],
        base: dict[str, Any],
        branches: list[dict[str, Any]],
        test_cfg: dict[str, Any],
        renumbering: list[list[int]] | None = None,
    ) -> None:
        super().__init__(data_preprocessor)
        self.renumbering = renumbering or [[]] * (len(branches) + 1)
        self.backbone, self.test_cfg = MODELS.build({**backbone, "out_indices": (0, 1, 2, 3)}), test_cfg
        self.base = _Part({**base["model"], "backbone": backbone}, base["classes"], shared_stages=4)
        self.branches: Any = nn.ModuleList(_Part(**branch) for branch in branches)

    def forward(self, inputs: Tensor, data_samples: list[Any], mode: str = "predict") -> list[Any]:
        if mode != "predict":
            raise NotImplementedError(f"{TYPE} is for inference.")
        stages, least = self.backbone(inputs), self.test_cfg["score_thr"]
        found = renumbered(self.base(stages, inputs, data_samples, least), self.renumbering[0])
        for branch, indices in zip(self.branches, self.renumbering[1:], strict=True):
            new = branch(stages, inputs, data_samples, least)
            found = branch.junction(stages, found, new) if branch.junction else side_by_side(found, new)
            found = renumbered(found, indices)
        for sample, boxes, scores, classes in zip(data_samples, *found, strict=True):
            kept = batched_nms(boxes, scores, classes, self.test_cfg["nms_iou"])
            kept = kept[scores[kept] > least]
            original = boxes[kept] / boxes.new_tensor(sample.scale_factor).repeat(2)
            sample.pred_instances = InstanceData(bboxes=original, scores=scores[kept], labels=classes[kept])
        return data_samples
