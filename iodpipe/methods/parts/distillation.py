"""FaCHD's first stage: cross-head distillation from the previous model and an intermediate one."""

from typing import TYPE_CHECKING, Literal

from pydantic import PositiveFloat

from iodpipe.methods.part import Part

if TYPE_CHECKING:
    from iodpipe.plan.step import StepPlan


class Distillation(Part):
    phase = "teachers"

    alpha: PositiveFloat = 1.0
    intermediate: Literal["imagenet", "previous"] = "imagenet"

    @property
    def needs_two_stages(self) -> bool:
        return True

    def plan(self, step: "StepPlan") -> None:
        if not step.has_new:
            return
        second = step.intermediate(from_imagenet=self.intermediate == "imagenet")
        targets = step.add_shards(
            "teacher-targets", step.data.images, previous=step.previous, intermediate=second
        )
        step.training |= {"intermediate": second, "teacher_targets": targets, "alpha": self.alpha}
