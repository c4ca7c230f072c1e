"""A YOLO of Ultralytics, which is never trained here. It is AGPL, and only `model.py` imports it."""

from iodpipe.config.recipes import Recipe
from iodpipe.detectors.kind import DetectorKind


class UltralyticsRecipe(Recipe):
    network: str = ""
    """The model's `yaml`, as JSON."""


KIND = DetectorKind.frozen(UltralyticsRecipe(), "start: {ultralytics: FILE}")
