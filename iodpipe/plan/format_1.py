"""Finding the steps that an experiment finished under format 1, whose `best` had other stages.

A finished step is never trained again. These jobs never run: they only give the digests of what is stored.
"""

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from iodpipe.detectors.card import Card
from iodpipe.detectors.registry import DETECTORS
from iodpipe.messages.errors import UserError
from iodpipe.methods.method import Method
from iodpipe.methods.parts.old_images import OldImages
from iodpipe.plan.job import Input
from iodpipe.plan.step import StepPlan

_REGIONS: dict[str, Any] = {"layer": "roi", "regions": 300}
_RETRAINING = {"iterations": 100, "lr": 3e-4, "new_weight": 1.0, "background_weight": 2.0}


class Format1:
    def __init__(self, in_use: set[str]) -> None:
        """Only the models of this experiment's last runs count. Another gets today's methods."""
        self._in_use = in_use

    def base(self, step: StepPlan) -> Input | None:
        """Step 0's model with the features that it stored."""
        if step.method.branch and 0 in step.curriculum.steps:
            return self._kept(_with_memory(step, step.model, None))
        return None

    def following(self, before: StepPlan, title: str) -> StepPlan | None:
        """The next step, if it was finished when its method had other stages."""
        method = before.method
        if not (self._in_use and (method.branch or method.old_images)):
            return None
        then = method
        if method.branch and DETECTORS[before.config.detector].two_stage:
            then = Method.model_validate({"name": "fachd", "replay": None, "old_images": method.old_images})
        elif method.branch:
            then = method.model_copy(update={"temporal": True, "branch": None})
        step = before.following(title, method=then, notices=[]).planned(
            part.model_copy(update={"gated": False}) if isinstance(part, OldImages) else part
            for part in then.parts
        )
        models = [step.model]
        if method.branch:
            blended = {"previous": step.previous, "student": step.model, "labels": step.labels}
            models = [*(step.add("blend", **blended, share=share) for share in self._shares), *models]
            models = [*(_with_memory(step, model, step.previous_with_memory) for model in models), *models]
        if not (model := self._kept(*models)):
            return None
        step.model, step.method, step.notices = model, method, before.notices
        return step

    @cached_property
    def _shares(self) -> list[float]:
        """The values of `blend` that its models were made with, which no config can name any more."""
        words = ["--share=0.3"]  # The default, so that a model with a damaged card is still named.
        for model in map(Path, self._in_use):
            if model.parts[-3] in ("blend", "refit", "replay"):
                with suppress(UserError):
                    words += Card.read(model).provenance.get("blend", {}).get("command", [])
        return sorted({float(word.removeprefix("--share=")) for word in words if word.startswith("--share=")})

    def _kept(self, *models: Input) -> Input | None:
        return next((model for model in models if model.path in self._in_use and model.stored), None)


def _with_memory(step: StepPlan, model: Input, previous: Input | None) -> Input:
    own = {"model": model, "labels": step.labels}
    if not DETECTORS[step.config.detector].two_stage:
        return step.add("refit", **own, previous=previous)
    sampling, kernel = _REGIONS | {"local": 9, "similarity": 0.6}, _REGIONS | {"sigma": 0.5}
    new = step.add("prototypes", **own, overrides=sampling) if step.has_new else None
    old = step.add("drift", **own, previous=previous, overrides=kernel) if previous else None
    return step.add(
        "replay", model=model, new=new, old=old, overrides=_REGIONS | (_RETRAINING if old and new else {})
    )
