"""Training the whole previous model on the step's labels, with more class outputs."""

from typing import TYPE_CHECKING

from iodpipe.detectors.registry import DETECTORS
from iodpipe.messages.errors import UserError
from iodpipe.methods.part import Part

if TYPE_CHECKING:
    from iodpipe.plan.step import StepPlan


class Student(Part):
    phase = "train"

    def plan_base(self, step: "StepPlan") -> None:
        step.require_trainable()
        if (
            DETECTORS[step.config.detector].is_foreign
            and step.method.pseudo_labels
            and step.method.calibration
        ):
            step.notices.append(
                f"mmdet's own loss has no place for a label's quality, so {step.method.name} runs without "
                "its calibration."
            )
        if not (step.start and step.start.branched):
            return
        if step.method.needs_two_stages:
            raise UserError(
                f"methods: {step.method.name} needs a start model without branches or edited classes. "
                "Use `best`."
            )
        step.notices.append(
            f"{step.method.name} trains one plain model, and must learn any branch's classes again."
        )

    def plan(self, step: "StepPlan") -> None:
        step.model = step.train_from(step.previous, "train", step.labels, **step.training)
