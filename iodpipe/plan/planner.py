"""The jobs of an experiment, and the readable names of their results."""

import math

from iodpipe.config.experiment import Experiment
from iodpipe.config.methods import Method
from iodpipe.plan import data_jobs
from iodpipe.plan.job import Input, Jobs
from iodpipe.plan.label_jobs import LabelJobs
from iodpipe.plan.manifest import Manifest, Run, split_file
from iodpipe.plan.model_jobs import ModelJobs, imagenet_weights
from iodpipe.plan.survey import Survey


class Plan:
    """Methods and seeds are planned one by one; the jobs that they share collapse by digest."""

    def __init__(self, config: Experiment, survey: Survey) -> None:
        self.jobs = Jobs()
        self.manifest = Manifest(config.model_dump(mode="json"), config.scenario, survey.groups)
        self.results: list[Input] = []
        """What the manifest refers to. Other jobs need only run if one of these is missing."""
        self._config, self._groups = config, survey.groups
        self._data = {
            split: data_jobs.ingest(self.jobs, split, source, survey.fingerprints[split])
            for split, source in config.sources.items()
        }
        self._steps = data_jobs.steps(self.jobs, self._data["train"], survey.groups, config.images)
        shards = math.ceil(survey.fingerprints["train"].image_count / config.shard_size)
        self._labels = LabelJobs(self.jobs, self._steps, shards)
        imagenet = imagenet_weights(self.jobs, config.train.weights)
        for method in config.methods:
            plan_runs = self._joint if method.joint else self._incremental
            for seed in config.seeds:
                plan_runs(method, ModelJobs(self.jobs, config, imagenet, seed))

    def _joint(self, method: Method, trainer: ModelJobs) -> None:
        title = f"{method.name} seed {trainer.seed}"
        labels = data_jobs.joint_step(self.jobs, self._data["train"], self._groups).labels
        model = trainer.from_imagenet(title, labels, self._config.assigner)
        self._finish(title, method, trainer.seed, len(self._groups) - 1, model, {"labels.parquet": labels})

    def _incremental(self, method: Method, trainer: ModelJobs) -> None:
        models: list[Input] = []
        with_prototypes = None
        for index, step in enumerate(self._steps):
            title = f"{method.name if index else 'base'} seed {trainer.seed} step {index}"
            files = {"labels.parquet": step.labels}
            if index == 0:
                model = trainer.from_imagenet(title, step.labels, self._config.base_assigner)
            else:
                if method.pseudo_labels:
                    files = self._labels.tables(title, method, trainer.seed, models)
                teaching = (
                    trainer.teaching(title, step, models[-1], method.distillation)
                    if method.distillation
                    else []
                )
                model = trainer.from_previous(title, files["labels.parquet"], models[-1], *teaching)
            if method.replay:
                with_prototypes = trainer.replayed(
                    title, model, files["labels.parquet"], with_prototypes, method.replay
                )
                files["model"] = with_prototypes
                # Step 0's weights are still the base model's, whose jobs all methods share.
                model = with_prototypes if index else model
            models.append(model)
            self._finish(title, method, trainer.seed, index, model, files)

    def _finish(
        self, title: str, method: Method, seed: int, index: int, model: Input, files: dict[str, Input]
    ) -> None:
        """Evaluate a model on each held-out split, and give its step's files their names."""
        files, scores = {"model": model, **files}, {}
        for split, data in self._data.items():
            if split != "train":
                found = self.jobs.add("predict", title, model, data.images)
                files[split_file(split, "detections.parquet")] = found
                scores[split] = self.jobs.add(
                    "evaluate", title, "--truth", data.folder, "--detections", found
                )
        self.results += [*files.values(), *scores.values()]
        paths = ({name: output.path for name, output in outputs.items()} for outputs in (files, scores))
        self.manifest.runs.append(Run(method.name, method.joint, seed, index, *paths))
