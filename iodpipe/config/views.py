"""How a model looks at an image, and how its boxes are fused."""

from typing import Annotated

from pydantic import Field, PositiveInt

from iodpipe.config.settings import Fraction, Settings


class Views(Settings):
    """The defaults are PseDet's six views."""

    scales: tuple[Annotated[float, Field(gt=0, le=4)], ...] = Field((0.5, 1.0, 1.5), min_length=1)
    mirror: bool = True
    min_score: Fraction = 0.05
    per_view: PositiveInt | None = 500
    nms_iou: Fraction | None = 0.4  # None is the detector's own.
    max_boxes: PositiveInt | None = None
    average: bool = Field(False, exclude_if=lambda given: not given)


USUAL_OUTPUT = Views(scales=(1.0,), mirror=False, per_view=None, nms_iou=None, max_boxes=100)

CONFIDENT = 0.3
"""The score from which a detection is worth showing or counting, where no threshold has been tuned."""
