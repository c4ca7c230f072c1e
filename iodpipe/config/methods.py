"""A method is a set of settings over one training path."""

from itertools import product
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_serializer,
    field_validator,
    model_validator,
)

from iodpipe.config.settings import FolderName, Fraction, Settings
from iodpipe.errors import suggestion

_NO_LONGER_NEEDED = "`best` now leaves the old model as it is, and adds a branch"


class Views(Settings):
    """How a model looks at an image, and how its boxes are fused. The defaults are PseDet's six views."""

    scales: tuple[Annotated[float, Field(gt=0, le=4)], ...] = Field((0.5, 1.0, 1.5), min_length=1)
    mirror: bool = True
    min_score: Fraction = 0.05
    per_view: PositiveInt | None = 500
    nms_iou: Fraction | None = 0.4  # None is the detector's own.
    max_boxes: PositiveInt | None = None
    average: bool = Field(False, exclude_if=lambda given: not given)


USUAL_OUTPUT = Views(scales=(1.0,), mirror=False, per_view=None, nms_iou=None, max_boxes=100)


class Selector(Settings):
    """Two-means over all of a class's scores, unless `queue`, `fixed`, `mixture` or `file` is set."""

    queue: Annotated[int, Field(ge=2, le=100_000)] | None = None
    fixed: Fraction | None = None
    mixture: bool = False
    file: Path | None = None
    noise: Fraction = 0.2  # Calibration values a label with this score at under 5% of a real one.
    max_overlap: Fraction | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.queue is not None) + (self.fixed is not None) + self.mixture + bool(self.file) > 1:
            raise ValueError("set only one of `queue`, `fixed`, `mixture` and `file`.")
        return self


class Calibration(Settings):
    alpha: PositiveFloat = 10.0
    delta: Fraction = 0.5


Quality = Calibration | Literal["score"] | None
"""How a pseudo-label's score becomes its quality."""


class Distillation(Settings):
    alpha: PositiveFloat = 1.0
    intermediate: Literal["imagenet", "previous"] = "imagenet"


Layer = Literal["fc", "roi"]
"""Where prototypes live: at the classifier's input, or at RoIAlign's output."""


class Replay(Settings):
    removed: ClassVar = {"regions": _NO_LONGER_NEEDED}

    layer: Layer = "roi"
    local: NonNegativeInt = 9
    similarity: Fraction = 0.6
    compensate: bool = True
    sigma: PositiveFloat = 0.5
    iterations: NonNegativeInt = 100
    lr: PositiveFloat = 1e-4
    new_weight: NonNegativeFloat = 0.4
    background_weight: NonNegativeFloat = 4.0


class Branch(Settings):
    """A light GFL on the backbone's frozen first stages, which learns a step's classes."""

    shared_stages: Annotated[int, Field(ge=1, le=4)] = 3
    channels: Annotated[int, Field(ge=64, multiple_of=32)] = 96
    stacked_convs: PositiveInt = 2
    lr: PositiveFloat = 2e-3


class Method(Settings):
    removed: ClassVar = dict.fromkeys(["blend", "refit"], _NO_LONGER_NEEDED)

    name: FolderName
    preset: str
    joint: bool = False
    pseudo_labels: bool = True
    views: Views = Views()
    temporal: bool = True
    selector: Selector = Selector()
    calibration: Quality = Calibration()
    branch: Branch | None = None
    separate: bool = False
    distillation: Distillation | None = None
    replay: Replay | None = None
    old_images: NonNegativeInt | Literal["all"] = 0

    @property
    def needs_two_stages(self) -> bool:
        """These parts work on an RPN's regions."""
        return bool(self.distillation or self.replay or self.selector.mixture)

    @model_validator(mode="before")
    @classmethod
    def _start_from_preset(cls, given: Any) -> Any:
        return over_preset(given)

    @field_validator("calibration", mode="before")
    @classmethod
    def _curve_or_word(cls, given: Any) -> Any:
        """pydantic would report a fault once for each member of the union."""
        if isinstance(given, str) and given != "score":
            raise ValueError(f"{given!r} must be `score`, `null`, or a curve such as {{alpha: 10}}.")
        return given if given in ("score", None) else Calibration.model_validate(given)

    @field_serializer("views")
    def _in_full(self, views: Views) -> dict[str, Any]:
        """What a dump leaves out, the preset would fill in."""
        return dict(views)

    @model_validator(mode="after")
    def _no_idle_settings(self) -> Self:
        two_teachers = self.distillation or self.replay
        if self.joint and (self.pseudo_labels or two_teachers or self.branch or self.separate):
            raise ValueError("a joint model trains once, on all real boxes, with no earlier model's help.")
        if self.separate and (self.pseudo_labels or two_teachers or self.branch):
            raise ValueError("a separate model learns the step's new boxes, with no earlier model's help.")
        if self.branch and self.needs_two_stages:
            raise ValueError("`distillation`, `replay` and the mixture can't teach a branch. Use `fachd`.")
        for key in ("views", "temporal", "selector", "calibration", "old_images"):
            if not self.pseudo_labels and getattr(self, key) != Method.model_fields[key].default:
                raise ValueError(f"`{key}` has no effect on a method with no pseudo-labels.")
        return self


