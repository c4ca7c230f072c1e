"""The baseline of keeping two models: one more fine-tuned model in each step, beside the earlier ones."""

from typing import TYPE_CHECKING, Self

from iodpipe.messages.errors import UserError
from iodpipe.methods.part import Part

if TYPE_CHECKING:
    from iodpipe.methods.method import Method
    from iodpipe.plan.step import StepPlan


class Separate(Part):
    phase = "train"

    @classmethod
    def of(cls, method: "Method") -> Self | None:
        return cls() if method.separate else None

    def plan_base(self, step: "StepPlan") -> None:
        step.require_trainable()
        if step.start and step.start.branch_backbone:
            raise UserError(f"methods: {step.method.name} can't follow `best` on this start model.")

    def plan(self, step: "StepPlan") -> None:
        if step.has_new:
            step.tuned = step.train_from(step.tuned, "train-intermediate", step.new_boxes, **step.training)
            step.model = step.add("join", previous=step.previous, added=step.tuned)
