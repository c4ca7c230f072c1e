"""A method's settings, and the list of parts that they make."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, get_args

from pydantic import NonNegativeInt, create_model, field_serializer, field_validator, model_validator

from iodpipe.config.settings import FolderName, Settings
from iodpipe.config.views import Views
from iodpipe.detectors.kind import DetectorKind
from iodpipe.methods.part import PARTS, Part, Phase
from iodpipe.methods.parts.branch import Branch
from iodpipe.methods.parts.distillation import Distillation
from iodpipe.methods.parts.replay import NO_LONGER_NEEDED, Replay
from iodpipe.methods.parts.responses import Responses
from iodpipe.methods.parts.student import Student
from iodpipe.methods.presets import over_preset
from iodpipe.methods.pseudo_labels.settings import Calibration, Quality, Selector


class _Method(Settings):
    removed: ClassVar = dict.fromkeys(["blend", "refit"], NO_LONGER_NEEDED)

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
    responses: Responses | None = None
    old_images: NonNegativeInt | Literal["all"] = 0

    @property
    def parts(self) -> list[Part]:
        """In the order in which they act. Unless one of them trains a model, `Student` does."""
        parts = [part for kind in PARTS.values() if (part := kind.of(self))]
        parts += [] if any(part.phase == "train" for part in parts) else [Student()]
        return sorted(parts, key=lambda part: (get_args(Phase).index(part.phase), part.key()))

    @property
    def needs_two_stages(self) -> bool:
        return any(part.needs_two_stages for part in self.parts)

    def runs_on(self, detector: DetectorKind) -> bool:
        return all(part.runs_on(detector) for part in self.parts)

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
        if self.joint and self.parts != [Student()]:
            raise ValueError("a joint model trains once, on all real boxes, with no earlier model's help.")
        if self.separate and (self.pseudo_labels or two_teachers or self.branch):
            raise ValueError("a separate model learns the step's new boxes, with no earlier model's help.")
        if self.responses and self.pseudo_labels:
            raise ValueError("`responses` learns no box of an old class, so it needs `pseudo_labels: false`.")
        if self.branch and self.needs_two_stages:
            raise ValueError("`distillation`, `replay` and the mixture can't teach a branch. Use `fachd`.")
        if len(trainers := [part.key() for part in self.parts if part.phase == "train"]) > 1:
            raise ValueError(f"only one part can train a step's model, not {' and '.join(trainers)}.")
        for key in ("views", "temporal", "selector", "calibration", "old_images"):
            if not self.pseudo_labels and getattr(self, key) != _Method.model_fields[key].default:
                raise ValueError(f"`{key}` has no effect on a method with no pseudo-labels.")
        return self


if TYPE_CHECKING:
    Method = _Method
else:  # Every other part gets a key of its own, which holds its settings.
    _others = {key: (kind | None, None) for key, kind in PARTS.items() if key not in _Method.model_fields}
    _others.pop(Student.key())
    Method = create_model("Method", __base__=_Method, **_others)