def over_preset(given: Any) -> Any:
    """A preset's name, or its overrides, as all the settings that they make."""
    if isinstance(given, str):
        given = {"name": given}
    if not isinstance(given, dict):
        return given
    name = given.get("preset", given.get("name"))
    if not isinstance(name, str) or name not in PRESETS:
        raise ValueError(
            f"{name!r} is not a preset. {suggestion(str(name), PRESETS)} "
            "A method of your own is written {name: mine, preset: psedet, ...}."
        )
    preset = PRESETS[name]
    merged = {"preset": name, **preset, **given}
    for group in ("views", "branch", "distillation", "replay"):
        if isinstance(given.get(group), dict):
            merged[group] = preset.get(group, {}) | given[group]
    if isinstance(own := given.get("selector"), dict):
        kept = preset.get("selector", {})
        if own.keys() != {"max_overlap"}:  # Another kind of threshold keeps only the preset's veto.
            kept = {"max_overlap": kept.get("max_overlap")}
        merged["selector"] = kept | own
    return merged


def swept(given: Any) -> list[Any]:
    """`{preset: psedet, sweep: {calibration.alpha: [5, 20]}}` is psedet-alpha-5 and psedet-alpha-20."""
    if not isinstance(given, dict) or "sweep" not in given:
        return [given]
    base = dict(given)
    sweep = base.pop("sweep")
    if not isinstance(sweep, dict) or not all(
        isinstance(values, list) and values for values in sweep.values()
    ):
        raise ValueError(f"`sweep` is {sweep!r}. It must list values, as in {{calibration.alpha: [5, 20]}}.")
    base.setdefault("preset", base.get("name"))
    methods = []
    for values in product(*sweep.values()):
        method = base | {"name": base.get("name", base["preset"])}
        for path, value in zip(sweep, values, strict=True):
            group, _, key = str(path).rpartition(".")
            method |= {group: (method.get(group) or {}) | {key: value}} if group else {key: value}
            words = value if isinstance(value, list) else [value]
            method["name"] = f"{method['name']}-{key}-{'+'.join(map(str, words))}".lower()
        methods.append(method)
    return methods


_HARD_LABELS = {"temporal": False, "calibration": None}
_KEEP_ALL = {"selector": {"fixed": 0}}
_MIXTURE = {
    **_HARD_LABELS,
    "views": dict(USUAL_OUTPUT),
    "selector": {"mixture": True, "max_overlap": 0.7},
}

PRESETS: dict[str, dict[str, Any]] = {
    "finetune": {"pseudo_labels": False},
    "separate": {"separate": True, "pseudo_labels": False},
    "joint": {"joint": True, "pseudo_labels": False},
    "best": {
        "views": {"scales": (1.0,), "nms_iou": 0.5, "max_boxes": 100, "average": True},
        "selector": {"fixed": 0.35, "max_overlap": 0.5},
        "calibration": "score",
        "temporal": False,  # A frozen model labels its classes as well as when it learned them.
        "branch": {},
    },
    # The ladder of PseDet's Table 3.
    "pseudo": {**_HARD_LABELS, **_KEEP_ALL, "views": USUAL_OUTPUT.model_dump()},
    "pseudo+spatial": {**_HARD_LABELS, **_KEEP_ALL},
    "pseudo+spatial+selector": _HARD_LABELS,
    "psedet": {},
    # FaCHD's baseline, and the ladder of its Table 6.
    "mixture": _MIXTURE,
    "mixture+distillation": {**_MIXTURE, "distillation": {}},
    "mixture+distillation+replay": {**_MIXTURE, "distillation": {}, "replay": {"compensate": False}},
    "fachd": {**_MIXTURE, "distillation": {}, "replay": {}},
    "psedet+fachd": {"distillation": {}, "replay": {}},
}
