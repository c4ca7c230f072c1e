"""A config file's settings, for one detector and one scenario."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    PositiveInt,
    SerializeAsAny,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from iodpipe.config import scenario
from iodpipe.config.metrics import Metric
from iodpipe.config.recipes import SCHEDULE_KEYS, Recipe
from iodpipe.config.settings import FolderName
from iodpipe.config.sources import Batch, Data, Source, Start, UserPath
from iodpipe.detectors.registry import DETECTORS
from iodpipe.methods.method import Method
from iodpipe.methods.presets import PRESETS, swept
from iodpipe.runtime import feature_store
from iodpipe.training.settings import Training, base_recipe


def _an_address(given: str) -> str:
    if not given.startswith(("http://", "https://", "file://")):
        raise ValueError(f"{given!r} must start with http://, https:// or file://.")
    return given


class Experiment(Training):
    name: FolderName
    data: Data | None = None
    data_root: UserPath = Path()
    start: Start | None = None
    classes: scenario.ClassOrder = "alphabetical"
    steps: scenario.Steps | list[Batch]
    images: scenario.Protocol = "with_new_classes"
    hold_out: Annotated[float, Field(gt=0, le=0.5)] = 0.15
    increment: SerializeAsAny[Recipe]
    base_assigner: str = Field(None, validate_default=True)
    methods: list[Method] = Field(["best"], min_length=1, validate_default=True)
    seeds: list[Annotated[int, Field(ge=0, lt=2**32)]] = Field([0], min_length=1)
    metric: Metric = "AP"
    score_labels: bool = False
    complete_val: bool = False
    tune_precision: Annotated[float, Field(gt=0, le=1)] | None = None
    max_ap_loss: Annotated[float, Field(ge=0, le=100)] | None = None

    # How the work is done, which changes no digest.
    threads: PositiveInt | None = None
    gpus_per_training: PositiveInt | None = None
    images_per_pass: PositiveInt | None = None
    checkpoint_minutes: NonNegativeFloat | None = None
    shard_size: PositiveInt = 10_000
    feature_cache_gb: NonNegativeFloat = feature_store.DEFAULT_GB
    tensorboard: bool = False
    mirror: Annotated[str, AfterValidator(_an_address)] | None = None

    _branch_recipe: Recipe | None = None

    _order = field_validator("classes", mode="before")(scenario.parse_order)

    @field_validator("steps", mode="before")
    @classmethod
    def _split_or_batches(cls, given: Any) -> Any:
        given = [given] if isinstance(given, dict) else given
        if isinstance(given, list) and any(isinstance(step, dict) for step in given):
            return TypeAdapter(list[Batch]).validate_python(given)
        return scenario.parse_steps(given)

    @field_validator("methods", "seeds", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any, info: ValidationInfo) -> Any:
        listed = given if isinstance(given, list) else [given]
        if info.field_name == "seeds":
            return listed
        return [one for entry in listed for one in swept(entry)]

    @model_validator(mode="before")
    @classmethod
    def _pair_overrides(cls, given: Any) -> Any:
        """`train` holds in every step, and `increment` then overrides it after step 0."""
        if misplaced := given.keys() & Method.model_fields.keys() - cls.model_fields.keys():
            key = min(misplaced)
            raise ValueError(f"`{key}` belongs to a method, as in `methods: [{{name: best, {key}: …}}]`.")
        return given | {"increment": (given.get("train") or {}, given.get("increment") or {})}

    @field_validator("increment", mode="before")
    @classmethod
    def _after_step_0(cls, given: tuple[Any, Any], info: ValidationInfo) -> Recipe:
        recipe = base_recipe(info, later=True)
        if "train" not in info.data:  # Its fault is reported already.
            return recipe
        recipe = recipe.overridden(given[0]).overridden(given[1])
        for key, value in recipe:
            if key not in SCHEDULE_KEYS and value != getattr(info.data["train"], key):
                raise ValueError(
                    f"`{key}` can't change between steps. These can: {', '.join(SCHEDULE_KEYS)}."
                )
        return recipe

    @model_validator(mode="after")
    def _methods_fit_detector(self) -> Self:
        for method in self.methods:
            if not (method.branch or DETECTORS[self.detector].trainable):
                raise ValueError(
                    f"methods: {method.name} would train the start model, which iodpipe can't do to one of "
                    f"{self.detector}. Use `best`."
                )
            if method.needs_two_stages and not DETECTORS[self.detector].two_stage:
                others = ", ".join(name for name, kind in DETECTORS.items() if kind.two_stage)
                presets = ", ".join(
                    name for name in PRESETS if Method.model_validate(name).runs_on(DETECTORS[self.detector])
                )
                raise ValueError(
                    f"methods: {method.name} needs a two-stage detector. Set `detector: {others}`, "
                    f"or choose one that {self.detector} runs: {presets}."
                )
        return self

    @model_validator(mode="after")
    def _no_folder_twice(self) -> Self:
        for key, values in (("methods", [method.name for method in self.methods]), ("seeds", self.seeds)):
            if len(set(values)) < len(values):
                raise ValueError(f"{key}: {values} has a repeat. Each needs a results folder of its own.")
        return self

    @model_validator(mode="after")
    def _one_class_order(self) -> Self:
        if self.batches and isinstance(self.classes, list):
            raise ValueError("list `classes` in their step, as in {train: a.json, classes: [cat, dog]}.")
        if isinstance(self.steps, list) and not self.batches and self.classes != "alphabetical":
            raise ValueError("`classes` has no effect when `steps` names the classes. Remove it.")
        return self

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if self.batches:
            if self.data:
                raise ValueError("`data` has no effect when each step has its own. Remove it.")
            if self.batches[0].unlabelled and not self.start:
                raise ValueError("`unlabelled` has no effect in step 0, where no model could label it.")
            if self.images == "disjoint":
                raise ValueError("`images: disjoint` shares out one data set, but each step has its own.")
            if self.start and any(method.joint for method in self.methods):
                raise ValueError("methods: joint trains on all steps' data, so it can't follow `start`.")
        elif self.start:
            raise ValueError("`start` needs steps with their own data, as in `steps: [{train: new.json}]`.")
        elif not self.data:
            raise ValueError("`data` is required, unless each step has its own: `steps: [{train: a.json}]`.")
        return self

    def model_post_init(self, context: Any) -> None:
        self._branch_recipe = (context or {}).get("branch")

    @property
    def branch_recipe(self) -> Recipe | None:
        """Of branches that have a backbone of their own."""
        return self._branch_recipe

    @property
    def batches(self) -> list[Batch]:
        """If each step has its own data."""
        return [step for step in self.steps if isinstance(step, Batch)]

    @property
    def complete_steps(self) -> list[bool]:
        """For each batch, and any start model before them, whether its old objects all have a box."""
        return [False] * bool(self.start) + [batch.complete for batch in self.batches]

    @property
    def split_steps(self) -> scenario.Steps:
        """If one data set is split."""
        return (
            self.steps
            if isinstance(self.steps, str)
            else [step for step in self.steps if isinstance(step, list)]
        )

    @property
    def sources(self) -> dict[str, Source]:
        """Of that data set, by split."""
        return self.data.sources(self.data_root) if self.data else {}
