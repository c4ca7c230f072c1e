"""One ONNX graph from an image's pixels to its detections, NMS included."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from onnxscript import optimizer
from torch import Tensor
from torch.overrides import TorchFunctionMode

from iodpipe.config.views import CONFIDENT, USUAL_OUTPUT
from iodpipe.data.canvas import STRIDE
from iodpipe.detectors import thresholds
from iodpipe.detectors.branched import Branched, Model, after_nms, load
from iodpipe.messages.errors import UserError


class _AnyLength(TorchFunctionMode):
    """mmdet lays out a DETR's grids with `linspace`, whose length a trace would take for a constant."""

    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_linspace if func is torch.linspace else func)(*args, **kwargs or {})


def _linspace(start: float, end: float, steps: int, **options: Any) -> Tensor:
    span, gaps = (torch.full((), value, **options) for value in (end - start, steps - 1))
    return start + torch.arange(steps, **options) * (span / gaps.clamp(min=1))


class _WholeDetector(torch.nn.Module):
    def __init__(self, detector: Model) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """uint8 RGB [H, W, 3] → boxes [n, 4] in its pixels, scores [n] and classes [n], best first."""
        height, width = image.shape[:2]
        size = torch.stack([torch.full((), side) for side in (width, height)])
        right, below = ((side + STRIDE - 1) // STRIDE * STRIDE - side for side in (width, height))
        pixels = F.pad(image.float(), (0, 0, 0, right, 0, below))
        with _AnyLength():
            boxes, scores, classes = (column[0] for column in self.detector.detect(pixels[None], size[None]))
        boxes, scores, classes = after_nms(boxes, scores, classes, size, self.detector.nms_iou)
        most = (
            None if isinstance(self.detector, Branched) else USUAL_OUTPUT.max_boxes
        )  # Its parts have limits.
        return boxes[:most], scores[:most], classes[:most]


def write_onnx(model: Path, out: Path) -> None:
    card, detector = load(model)
    if not detector.traceable:
        raise UserError(f"{model} is a {card.detector}, which has no ONNX export. Use --to mmdet.")
    recipe, sides = card.recipe, {0: "height", 1: "width"}
    # These libraries' notices about each other are of no use to our user.
    for library in ("torch.onnx", "onnxscript"):
        logging.getLogger(library).setLevel(logging.ERROR)
    with torch.no_grad(), warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            _WholeDetector(detector).eval(),
            (torch.zeros(750, 900, 3, dtype=torch.uint8),),
            input_names=["image"],
            output_names=["boxes", "scores", "classes"],
            dynamic_shapes=(sides,),
            optimize=False,
            verbose=False,
        )
    assert program
    # Fusing is left to the runtime: onnxscript's fusion of clamps makes a DETR's graph invalid.
    optimizer.fold_constants(program.model, onnx_shape_inference=True)
    optimizer.remove_unused_nodes(program.model)
    facts = {"classes": card.classes, "long_side": recipe.image_size, "short_side": recipe.size_limits[1]}
    tuned = thresholds.read(model)
    facts["thresholds"] = [tuned.get(name, CONFIDENT) for name in card.classes]
    program.model.metadata_props.update({name: json.dumps(value) for name, value in facts.items()})
    program.save(out)
