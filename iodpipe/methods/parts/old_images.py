"""Training again on the earlier steps' images, in which a model of the new classes labels those."""

from typing import TYPE_CHECKING, Literal, Self

from iodpipe.detectors.registry import DETECTORS
from iodpipe.messages.errors import UserError
from iodpipe.methods.part import Part
from iodpipe.methods.parts.pseudo_labels import label

if TYPE_CHECKING:
    from iodpipe.methods.method import Method
    from iodpipe.plan.job import Input
    from iodpipe.plan.step import StepPlan


class OldImages(Part):
    phase = "images"

    per_class: int | Literal["all"]
    gated: bool = True
    """Whether the new classes' labels in old images must pass a gate and be sure, unlike in format 1."""

    @classmethod
    def of(cls, method: "Method") -> Self | None:
        return cls(per_class=method.old_images) if method.old_images else None

    def plan(self, step: "StepPlan") -> None:
        if not step.has_new:
            return
        model = self._labeller(step)
        for at in step.earlier:
            sample = step.curriculum.sampled(at, self.per_class)
            done = [part.images for part in (step.data, *step.more_images)]
            found = label(step, step.index, model, sample.images, done, step_column=step.index)
            # If they went only after this step had used them, the step must stay as it is.
            if not sample.gone or found.stored:
                step.candidates.append(found)
                step.more_images.append(sample)
        if not step.more_images:
            step.notices.append(
                f"Step {step.index} has no old images: they are gone, or no `start.train` names them."
            )
        elif self.gated:
            step.only_sure = step.index

    def _labeller(self, step: "StepPlan") -> "Input":
        """It has never seen the old scenes, and without a gate would find its classes all over them."""
        teacher = step.method.distillation
        if step.method.branch and step.config.branch_recipe:
            model = step.method.branch.train(step, step.new_boxes)
        elif DETECTORS[step.config.detector].is_foreign:
            raise UserError(
                f"methods: on this detector, only `best` takes `old_images`, not {step.method.name}."
            )
        else:
            model = step.intermediate(from_imagenet=bool(teacher and teacher.intermediate == "imagenet"))
        if not self.gated:
            return model
        previous = step.previous_with_memory if step.method.branch else step.previous
        for at in [] if step.method.branch else step.earlier:
            previous = step.with_statistics(previous, at, "for old images")
        return step.add("join", "for old images", previous=previous, added=model, labels=step.new_boxes)
