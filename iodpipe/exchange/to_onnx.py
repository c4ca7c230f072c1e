"""One ONNX graph from an image's pixels to its detections, NMS included."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from onnxscript import optimizer
from torch import Tensor
from torch.overrides import TorchFunctionMode

from iodpipe.config.views import CONFIDENT, USUAL_OUTPUT
from iodpipe.detectors import resizing, thresholds
from iodpipe.detectors.branched import Branched, Model, after_nms, base_of, load
from iodpipe.detectors.foreign import Foreign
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
        self.resizes = not detector.input_recipe or isinstance(base_of(detector), Foreign)
        """Whether it takes an image as it is. Otherwise the caller fits it to the recipe."""

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """uint8 RGB [H, W, 3] → boxes [n, 4] in its pixels, scores [n] and classes [n], best first."""
        size, recipe = resizing.size_of(image), self.detector.input_recipe
        fitted = resizing.fitted(image, recipe) if recipe and self.resizes else image.float()
        pixels, sizes = self.detector.batch_of(fitted)
        with _AnyLength():
            boxes, scores, classes = (column[0] for column in self.detector.detect(pixels, sizes))
        boxes = boxes * (size / sizes[0]).repeat(2)
        boxes, scores, classes = after_nms(boxes, scores, classes, size, self.detector.nms_iou)
        most = (
            None if isinstance(self.detector, Branched) else USUAL_OUTPUT.max_boxes
        )  # Its parts have limits.
        return boxes[:most], scores[:most], classes[:most]


def write_onnx(model: Path, out: Path) -> None:
    card, detector = load(model)
    whole, recipe = _WholeDetector(detector).eval(), card.recipe
    refusal = UserError(f"{model} has no ONNX export, since its code can't be traced. Use --to mmdet.")
    if not detector.traceable:
        raise refusal
    # These libraries' notices about each other are of no use to our user.
    for library in ("torch.onnx", "onnxscript"):
        logging.getLogger(library).setLevel(logging.ERROR)
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                whole,
                (torch.zeros(750, 900, 3, dtype=torch.uint8),),
                input_names=["image"],
                output_names=["boxes", "scores", "classes"],
                dynamic_shapes=({0: "height", 1: "width"},),
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise refusal from error
    assert program
    if any(isinstance(side, int) for side in program.model.graph.inputs[0].shape[:2]):  # type: ignore[index]
        raise refusal  # It would run at one size alone.
    # Fusing is left to the runtime: onnxscript's fusion of clamps makes a DETR's graph invalid.
    optimizer.fold_constants(program.model, onnx_shape_inference=True)
    optimizer.remove_unused_nodes(program.model)
    facts = {"classes": card.classes, "long_side": recipe.image_size, "short_side": recipe.size_limits[1]}
    facts["resizes"] = whole.resizes
    tuned = thresholds.read(model)
    facts["thresholds"] = [tuned.get(name, CONFIDENT) for name in card.classes]
    program.model.metadata_props.update({name: json.dumps(value) for name, value in facts.items()})
    program.save(out)
