"""A part is one thing that a method does in every step. Its fields are its settings."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, get_args

from iodpipe.config.settings import Settings
from iodpipe.detectors.kind import DetectorKind
from iodpipe.messages.errors import UserError

if TYPE_CHECKING:
    from iodpipe.methods.method import Method
    from iodpipe.plan.step import StepPlan

Phase = Literal["images", "pseudo_labels", "labels", "teachers", "train", "after_training"]

PARTS: dict[str, type["Part"]] = {}
"""By key. A subclass of `Part` enters itself."""


class Part(Settings):
    phase: ClassVar[Phase]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if getattr(cls, "phase", None) not in get_args(Phase):
            raise UserError(f"The part {cls.key()} needs a `phase`, one of: {', '.join(get_args(Phase))}.")
        PARTS[cls.key()] = cls

    @classmethod
    def key(cls) -> str:
        """In a method's config, which is the name of its module."""
        return cls.__module__.rpartition(".")[2]

    @classmethod
    def of(cls, method: "Method") -> Self | None:
        """This part, if the method has it."""
        return getattr(method, cls.key(), None)

    @property
    def needs_two_stages(self) -> bool:
        """Whether it works on an RPN's regions."""
        return False

    def runs_on(self, detector: DetectorKind) -> bool:
        return detector.two_stage or not self.needs_two_stages

    def plan_base(self, step: "StepPlan") -> None:
        """Check or add to step 0, whose model is there already."""

    @abstractmethod
    def plan(self, step: "StepPlan") -> None:
        """Add the jobs of a later step, and note their outputs in `step`."""
