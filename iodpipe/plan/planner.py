"""The jobs of one detector and scenario, and the readable names of their results."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache, partial

from iodpipe.config.detectors import DETECTORS
from iodpipe.config.experiment import Experiment
from iodpipe.config.methods import Method
from iodpipe.config.scenario import classes_of
from iodpipe.errors import UserError, abridged
from iodpipe.plan.data_jobs import Curriculum, Step
from iodpipe.plan.format_1 import Format1, models_in_use
from iodpipe.plan.job import STORE, Input, Jobs
from iodpipe.plan.label_jobs import Teacher
from iodpipe.plan.manifest import Run, split_file
from iodpipe.plan.model_jobs import ModelJobs, adopted, imagenet_weights
from iodpipe.plan.score_jobs import ScoreJobs
from iodpipe.plan.start import FirstModel
from iodpipe.plan.step_jobs import Learned, Lineage, StepJobs
from iodpipe.plan.survey import Survey


class Plan:
    """Methods and seeds are planned one by one; the jobs that they share collapse by digest."""

    def __init__(
        self, jobs: Jobs, config: Experiment, survey: Survey, start: FirstModel | None, prefix: str
    ) -> None:
        self.runs: list[Run] = []
        self.results: list[Input] = []
        """What the runs refer to. Other jobs need only run if one of these is missing."""
        self.notices: list[str] = []
        self.obstacles: list[str] = []
        """Why a run would fail, although it can be planned."""
        self.curriculum = Curriculum(jobs, config, survey)
        self._jobs, self._config, self._start, self._prefix = jobs, config, start, prefix
        self._steps, self._scores = self.curriculum.steps, ScoreJobs(jobs, self.curriculum, config)
        in_use = models_in_use(STORE.parent / config.name)
        self._format_1 = Format1(jobs, in_use, DETECTORS[config.detector].two_stage)
        imagenet = cache(partial(imagenet_weights, jobs, config.train.weights))
        for method in config.methods:
            plan_runs = self._joint if method.joint else self._incremental
            for seed in config.seeds:
                plan_runs(method, ModelJobs(jobs, config, imagenet, seed))
        if config.max_ap_loss is not None:
            self._require_old_validation_data()

    def _require_old_validation_data(self) -> None:
        *earlier, _ = groups = self.curriculum.groups
        parts = [part for part in self.curriculum.held_out("val", len(groups) - 1) if not part.gone]
        scored = {name for part in parts for name in part.fingerprint.shown}
        if unscored := [name for name in classes_of(earlier) if name not in scored]:
            self.obstacles.append(f"`max_ap_loss` needs a `val` with boxes of {abridged(unscored)}.")

    def _require_images(self, title: str, model: Input, steps: Iterable[Step]) -> None:
        if any(step.gone for step in steps) and not model.stored:
            self.obstacles.append(
                f"{title} would have to be trained, but its images are gone. Restore them or the earlier "
                "settings, or begin an experiment of another `name` with the last model as its `start`."
            )

    def _joint(self, method: Method, trainer: ModelJobs) -> None:
        title, labels = f"{self._prefix}{method.name} seed {trainer.seed}", self.curriculum.joint_labels()
        negatives = [word for step in self._steps.values() for word in step.negatives]
        model = trainer.from_imagenet(title, labels, self._config.assigner, *negatives)
        self._require_images(title, model, self._steps.values())
        last = len(self.curriculum.groups) - 1
        self._finish(title, method, trainer.seed, last, model, {"labels.parquet": labels}, [])

    def _incremental(self, method: Method, trainer: ModelJobs) -> None:
        self._require_fitting_start(method)
        lineage = self._base(method, trainer)
        for index in range(1, len(self.curriculum.groups)):
            title = f"{self._prefix}{method.name} seed {trainer.seed} step {index}"
            jobs = StepJobs(title, method, trainer, self.curriculum, lineage, index, self.notices)
            learned = self._from_format_1(jobs) or jobs.learn()
            self._require_images(title, learned.model, [learned.step])
            scores = [jobs.label_scores()] if self._config.score_labels and method.pseudo_labels else []
            if self._config.batches:
                scores += self._scores.agreement(title, jobs.previous, learned.model, index)
            if jobs.has_new:
                scores += self._scores.interference(title, jobs.previous, learned.model, index)
            lineage = lineage.after(index, learned, jobs.has_new)
            self._finish(title, method, trainer.seed, index, learned.model, learned.files, scores)

    def _from_format_1(self, jobs: StepJobs) -> Learned | None:
        """The step, if it was finished when its method had other stages."""
        method, stored = jobs.method, self._format_1
        if not (stored.in_use and (method.branch or method.old_images)):
            return None
        then = stored.student_of(method) if method.branch else method
        learned = replace(jobs, method=then, notices=[], gated=False).learn()
        sources = learned.files["labels.parquet"], jobs.previous, jobs.lineage.remembering
        model = (
            stored.finished(jobs.title, learned.model, *sources, learns=jobs.has_new)
            if method.branch
            else stored.kept(learned.model)
        )
        return learned._replace(model=model) if model else None

    def _require_fitting_start(self, method: Method) -> None:
        if not self._start or method.branch or method.separate:
            return
        if self._start.branched and method.needs_two_stages:
            raise UserError(f"methods: {method.name} needs a start model without branches. Use `best`.")
        if self._start.branched:
            self.notices.append(
                f"{method.name} trains one model without branches, and must learn their classes again."
            )
        if method.replay and not (self._start.prototypes or 0 in self._steps):
            raise UserError(
                f"methods: {method.name} replays prototypes, and the start model has none. "
                "Give some of its old images as `start.train`, or set `replay: null`."
            )

    def _base(self, method: Method, trainer: ModelJobs) -> Lineage:
        """Step 0's model after its ancestors, and the same with any prototypes or class statistics."""
        title, step = f"{self._prefix}base seed {trainer.seed} step 0", self._steps.get(0)
        if self._start and self._config.start:
            models, files = adopted(self._jobs, self._config.start, self._start), {}
        else:
            step = self._steps[0]
            files = {"labels.parquet": step.labels}
            models = [trainer.from_imagenet(title, step.labels, self._config.base_assigner, *step.negatives)]
            self._require_images(title, models[-1], [step])
        # The weights stay the base model's, whose jobs all methods share.
        base = remembering = models[-1]
        if step and method.replay and not (self._start and self._start.prototypes):
            remembering = trainer.replayed(title, base, step.labels, None, method.replay, learns=True)
        if step and method.branch:
            stored = self._format_1.base(title, base, step.labels)
            remembering = stored or trainer.with_statistics(title, base, step)
        self._finish(title, method, trainer.seed, 0, base, files | {"model": remembering}, [])
        return Lineage([Teacher(0, model) for model in models], remembering, base)

    def _finish(
        self,
        title: str,
        method: Method,
        seed: int,
        index: int,
        model: Input,
        files: dict[str, Input],
        more: list[Input],
    ) -> None:
        """Evaluate a model on each held-out split, and give its step's files their names."""
        files, scores = {"model": model, **files}, {}
        for split in ("val", "test"):
            found, scores[split] = self._scores.scores(title, model, index, split)
            files |= {split_file(split, "detections.parquet"): found} if found else {}
        scores["val"] += more
        self.results += [*files.values(), *scores["val"], *scores["test"]]
        paths = {split: [part.path for part in parts] for split, parts in scores.items() if parts}
        links = {name: file.path for name, file in files.items()}
        self.runs.append(Run(method.name, method.joint, seed, index, links, paths))
