"""FaCHD's second stage: retraining the classifier on prototypes, whose drift is compensated."""

from typing import TYPE_CHECKING, ClassVar, Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat

from iodpipe.config.settings import Fraction
from iodpipe.messages.errors import UserError
from iodpipe.methods.part import Part

if TYPE_CHECKING:
    from iodpipe.plan.job import Input
    from iodpipe.plan.step import StepPlan

NO_LONGER_NEEDED = "`best` now leaves the old model as it is, and adds a branch"

Layer = Literal["fc", "roi"]
"""Where prototypes live: at the classifier's input, or at RoIAlign's output."""


class Replay(Part):
    phase = "after_training"
    removed: ClassVar = {"regions": NO_LONGER_NEEDED}

    layer: Layer = "roi"
    local: NonNegativeInt = 9
    similarity: Fraction = 0.6
    compensate: bool = True
    sigma: PositiveFloat = 0.5
    iterations: NonNegativeInt = 100
    lr: PositiveFloat = 1e-4
    new_weight: NonNegativeFloat = 0.4
    background_weight: NonNegativeFloat = 4.0

    @property
    def needs_two_stages(self) -> bool:
        return True

    def plan_base(self, step: "StepPlan") -> None:
        if step.start and step.start.prototypes:
            return
        if 0 not in step.curriculum.steps:
            raise UserError(
                f"methods: {step.method.name} replays prototypes, and the start model has none. "
                "Give some of its old images as `start.train`, or set `replay: null`."
            )
        step.model = step.add("replay", model=step.model, new=self._new(step), overrides=self.dump("layer"))

    def plan(self, step: "StepPlan") -> None:
        """A step with no new class only carries the prototypes on."""
        new, previous = self._new(step) if step.has_new else None, step.previous_with_memory
        if self.compensate:
            kernel = self.dump("layer", "sigma")
            old = step.add("drift", previous=previous, model=step.model, labels=step.labels, overrides=kernel)
        else:
            old = previous / "prototypes.safetensors"
        retraining = ("iterations", "lr", "new_weight", "background_weight") if new else ()
        step.model = step.add(
            "replay", model=step.model, new=new, old=old, overrides=self.dump("layer", *retraining)
        )

    def _new(self, step: "StepPlan") -> "Input":
        sampling = self.dump("layer", "local", "similarity")
        return step.add("prototypes", model=step.model, labels=step.labels, overrides=sampling)
