"""The jobs that make one seed's models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from iodpipe import weights
from iodpipe.config.detectors import DETECTORS
from iodpipe.config.experiment import Experiment
from iodpipe.config.methods import Branch, Distillation, Replay
from iodpipe.config.recipes import Recipe
from iodpipe.config.sources import Start
from iodpipe.digests import file_hash
from iodpipe.plan.data_jobs import Images, Step
from iodpipe.plan.job import Input, Jobs, settings_text
from iodpipe.plan.start import FirstModel

_OPTIMISER_KEYS = {"optimizer", "lr", "backbone_lr_scale", "weight_decay", "max_grad_norm"}


def imagenet_weights(jobs: Jobs, name: str | None) -> Input | None:
    if not name:
        return None
    if weights.is_file_name(name):
        file = weights.imagenet_file(name)
        return Input.file(file, file_hash(file))
    return jobs.add("fetch-weights", name, name)


def adopted(jobs: Jobs, start: Start, model: FirstModel) -> list[Input]:
    """Copies in the store of the start model's ancestors, and last of the model itself."""
    earlier = [jobs.add("adopt", path, Input.file(Path(path), key)) for path, key in model.ancestors.items()]
    source = start.model or start.checkpoint
    assert source
    options = (
        [f"--config={start.config}", *(f"--class={name}" for name in model.classes)] if start.config else []
    )
    return [
        *earlier,
        jobs.add("adopt", "start model", Input.file(source, model.key), Input(tuple(options), "")),
    ]


@dataclass(frozen=True)
class ModelJobs:
    jobs: Jobs
    config: Experiment
    imagenet: Callable[[], Input | None]
    """Called only when needed: a start model may name a file that is long gone."""
    seed: int

    def from_imagenet(
        self, title: str, labels: Input, assigner: str, *more: str | Input, stage: str = "train"
    ) -> Input:
        start: list[str | Input] = ["--imagenet", file] if (file := self.imagenet()) else []
        return self.jobs.add(stage, title, labels, *start, *more, *self._options(self.config.train, assigner))

    def from_previous(
        self, title: str, labels: Input, previous: Input, *more: str | Input, stage: str = "train"
    ) -> Input:
        options = self._options(self.config.increment, self.config.assigner)
        return self.jobs.add(stage, title, labels, "--previous", previous, *more, *options)

    def intermediate(
        self, title: str, labels: Input, previous: Input, settings: Distillation | None
    ) -> Input:
        """A model of one step's classes alone. It starts from `previous`, unless distillation says not."""
        foreign = self.config.train.backbone or self.config.train.pixels  # ImageNet's weights wouldn't fit.
        if settings and settings.intermediate == "imagenet" and not foreign:
            return self.from_imagenet(title, labels, self.config.assigner, stage="train-intermediate")
        return self.from_previous(title, labels, previous, stage="train-intermediate")

    def branch(
        self, title: str, labels: Input, previous: Input, settings: Branch, negatives: Sequence[str | Input]
    ) -> Input:
        """It has the model's backbone, images and schedule, and the optimiser of GFL's `small`."""
        own = settings.model_dump(exclude={"shared_stages"})
        own["channels"] = min(settings.channels, self.config.train.channels)
        shared = self.config.increment.model_dump(include=Recipe.model_fields.keys() - _OPTIMISER_KEYS)
        recipe = DETECTORS["gfl"].recipes["small"].overridden(shared | own)
        options = [
            f"--shared-stages={settings.shared_stages}",
            f"--seed={self.seed}",
            "--set",
            settings_text(recipe),
        ]
        return self.jobs.add("train-branch", title, labels, "--previous", previous, *negatives, *options)

    def with_statistics(self, title: str, model: Input, step: Step) -> Input:
        """Or the model as it is, if the step's images went before they could be measured."""
        measured = self.jobs.add("class-statistics", title, model, step.labels)
        return measured if measured.stored or not step.gone else model

    def joined(self, title: str, previous: Input, added: Input, labels: Input | None) -> Input:
        return self.jobs.add("join", title, previous, added, *(("--labels", labels) if labels else ()))

    def teaching(
        self, title: str, images: Images, previous: Input, second: Input, settings: Distillation
    ) -> list[str | Input]:
        """The options that add distillation to a student's training."""
        args = (previous, second, images.table)
        shards = self.jobs.add_shards("teacher-targets", title, images.most, self.config.shard_size, *args)
        targets = replace(shards, words=tuple(f"--teacher-targets={word}" for word in shards.words))
        return ["--intermediate", second, targets, f"--alpha={settings.alpha}"]

    def replayed(
        self,
        title: str,
        model: Input,
        labels: Input,
        previous: Input | None,
        settings: Replay,
        *,
        learns: bool,
    ) -> Input:
        """The model with its prototypes, and if it `learns` classes after step 0, retrained on them."""
        sources: list[str | Input] = []
        if learns:
            sampling = settings_text(settings, "layer", "local", "similarity")
            sources += ["--new", self.jobs.add("prototypes", title, model, labels, "--set", sampling)]
        if previous and settings.compensate:
            kernel = settings_text(settings, "layer", "sigma")
            sources += ["--old", self.jobs.add("drift", title, previous, model, labels, "--set", kernel)]
        elif previous:
            sources += ["--old", previous / "prototypes.safetensors"]
        retraining = ("iterations", "lr", "new_weight", "background_weight") if previous and learns else ()
        given = settings_text(settings, "layer", *retraining)
        return self.jobs.add("replay", title, model, *sources, "--set", given)

    def _options(self, recipe: Recipe, assigner: str) -> list[str]:
        named = [f"--detector={self.config.detector}", f"--assigner={assigner}", f"--seed={self.seed}"]
        return [*named, "--set", settings_text(recipe)]
