"""A stand-in for mmcv's compiled extension, so that mmdet installs without a compiler."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

import torchvision
from torch import Tensor


class _Extension(ModuleType):
    """mmcv checks for every op on import, so an op that we lack fails only when it is called."""

    def __getattr__(self, op: str) -> Callable[..., NoReturn]:
        if op.startswith("__"):
            raise AttributeError(op)

        def unavailable(*_args: Any, **_kwargs: Any) -> NoReturn:
            raise NotImplementedError(f"iodpipe has no stand-in for mmcv's compiled op '{op}'")

        return unavailable

    @staticmethod
    def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
        grown = boxes + boxes.new_tensor([0, 0, offset, offset])
        return torchvision.ops.nms(grown.float(), scores.float(), iou_threshold)

    @staticmethod
    def roi_align_forward(features: Tensor, rois: Tensor, out: Tensor, *_: Tensor, **given: Any) -> None:
        """For a user's stock config. Our own asks mmcv for torchvision's, which has a backward pass too."""
        if given["pool_mode"] != 1:
            raise NotImplementedError("iodpipe has no stand-in for RoIAlign's max pooling")
        options = {name: given[name] for name in ("spatial_scale", "sampling_ratio", "aligned")}
        out.copy_(torchvision.ops.roi_align(features, rois, out.shape[2:], **options))


def install() -> None:
    """Call before the first import of `mmdet.models`."""
    extension = _Extension("mmcv._ext")
    extension.__spec__ = ModuleSpec(extension.__name__, loader=None)  # mmengine looks the module up.
    sys.modules.setdefault(extension.__name__, extension)
