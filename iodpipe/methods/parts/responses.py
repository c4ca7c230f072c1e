"""ERD and LwF: a GFL student learns the new classes, and keeps the previous model's outputs for the old."""

from typing import TYPE_CHECKING

from pydantic import PositiveFloat

from iodpipe.detectors.gfl import GFLRecipe
from iodpipe.detectors.kind import DetectorKind
from iodpipe.detectors.registry import DETECTORS
from iodpipe.messages.errors import UserError
from iodpipe.methods.part import Part

if TYPE_CHECKING:
    from iodpipe.plan.step import StepPlan


class Responses(Part):
    phase = "train"

    elastic: bool = True
    """ERD's choice of points, and its box term. Without them it is LwF."""
    weight: PositiveFloat = 1.0

    def runs_on(self, detector: DetectorKind) -> bool:
        return isinstance(detector.recipes["small"], GFLRecipe)

    def plan_base(self, step: "StepPlan") -> None:
        name, detector = step.method.name, step.config.detector
        if not self.runs_on(DETECTORS[detector]):
            raise UserError(
                f"methods: {name} distils GFL's outputs, and can't run on {detector}. "
                "Use `detector: gfl`, or a method such as `psedet`."
            )
        if step.start and step.start.branched:
            raise UserError(
                f"methods: {name} needs a start model without branches or edited classes. Use `best`."
            )

    def plan(self, step: "StepPlan") -> None:
        if not step.has_new:
            step.notices.append(f"{step.title} has no new class, so it keeps the model as it is.")
            return
        own = {"everywhere": not self.elastic, "weight": self.weight}
        step.model = step.train_from(step.previous, "train-responses", step.labels, **own, **step.training)
