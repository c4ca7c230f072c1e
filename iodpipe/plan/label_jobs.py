"""The jobs that lead from the earlier steps' models to a student's labels."""

from dataclasses import dataclass

from iodpipe.config.methods import Method, Selector, Views
from iodpipe.plan.data_jobs import Step
from iodpipe.plan.job import Input, Job, Jobs, settings_text


@dataclass(frozen=True)
class LabelJobs:
    jobs: Jobs
    steps: list[Step]
    shards: int

    def tables(self, title: str, method: Method, seed: int, models: list[Input]) -> dict[str, Input]:
        """The label tables, by name, of the step after `models`."""
        index, step = len(models), self.steps[len(models)]
        dumps = [
            dump
            for teacher in (range(index) if method.temporal else [index - 1])
            for dump in self._dumps(
                f"{title}, by model {teacher}",
                models[teacher],
                self.steps[teacher + 1 : index + 1],
                method.views,
            )
        ]
        pooled = self.jobs.add("pool", title, *dumps, "--images", step.images)
        thresholds = self.jobs.add("fit-thresholds", title, pooled, *_selector_options(method.selector, seed))

        curve, overlap = method.calibration, method.selector.max_overlap
        options = [f"--alpha={curve.alpha}", f"--delta={curve.delta}"] if curve else ["--hard"]
        options += [] if overlap is None else [f"--max-overlap={overlap}"]
        union = self.jobs.add("union", title, step.labels, pooled, thresholds, *options)
        return {
            "candidates.parquet": union / "candidates.parquet",
            "thresholds.parquet": thresholds,
            "labels.parquet": union / "labels.parquet",
        }

    def _dumps(self, title: str, model: Input, steps: list[Step], views: Views) -> list[Input]:
        """The model's boxes on the steps' images. Each step adds only those that no earlier one holds."""
        image_sets = list({step.images.key: step.images for step in steps}.values())
        dumps = []
        for position, images in enumerate(image_sets):
            skipped = [word for seen in image_sets[:position] for word in ("--skip", seen)]
            args = (model, images, *skipped, "--views", settings_text(views))
            shards = [
                self.jobs.add("label", title, *args, "--shard", str(shard), str(self.shards))
                for shard in range(self.shards)
            ]
            # How the work is cut up is no concern of the stages that follow.
            dumps.append(Input.joined(shards).narrowed(Job("label", title, args).digest))
        return dumps


def _selector_options(selector: Selector, seed: int) -> list[str]:
    if selector.mixture:
        return ["--mixture"]
    if selector.queue:
        return [f"--queue={selector.queue}", f"--seed={seed}"]
    return [f"--noise={selector.noise}" if selector.fixed is None else f"--fixed={selector.fixed}"]
