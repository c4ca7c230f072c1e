"""A method is a set of settings over one training path."""

from typing import Annotated, Any, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from iodpipe.config.settings import FolderName, Fraction, Settings
from iodpipe.errors import suggestion


class Views(Settings):
    """How a model looks at an image, and how its boxes are fused. The defaults are PseDet's six views."""

    scales: tuple[Annotated[float, Field(gt=0, le=4)], ...] = Field((0.5, 1.0, 1.5), min_length=1)
    mirror: bool = True
    min_score: Fraction = 0.05
    per_view: PositiveInt | None = 500
    nms_iou: Fraction = 0.4
    max_boxes: PositiveInt | None = None


USUAL_OUTPUT = Views(scales=(1.0,), mirror=False, per_view=None, nms_iou=0.6, max_boxes=100)


class Selector(Settings):
    """Two-means over all of a class's scores, unless `queue` or `fixed` is set."""

    queue: Annotated[int, Field(ge=2, le=100_000)] | None = None
    fixed: Fraction | None = None
    noise: Fraction = 0.2  # Calibration values a label with this score at under 5% of a real one.

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.queue is not None and self.fixed is not None:
            raise ValueError("set either `queue` or `fixed`, not both.")
        return self


class Calibration(Settings):
    alpha: PositiveFloat = 10.0
    delta: Fraction = 0.5


class Method(Settings):
    name: FolderName
    preset: str
    joint: bool = False
    pseudo_labels: bool = True
    views: Views = Views()
    temporal: bool = True
    selector: Selector = Selector()
    calibration: Calibration | None = Calibration()

    @model_validator(mode="before")
    @classmethod
    def _start_from_preset(cls, given: Any) -> Any:
        if isinstance(given, str):
            given = {"name": given}
        if not isinstance(given, dict):
            return given
        preset = given.get("preset", given.get("name"))
        if not isinstance(preset, str) or preset not in PRESETS:
            raise ValueError(
                f"{preset!r} is not a preset. {suggestion(str(preset), PRESETS)} "
                "A method of your own is written {name: mine, preset: psedet, ...}."
            )
        merged = {"preset": preset, **PRESETS[preset], **given}
        if isinstance(given.get("views"), dict):
            merged["views"] = PRESETS[preset].get("views", {}) | given["views"]
        return merged

    @model_validator(mode="after")
    def _no_idle_settings(self) -> Self:
        if self.joint and self.pseudo_labels:
            raise ValueError("a joint model trains on all real boxes, and no pseudo-labels.")
        for key in ("views", "temporal", "selector", "calibration"):
            if not self.pseudo_labels and getattr(self, key) != Method.model_fields[key].default:
                raise ValueError(f"`{key}` has no effect on a method with no pseudo-labels.")
        return self


_HARD_LABELS = {"temporal": False, "calibration": None}
_KEEP_ALL = {"selector": {"fixed": 0}}

# Between `finetune` and `psedet` stands the ladder of the paper's Table 3.
PRESETS: dict[str, dict[str, Any]] = {
    "finetune": {"pseudo_labels": False},
    "pseudo": {**_HARD_LABELS, **_KEEP_ALL, "views": USUAL_OUTPUT.model_dump()},
    "pseudo+spatial": {**_HARD_LABELS, **_KEEP_ALL},
    "pseudo+spatial+selector": _HARD_LABELS,
    "psedet": {},
    "joint": {"joint": True, "pseudo_labels": False},
}
