"""The jobs of one detector and scenario, and the readable names of their results."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache, partial

from iodpipe.config.experiment import Experiment
from iodpipe.config.methods import Method
from iodpipe.config.scenario import classes_of
from iodpipe.errors import UserError, abridged
from iodpipe.plan import data_jobs
from iodpipe.plan.data_jobs import Curriculum, Step
from iodpipe.plan.job import Input, Jobs
from iodpipe.plan.label_jobs import LabelJobs, Teacher
from iodpipe.plan.manifest import Run, split_file
from iodpipe.plan.model_jobs import ModelJobs, adopted, imagenet_weights
from iodpipe.plan.score_jobs import ScoreJobs
from iodpipe.plan.start import FirstModel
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
        self._steps, self._scores = self.curriculum.steps, ScoreJobs(jobs, self.curriculum, config.shard_size)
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
        model = trainer.from_imagenet(title, labels, self._config.assigner)
        self._require_images(title, model, self._steps.values())
        last = len(self.curriculum.groups) - 1
        self._finish(title, method, trainer.seed, last, model, {"labels.parquet": labels}, [])

    def _incremental(self, method: Method, trainer: ModelJobs) -> None:
        method = self._as_far_as_possible(method)
        teachers, remembering = self._base(method, trainer)
        labeller = LabelJobs(self._jobs, method, trainer.seed, self._config.shard_size)
        for index in range(1, len(self.curriculum.groups)):
            title = f"{self._prefix}{method.name} seed {trainer.seed} step {index}"
            previous, has_new = teachers[-1].model, bool(self.curriculum.groups[index])
            step, files, scores = self._steps[index], {"labels.parquet": self._steps[index].labels}, []
            if method.pseudo_labels:
                asked = teachers if method.temporal else teachers[-1:]
                step, files = self._labels(title, labeller, trainer, asked, index)
                if self._config.score_labels:
                    scores += self._label_scores(title, labeller, asked, index)
            teaching = []
            if method.distillation and has_new:
                second = trainer.intermediate(
                    title, self.curriculum.new_boxes[index], previous, method.distillation
                )
                teaching = trainer.teaching(title, step.images, previous, second, method.distillation)
            labels = files["labels.parquet"]
            model = trainer.from_previous(title, labels, previous, *teaching)
            if method.blend:
                model = self._jobs.add("blend", title, previous, model, labels, f"--share={method.blend}")
            if method.refit:
                model = remembering = self._jobs.add("refit", title, model, labels, "--previous", remembering)
            if method.replay:
                model = remembering = trainer.replayed(
                    title, model, labels, remembering, method.replay, learns=has_new
                )
            self._require_images(title, model, [step])
            if self._config.batches:
                scores += self._scores.agreement(title, previous, model, index)
            # One teacher for each set of classes: after a review, the model that has seen it.
            teachers = [*(teachers if has_new else teachers[:-1]), Teacher(index, model)]
            self._finish(title, method, trainer.seed, index, model, files, scores)

    def _as_far_as_possible(self, method: Method) -> Method:
        """Only the default may do without a part: any other method's figures must be that method's."""
        if not (method.replay and self._start) or self._start.prototypes or 0 in self._steps:
            return method
        remedy = "the start model has none. Give some of its old images as `start.train`"
        if method.preset != "best":
            raise UserError(
                f"methods: {method.name} replays prototypes, and {remedy}, or set `replay: null`."
            )
        self.notices.append(f"{method.name} would forget less with prototypes, but {remedy}.")
        return method.model_copy(update={"replay": None})

    def _base(self, method: Method, trainer: ModelJobs) -> tuple[list[Teacher], Input]:
        """Step 0's model after its ancestors, and the same with any prototypes or points that it keeps."""
        title = f"{self._prefix}base seed {trainer.seed} step 0"
        if self._start and self._config.start:
            models, files = adopted(self._jobs, self._config.start, self._start), {}
        else:
            files = {"labels.parquet": self._steps[0].labels}
            models = [trainer.from_imagenet(title, self._steps[0].labels, self._config.base_assigner)]
            self._require_images(title, models[-1], [self._steps[0]])
        if method.replay and not (self._start and self._start.prototypes):
            # The weights are still the base model's, whose jobs all methods share.
            files["model"] = trainer.replayed(
                title, models[-1], self._steps[0].labels, None, method.replay, learns=True
            )
        if method.refit and 0 in self._steps and not (self._start and self._start.points):
            args = ("refit", title, models[-1], self._steps[0].labels)
            if not self._steps[0].gone or Jobs().add(*args).stored:  # Otherwise step 1 does without.
                files["model"] = self._jobs.add(*args)
        self._finish(title, method, trainer.seed, 0, models[-1], files, [])
        return [Teacher(0, model) for model in models], files.get("model", models[-1])

    def _labels(
        self, title: str, labeller: LabelJobs, trainer: ModelJobs, teachers: list[Teacher], index: int
    ) -> tuple[Step, dict[str, Input]]:
        """The step with any old images that it replays, and its label tables."""
        step = self._steps[index]
        old, dumps = self._old_images(title, labeller, trainer, teachers[-1].model, index)
        for teacher in teachers:
            # Steps of one data set share images, which the teacher has labelled for an earlier step.
            first = index if self._config.batches else teacher.step + 1
            seen = [*(self._steps[at] for at in range(first, index + 1)), *old]
            dumps += labeller.dumps(title, teacher, [part.images for part in seen])
        step = data_jobs.merged(self._jobs, title, [*old, step]) if old else step
        return step, labeller.tables(title, dumps, step)

    def _old_images(
        self, title: str, labeller: LabelJobs, trainer: ModelJobs, previous: Input, index: int
    ) -> tuple[list[Step], list[Input]]:
        """The earlier steps' images that still exist, and the new classes' boxes in them."""
        if not ((method := labeller.method).old_images and self.curriculum.groups[index]):
            return [], []
        model = trainer.intermediate(title, self.curriculum.new_boxes[index], previous, method.distillation)
        old: list[Step] = []
        dumps = []
        for at in sorted(self._steps.keys() & range(index)):
            sample = data_jobs.sampled(self._jobs, f"step {at}", self._steps[at], method.old_images)
            done = [part.images for part in (self._steps[index], *old)]
            args = (title, Teacher(index, model), sample.images, done, f"--step={index}")
            # If they went only after this step had used them, the step must stay as it is.
            if not sample.gone or replace(labeller, jobs=Jobs()).dump(*args).stored:
                dumps.append(labeller.dump(*args))
                old.append(sample)
        if not old:
            self.notices.append(
                f"Step {index} has no old images to replay: they are gone, or no `start.train` names them."
            )
        return old, dumps

    def _label_scores(
        self, title: str, labeller: LabelJobs, teachers: list[Teacher], index: int
    ) -> list[Input]:
        """PseDet's Table A2: the labels that the validation images would get."""
        val, title = self.curriculum.of_step(index)["val"], f"{title}, val"
        dumps = [labeller.dump(title, teacher, val.images, []) for teacher in teachers]
        step = self._steps[index]._replace(images=val.images, labelled=None)
        if labeller.method.selector.max_overlap is not None and self.curriculum.groups[index]:
            step = step._replace(labels=self.curriculum.val_boxes(index))
        tables = labeller.tables(title, dumps, step)
        return [self._jobs.add("score-labels", title, tables["candidates.parquet"], "--truth", val.folder)]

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
