"""A YOLO of Ultralytics, with the letterbox and the NMS of its `predict`."""

import json
import os
import re
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import Tensor, nn
from torchvision.ops import box_convert

from iodpipe.config.views import USUAL_OUTPUT
from iodpipe.detectors import resizing
from iodpipe.detectors.extras import require_extra
from iodpipe.detectors.foreign import Foreign, class_wise_nms
from iodpipe.detectors.ultralytics import UltralyticsRecipe
from iodpipe.messages.errors import UserError

GREY, NMS_IOU = 114, 0.5
HEADS = ("Detect", "v10Detect")
_ACTIVATION = re.compile(r"(torch\.)?nn\.[A-Z]\w+\([\d.]*\)")


@MODELS.register_module("iodpipe_ultralytics")
class Ultralytics(Foreign):
    recipe: UltralyticsRecipe
    input_recipe = None

    def _build(self, num_classes: int) -> None:
        require_extra("ultralytics")
        os.environ.setdefault("YOLO_OFFLINE", "true")  # Its import would ask the network.
        from ultralytics.nn import modules, tasks

        config = json.loads(self.recipe.network)
        _require_plain_layers(config, modules)
        self.model = tasks.DetectionModel(config, verbose=False)
        self._stride = int(self.model.stride.max())
        self.model.end2end = False  # Its `predict` takes the head that needs NMS too.

    def find(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        small, stride = resizing.fitted(image, self.recipe), self._stride
        below, right = (resizing.lacking(side, stride) for side in small.shape[:2])
        left, top = right // 2, below // 2
        pixels = F.pad(small.permute(2, 0, 1), (left, right - left, top, below - top), value=GREY)
        rows = self.model(pixels[None] / 255)[0][0]
        boxes, (scores, classes) = box_convert(rows[:4].T, "cxcywh", "xyxy"), rows[4:].max(0)
        boxes, scores, classes = (
            column[scores > USUAL_OUTPUT.min_score] for column in (boxes, scores, classes)
        )
        kept = class_wise_nms(boxes, scores, classes, NMS_IOU)
        corner = torch.stack([torch.full((), side, device=image.device) for side in (left, top)])
        scale = resizing.size_of(image) / resizing.size_of(small)
        return (boxes[kept] - corner.repeat(2)) * scale.repeat(2), scores[kept], classes[kept]


def _require_plain_layers(config: dict[str, Any], modules: Any) -> None:
    """Ultralytics calls whatever a config names, and passes its activation to `eval`."""
    names = [str(row[2]) for row in config["backbone"] + config["head"]]
    for name in names:
        layer = getattr(nn, name[3:], None) if name.startswith("nn.") else getattr(modules, name, None)
        if not (isinstance(layer, type) and issubclass(layer, nn.Module)) or name == "TorchVision":
            raise UserError(f"The model has a layer '{name}', which isn't among Ultralytics' own.")
    if config.get("activation") and not _ACTIVATION.fullmatch(str(config["activation"])):
        raise UserError(f"The model's activation, {config['activation']!r}, isn't one of torch's layers.")
    if names[-1] not in HEADS:
        raise UserError(f"The model's head is {names[-1]}. iodpipe starts from one that finds plain boxes.")
