"""The jobs that make one seed's models."""

from dataclasses import dataclass

from iodpipe import weights
from iodpipe.config.detectors import AssignerName
from iodpipe.config.experiment import Experiment
from iodpipe.config.methods import Distillation, Replay
from iodpipe.config.recipes import Recipe
from iodpipe.plan.data_jobs import Step
from iodpipe.plan.fingerprint import file_hash
from iodpipe.plan.job import Input, Jobs, settings_text


def imagenet_weights(jobs: Jobs, name: str | None) -> Input | None:
    if not name:
        return None
    if weights.is_file_name(name):
        file = weights.imagenet_file(name)
        return Input.file(file, file_hash(file))
    return jobs.add("fetch-weights", name, name)


@dataclass(frozen=True)
class ModelJobs:
    jobs: Jobs
    config: Experiment
    imagenet: Input | None
    seed: int

    def from_imagenet(self, title: str, labels: Input, assigner: AssignerName, stage: str = "train") -> Input:
        start: list[str | Input] = ["--imagenet", self.imagenet] if self.imagenet else []
        return self.jobs.add(stage, title, labels, *start, *self._options(self.config.train, assigner))

    def from_previous(
        self, title: str, labels: Input, previous: Input, *more: str | Input, stage: str = "train"
    ) -> Input:
        options = self._options(self.config.increment, self.config.assigner)
        return self.jobs.add(stage, title, labels, "--previous", previous, *more, *options)

    def teaching(self, title: str, step: Step, previous: Input, settings: Distillation) -> list[str | Input]:
        """The options that add distillation to a student's training."""
        if settings.intermediate == "imagenet":
            second = self.from_imagenet(title, step.labels, self.config.assigner, "train-intermediate")
        else:
            second = self.from_previous(title, step.labels, previous, stage="train-intermediate")
        targets = self.jobs.add("teacher-targets", title, previous, second, step.images)
        return ["--intermediate", second, "--teacher-targets", targets, f"--alpha={settings.alpha}"]

    def replayed(
        self, title: str, model: Input, labels: Input, previous: Input | None, settings: Replay
    ) -> Input:
        """The model with its prototypes, and after step 0 with its classifier retrained on them."""
        new = self.jobs.add(
            "prototypes",
            title,
            model,
            labels,
            "--set",
            settings_text(settings, "layer", "local", "similarity"),
        )
        if previous is None:
            return self.jobs.add(
                "replay", title, model, "--new", new, "--set", settings_text(settings, "layer")
            )
        old = previous / "prototypes.safetensors"
        if settings.compensate:
            old = self.jobs.add(
                "drift", title, previous, model, labels, "--set", settings_text(settings, "layer", "sigma")
            )
        retraining = settings_text(settings, "layer", "iterations", "lr", "new_weight", "background_weight")
        return self.jobs.add("replay", title, model, "--new", new, "--old", old, "--set", retraining)

    def _options(self, recipe: Recipe, assigner: AssignerName) -> list[str]:
        named = [f"--detector={self.config.detector}", f"--assigner={assigner}", f"--seed={self.seed}"]
        return [*named, "--set", settings_text(recipe)]
