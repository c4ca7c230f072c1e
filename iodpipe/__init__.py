"""Incremental object detection.

Boxes are `x1, y1, x2, y2` everywhere: continuous pixels from the top left corner of the upright image,
so that a box over the whole of a 4 × 3 image is `0, 0, 4, 3`.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from iodpipe.messages.errors import UserError

__version__ = "0.1.0"

WORKFLOW = os.path.join(os.path.dirname(__file__), "workflow", "pipeline.smk")
"""For a Snakefile's `include` or `module`."""


if TYPE_CHECKING:
    from iodpipe.api import Model, load

__all__ = ["WORKFLOW", "Model", "UserError", "load"]


def __getattr__(name: str) -> Any:
    """`load` needs torch, which the commands that work on tables mustn't wait for."""
    if name in ("load", "Model"):
        return getattr(import_module("iodpipe.api"), name)
    raise AttributeError(f"module 'iodpipe' has no attribute '{name}'")
