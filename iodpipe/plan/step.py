"""One step of one method and seed, as its parts fill it in."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from iodpipe.config.recipes import Recipe
from iodpipe.detectors import imagenet
from iodpipe.messages.errors import UserError
from iodpipe.methods.method import Method
from iodpipe.methods.part import Part
from iodpipe.plan.curriculum import Curriculum, Step
from iodpipe.plan.experiment import Experiment
from iodpipe.plan.job import Images, Input, Jobs
from iodpipe.plan.start import FirstModel


@dataclass
class StepPlan:
    jobs: Jobs
    config: Experiment
    curriculum: Curriculum
    start: FirstModel | None
    notices: list[str]
    method: Method
    seed: int
    index: int
    title: str

    teachers: list[tuple[int, Input]] = field(default_factory=list)
    """The steps that learned classes, and their models. After a review, the model that has seen it."""
    data: Step = field(init=False)
    """The images and real boxes. After the phase `pseudo_labels`, with those of `more_images`."""
    more_images: list[Step] = field(default_factory=list)
    candidates: list[Input] = field(default_factory=list)
    """Outputs of the stage `label`, from which the pseudo-labels are chosen."""
    only_sure: int | None = None
    """The step whose model's candidates must score 0.6 or more."""
    training: dict[str, Any] = field(default_factory=dict)
    """More arguments for the stage that trains."""
    model: Input = field(init=False)
    """The step's result so far. Before the phase `train` it is the previous model."""
    previous_with_memory: Input = field(init=False)
    """The previous model, with any prototypes or class statistics that it keeps."""
    tuned: Input = field(init=False)
    """The last model that was fine-tuned whole."""
    files: dict[str, Input] = field(default_factory=dict)
    """For the step's folder in the results, by name."""
    scores: list[Input] = field(default_factory=list)
    """More tables of `class_name`, `metric` and `value`, for metrics.parquet."""

    def __post_init__(self) -> None:
        if own := self.curriculum.steps.get(self.index):
            self.data, self.training, self.files = (
                own,
                {"negatives": own.negatives},
                {"labels.parquet": own.labels},
            )

    def following(self, title: str, **changes: Any) -> Self:
        """The next step, before any part has acted."""
        teachers = self.teachers
        if self.index:
            teachers = [*(teachers if self.has_new else teachers[:-1]), (self.index, self.model)]
        kept = {
            name: getattr(self, name)
            for name in ("jobs", "config", "curriculum", "start", "notices", "method")
        }
        step = type(self)(
            **kept | changes, seed=self.seed, index=self.index + 1, title=title, teachers=teachers
        )
        step.model, step.previous_with_memory, step.tuned = step.previous, self.model, self.tuned
        return step

    def planned(self, parts: Iterable[Part]) -> Self:
        for part in parts:
            part.plan(self)
        return self

    @property
    def previous(self) -> Input:
        return self.teachers[-1][1]

    @property
    def labels(self) -> Input:
        """The real boxes. After the phase `pseudo_labels`, with the pseudo-labels."""
        return self.files["labels.parquet"]

    @labels.setter
    def labels(self, table: Input) -> None:
        self.files["labels.parquet"] = table

    @property
    def new_boxes(self) -> Input:
        """The real boxes of the new classes alone."""
        return self.curriculum.new_boxes[self.index]

    @property
    def has_new(self) -> bool:
        return bool(self.curriculum.groups[self.index])

    @property
    def earlier(self) -> list[int]:
        """The earlier steps that have training data."""
        return sorted(self.curriculum.steps.keys() & range(self.index))

    def add(self, stage: str, note: str = "", /, **args: Any) -> Input:
        """A job of a stage, with its function's arguments. Gives its output. The `note` joins its title."""
        return self.jobs.add(stage, self._title(note), **args)

    def add_shards(self, stage: str, images: Images, note: str = "", /, **args: Any) -> Input:
        """The same for a stage that takes `images` and a `shard`."""
        return self.jobs.add_shards(stage, self._title(note), images, self.config.shard_size, **args)

    def require_trainable(self) -> None:
        if self.start and self.start.untrainable:
            raise UserError(
                f"methods: {self.method.name} can't train the start model: {self.start.untrainable}. "
                "Use `best`."
            )

    def train_from(self, previous: Input, stage: str, labels: Input, **more: Any) -> Input:
        settings = self._settings(self.config.increment, self.config.assigner)
        return self.add(stage, labels=labels, previous=previous, **more, **settings)

    def train_from_imagenet(self, stage: str, labels: Input, assigner: str, **more: Any) -> Input:
        settings = self._settings(self.config.train, assigner)
        return self.add(stage, labels=labels, imagenet=self.pretrained(self.config.train), **more, **settings)

    def pretrained(self, recipe: Recipe) -> Input | None:
        """The file of the backbone's first weights."""
        if not (name := recipe.weights):
            return None
        if imagenet.is_file_name(name):
            return self.jobs.file(imagenet.imagenet_file(name))
        if imagenet.is_checkpoint_name(name):
            return self.jobs.add(
                "fetch-weights", name, name="file", file=self.jobs.file(Path(name).expanduser())
            )
        return self.jobs.add("fetch-weights", name, name=name)

    def intermediate(self, *, from_imagenet: bool) -> Input:
        """A model of the new classes alone. ImageNet's weights don't fit a backbone from elsewhere."""
        recipe = self.config.train
        if from_imagenet and (recipe.timm_name or not (recipe.backbone or recipe.pixels)):
            return self.train_from_imagenet("train-intermediate", self.new_boxes, self.config.assigner)
        return self.train_from(self.previous, "train-intermediate", self.new_boxes)

    def with_statistics(self, model: Input, index: int, note: str = "") -> Input:
        """Of a step's classes. Or the model as it is, if the images went before they could be measured."""
        data = self.curriculum.steps[index]
        measured = self.add("class-statistics", note, model=model, labels=data.labels)
        return measured if measured.stored or not data.gone else model

    def _title(self, note: str) -> str:
        return f"{self.title}, {note}" if note else self.title

    def _settings(self, recipe: Recipe, assigner: str) -> dict[str, Any]:
        return {
            "detector": self.config.detector,
            "assigner": assigner,
            "seed": self.seed,
            "overrides": recipe.dump(),
        }
