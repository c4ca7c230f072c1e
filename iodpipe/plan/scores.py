"""The jobs that run a model on held-out images, and score it."""

from dataclasses import dataclass, replace
from typing import Any

from iodpipe.config.metrics import nearest_metric
from iodpipe.plan.curriculum import Curriculum
from iodpipe.plan.data_sets import Ingested
from iodpipe.plan.experiment import Experiment
from iodpipe.plan.job import Input, Jobs


@dataclass(frozen=True)
class ScoreJobs:
    jobs: Jobs
    curriculum: Curriculum
    config: Experiment

    def scores(self, title: str, model: Input, step: int, split: str) -> tuple[Input | None, list[Input]]:
        """The model's detections on the split, and its scores. Of two scores for a class, the first counts.

        Images that are gone keep their scores, but apart: later models can't be compared on them.
        """
        parts = [part for part in self.curriculum.held_out(split, step) if self._can_run(model, part)]
        scores = []
        for alike in filter(None, ([part for part in parts if part.gone == gone] for gone in (False, True))):
            found, truth = self._found(title, model, alike), [part.folder for part in alike]
            complete = self.config.complete_val
            scores.append(self.jobs.add("evaluate", title, truth=truth, detections=found, complete=complete))
        return self._found(title, model, parts) if parts else None, scores

    def assessment(
        self, title: str, previous: Input | None, model: Input, step: int, earlier: Input | dict[str, float]
    ) -> dict[str, Input]:
        """The `assessment`, and the detections that it is of. `earlier` has the thresholds so far."""
        parts, config = self.curriculum.held_out("val", step), self.config
        if previous:
            given = self._both(title, previous, model, parts)
        elif parts := [part for part in parts if self._can_run(model, part)]:
            given = {"after": self._found(title, model, parts), "truth": [part.folder for part in parts]}
        else:
            given = {}
        settings: dict[str, Any] = {"complete": config.complete_val, "precision": config.tune_precision}
        if previous:
            settings["metric"] = nearest_metric(config.metric)
        kept = {"previous": earlier.naming(None)} if isinstance(earlier, Input) else {"kept": earlier or None}
        found = self.jobs.add("assess", title, **given, **settings, **kept)
        return {"assessment": found, **{side: given[side] for side in ("before", "after") if side in given}}

    def truth(self, model: Input, step: int) -> list[str]:
        """The validation sets that the model's detections are of."""
        return [
            part.folder.path for part in self.curriculum.held_out("val", step) if self._can_run(model, part)
        ]

    def interference(self, title: str, previous: Input, model: Input, step: int) -> list[Input]:
        """Between the old and the new classes."""
        both = self._both(title, previous, model, self.curriculum.held_out("val", step))
        return [self.jobs.add("interference", title, **both)] if both else []

    def _both(self, title: str, previous: Input, model: Input, parts: list[Ingested]) -> dict[str, Any]:
        """Two models' detections, and the truth, on the parts that both can be run on."""
        if not (
            parts := [part for part in parts if self._can_run(previous, part) and self._can_run(model, part)]
        ):
            return {}
        before, after = (self._found(title, one, parts) for one in (previous, model))
        return {"before": before, "after": after, "truth": [part.folder for part in parts]}

    def _can_run(self, model: Input, part: Ingested) -> bool:
        return not part.gone or replace(self, jobs=Jobs())._found("", model, [part]).stored

    def _found(self, title: str, model: Input, parts: list[Ingested]) -> Input:
        found = []
        for part in parts:
            shards = self.jobs.add_shards("predict", title, part.images, self.config.shard_size, model=model)
            found.append(self.jobs.add("gather", title, parts=shards))
        return found[0] if len(found) == 1 else self.jobs.add("gather", title, parts=found)
