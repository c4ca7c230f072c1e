"""The jobs that run a model on held-out images, and score it."""

from dataclasses import dataclass

from iodpipe.config.experiment import Experiment
from iodpipe.plan.data_jobs import Curriculum, Ingested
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
            found, options = self._found(title, model, alike), ["--complete"] * self.config.complete_val
            scores.append(self.jobs.add("evaluate", title, *_truths(alike), "--detections", found, *options))
        return self._found(title, model, parts) if parts else None, scores

    def agreement(self, title: str, previous: Input, model: Input, step: int) -> list[Input]:
        """With the previous model, on this step's validation images."""
        part = self.curriculum.of_step(step)["val"]
        if not (self._can_run(previous, part) and self._can_run(model, part)):
            return []
        found = [self._found(title, one, [part]) for one in (previous, model)]
        return [self.jobs.add("agree", title, *found)]

    def interference(self, title: str, previous: Input, model: Input, step: int) -> list[Input]:
        """Between the old and the new classes, on the validation images that both models can be run on."""
        parts = [
            part
            for part in self.curriculum.held_out("val", step)
            if self._can_run(previous, part) and self._can_run(model, part)
        ]
        found = [self._found(title, one, parts) for one in (previous, model) if parts]
        return [self.jobs.add("interference", title, *found, *_truths(parts))] if parts else []

    def _can_run(self, model: Input, part: Ingested) -> bool:
        return (
            not part.gone or ScoreJobs(Jobs(), self.curriculum, self.config)._found("", model, [part]).stored
        )

    def _found(self, title: str, model: Input, parts: list[Ingested]) -> Input:
        found = []
        for images in (part.images for part in parts):
            shards = self.jobs.add_shards(
                "predict", title, images.most, self.config.shard_size, model, images.table
            )
            found.append(self.jobs.add("gather", title, shards))
        return found[0] if len(found) == 1 else self.jobs.add("gather", title, *found)


def _truths(parts: list[Ingested]) -> list[str | Input]:
    return [word for part in parts for word in ("--truth", part.folder)]
