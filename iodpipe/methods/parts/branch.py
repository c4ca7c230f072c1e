"""A light GFL on the backbone's frozen first stages, which learns a step's classes."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from iodpipe.config.recipes import SCHEDULE_KEYS, Augment, Recipe
from iodpipe.detectors.registry import DETECTORS
from iodpipe.messages.errors import UserError
from iodpipe.methods.part import Part

if TYPE_CHECKING:
    from iodpipe.plan.job import Input
    from iodpipe.plan.step import StepPlan

_OPTIMIZER_KEYS = {"optimizer", "lr", "backbone_lr_scale", "weight_decay", "max_grad_norm"}


class Branch(Part):
    phase = "train"

    shared_stages: Annotated[int, Field(ge=1, le=4)] = 3
    channels: Annotated[int, Field(ge=64, multiple_of=32)] = 96
    stacked_convs: PositiveInt = 2
    lr: PositiveFloat = 2e-3

    def plan_base(self, step: "StepPlan") -> None:
        if (recipe := step.config.branch_recipe) and not (step.start and step.start.branch_backbone):
            if step.start and step.start.has_branches:
                raise UserError(f"methods: {step.method.name} can't follow `separate` on this detector.")
            usual = DETECTORS["gfl"].recipes["small"].dump(*SCHEDULE_KEYS)  # No schedule shapes it.
            overrides = recipe.overridden(usual | {"augment": Augment()}).dump()
            step.model = step.add(
                "add-backbone", model=step.model, imagenet=step.pretrained(recipe), overrides=overrides
            )
        if 0 in step.curriculum.steps:
            step.model = step.with_statistics(step.model, 0)

    def plan(self, step: "StepPlan") -> None:
        negatives = step.curriculum.branch_negatives(step.index, old_images=bool(step.method.old_images))
        branch = self.train(step, step.labels, negatives)
        found = step.files.get("candidates.parquet") if step.config.branch_recipe else None
        step.model = step.add(
            "join", previous=step.previous_with_memory, added=branch, labels=step.labels, candidates=found
        )

    def train(self, step: "StepPlan", labels: "Input", negatives: "Input | None" = None) -> "Input":
        """The branch has the model's backbone, images and schedule, and the optimiser of GFL's `small`."""
        beside = step.config.branch_recipe
        recipe = beside or step.config.increment
        own = self.dump("stacked_convs", "lr") | {"channels": min(self.channels, recipe.channels)}
        shared = recipe.model_dump(include=Recipe.model_fields.keys() - _OPTIMIZER_KEYS)
        return step.add(
            "train-branch",
            labels=labels,
            previous=step.previous_with_memory if beside else step.previous,
            negatives=negatives,
            shared_stages=4 if recipe.timm_name else self.shared_stages,
            overrides=DETECTORS["gfl"].recipes["small"].overridden(shared | own).dump(),
            seed=step.seed,
        )
