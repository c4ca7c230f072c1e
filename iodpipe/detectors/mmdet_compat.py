"""What mmdet 3.3 and mmengine 0.10 need to run on today's Python, with no compiler.

Import this before `mmdet.models` or `mmdet.apis`. Exports carry a copy, so it imports nothing of ours, and
runs on any Python that mmdet does.
"""

import pkgutil
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.resources import files
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NoReturn

import mmengine.config.config
import torchvision
from torch import Tensor


class _Extension(ModuleType):
    """mmcv checks for every op on import, so an op that we lack fails only when it is called."""

    def __getattr__(self, op: str) -> Callable[..., NoReturn]:
        if op.startswith("__"):
            raise AttributeError(op)

        def unavailable(*_args: Any, **_kwargs: Any) -> NoReturn:
            raise NotImplementedError(f"There is no stand-in for mmcv's compiled op '{op}'")

        return unavailable

    @staticmethod
    def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
        grown = boxes + boxes.new_tensor([0, 0, offset, offset])
        return torchvision.ops.nms(grown.float(), scores.float(), iou_threshold)

    @staticmethod
    def roi_align_forward(features: Tensor, rois: Tensor, out: Tensor, *_: Tensor, **given: Any) -> None:
        """For a user's own config. Our own asks mmcv for torchvision's, which has a backward pass too."""
        if given["pool_mode"] != 1:
            raise NotImplementedError("There is no stand-in for RoIAlign's max pooling")
        options = {name: given[name] for name in ("spatial_scale", "sampling_ratio", "aligned")}
        out.copy_(torchvision.ops.roi_align(features, rois, out.shape[2:], **options))


def _stand_in_for_compiled_ops() -> None:
    """`mmdet.models` imports mmcv's compiled extension, which mmcv-lite lacks. One that loads is kept."""
    try:
        import_module("mmcv._ext")
    except ImportError:
        extension = sys.modules["mmcv._ext"] = _Extension("mmcv._ext")
        extension.__spec__ = ModuleSpec(extension.__name__, loader=None)  # mmengine looks the module up.


def _restore_find_loader() -> None:
    """mmengine calls it to load a model or build an optimiser. Python 3.14 removed it."""
    vars(pkgutil).setdefault("find_loader", find_spec)


def _find_packages_without_pkg_resources() -> None:
    """For a base config such as mmdet::gfl/…, mmengine asks pkg_resources, which setuptools has dropped."""
    mmengine.config.config.is_installed = find_spec
    mmengine.config.config.get_installed_path = lambda package: str(files(package))


_stand_in_for_compiled_ops()
_restore_find_loader()
_find_packages_without_pkg_resources()
