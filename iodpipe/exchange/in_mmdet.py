"""A model with branches as an mmdet detector, for exports. They carry a copy, after what it imports."""

from typing import Any

import mmcv
import torch
import torch.nn.functional as F
from mmdet.registry import MODELS, TRANSFORMS
from mmdet.structures import DetDataSample
from mmengine.model import BaseModel
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torchvision.ops import batched_nms

from iodpipe.detectors.junction import Boxes, Junction, renumbered, side_by_side
from iodpipe.detectors.own_stages import OwnStages

TYPE, BESIDE = "BranchedDetector", "DetectorWithBranchBackbone"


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
        self.base = self._base(base, backbone)
        self.branches: Any = nn.ModuleList(_Part(**branch) for branch in branches)

    @staticmethod
    def _base(base: dict[str, Any], backbone: dict[str, Any]) -> _Part:
        return _Part({**base["model"], "backbone": backbone}, base["classes"], shared_stages=4)

    def forward(self, inputs: Tensor, data_samples: list[Any], mode: str = "predict") -> list[Any]:
        if mode != "predict":
            raise NotImplementedError(f"{TYPE} is for inference.")
        stages = self.backbone(inputs)
        old = self.base(stages, inputs, data_samples, self.test_cfg["score_thr"])
        return self._joined(old, stages, inputs, data_samples)

    def _joined(
        self, found: Boxes, stages: tuple[Tensor, ...], inputs: Tensor, samples: list[Any]
    ) -> list[Any]:
        least, found = self.test_cfg["score_thr"], renumbered(found, self.renumbering[0])
        for branch, indices in zip(self.branches, self.renumbering[1:], strict=True):
            new = branch(stages, inputs, samples, least)
            found = branch.junction(stages, found, new) if branch.junction else side_by_side(found, new)
            found = renumbered(found, indices)
        for sample, boxes, scores, classes in zip(samples, *found, strict=True):
            kept = batched_nms(boxes, scores, classes, self.test_cfg["nms_iou"])
            kept = kept[scores[kept] > least]
            original = boxes[kept] / boxes.new_tensor(sample.scale_factor).repeat(2)
            sample.pred_instances = InstanceData(bboxes=original, scores=scores[kept], labels=classes[kept])
        return samples


@TRANSFORMS.register_module(force=True)
class BranchImage:
    """Keeps the image at the branches' size, before the pipeline resizes it for the base model."""

    def __init__(self, scale: tuple[int, int]) -> None:
        self.scale = scale

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        return results | {"branch_image": mmcv.imrescale(results["img"], self.scale)}


@MODELS.register_module(BESIDE, force=True)
class DetectorWithBranchBackbone(BranchedDetector):
    """`base` is a whole model, and `backbone` is the branches' alone."""

    def __init__(self, branch_preprocessor: dict[str, Any], **parts: Any) -> None:
        super().__init__(**parts)
        self.branch_preprocessor = MODELS.build(branch_preprocessor)

    @staticmethod
    def _base(base: dict[str, Any], _backbone: dict[str, Any]) -> _Part:
        return _Part(base["model"], base["classes"], shared_stages=0)

    def forward(self, inputs: Tensor, data_samples: list[Any], mode: str = "predict") -> list[Any]:
        if mode != "predict":
            raise NotImplementedError(f"{BESIDE} is for inference.")
        for image, sample in zip(inputs, data_samples, strict=True):
            boxes, *rest = self.base((), image[None], [sample], self.test_cfg["score_thr"])
            (height, width), pixels = sample.ori_shape, torch.from_numpy(sample.branch_image).permute(2, 0, 1)
            scale = pixels.shape[2] / width, pixels.shape[1] / height
            own = DetDataSample(metainfo={"img_shape": tuple(pixels.shape[1:]), "scale_factor": scale})
            seen = self.branch_preprocessor({"inputs": [pixels], "data_samples": [own]})
            boxes = boxes / boxes.new_tensor(sample.scale_factor).repeat(2)
            boxes = boxes.minimum(boxes.new_tensor([width, height] * 2)).clamp(min=0)
            old = (boxes * boxes.new_tensor(scale).repeat(2), *rest)
            (own,) = self._joined(old, self.backbone(seen["inputs"]), seen["inputs"], seen["data_samples"])
            sample.pred_instances = own.pred_instances
        return data_samples
