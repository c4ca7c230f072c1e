"""The jobs by which one method gets from one step's model to the next."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from iodpipe.config.methods import Method
from iodpipe.plan import data_jobs
from iodpipe.plan.data_jobs import Curriculum, Step
from iodpipe.plan.job import Input, Jobs
from iodpipe.plan.label_jobs import LabelJobs, Teacher
from iodpipe.plan.model_jobs import ModelJobs


class Lineage(NamedTuple):
    """What the earlier steps have left."""

    teachers: list[Teacher]
    remembering: Input
    """The last teacher, with any prototypes or class statistics that it keeps."""
    tuned: Input
    """The last model that was trained whole, which `separate` goes on from."""

    def after(self, index: int, learned: "Learned", has_new: bool) -> "Lineage":
        """One teacher for each set of classes: after a review, the model that has seen it."""
        teachers = [*(self.teachers if has_new else self.teachers[:-1]), Teacher(index, learned.model)]
        return Lineage(teachers, learned.model, learned.tuned)


class Learned(NamedTuple):
    model: Input
    tuned: Input
    step: Step
    """With any old or unlabelled images."""
    files: dict[str, Input]


@dataclass(frozen=True)
class StepJobs:
    title: str
    method: Method
    trainer: ModelJobs
    curriculum: Curriculum
    lineage: Lineage
    index: int
    notices: list[str]
    gated: bool = True
    """Whether the new classes' labels in old images must pass a gate and be sure, unlike in format 1."""

    @property
    def previous(self) -> Input:
        return self.lineage.teachers[-1].model

    @property
    def has_new(self) -> bool:
        return bool(self.curriculum.groups[self.index])

    @property
    def _labeller(self) -> LabelJobs:
        return LabelJobs(self.trainer.jobs, self.method, self.trainer.seed, self.trainer.config.shard_size)

    @property
    def _asked(self) -> list[Teacher]:
        return self.lineage.teachers if self.method.temporal else self.lineage.teachers[-1:]

    def learn(self) -> Learned:
        title, method, trainer = self.title, self.method, self.trainer
        own = self.curriculum.steps[self.index]
        step, files = self._labels() if method.pseudo_labels else (own, {"labels.parquet": own.labels})
        labels, tuned = files["labels.parquet"], self.lineage.tuned
        if method.branch:
            negatives = self.curriculum.branch_negatives(self.index, replays=bool(method.old_images))
            branch = trainer.branch(title, labels, self.previous, method.branch, negatives)
            model = trainer.joined(title, self.lineage.remembering, branch, labels)
        elif method.separate:
            model = self.previous
            if self.has_new:
                boxes = self.curriculum.new_boxes[self.index]
                tuned = trainer.from_previous(title, boxes, tuned, *own.negatives, stage="train-intermediate")
                model = trainer.joined(title, model, tuned, None)
        else:
            model = self._student(step, labels)
        return Learned(model, tuned, step, files)

    def _student(self, step: Step, labels: Input) -> Input:
        title, method, trainer = self.title, self.method, self.trainer
        more = [] if method.pseudo_labels else [*step.negatives]  # The papers leave those images out.
        if method.distillation and self.has_new:
            more += trainer.teaching(
                title, step.images, self.previous, self._intermediate(), method.distillation
            )
        model = trainer.from_previous(title, labels, self.previous, *more)
        if not method.replay:
            return model
        return trainer.replayed(
            title, model, labels, self.lineage.remembering, method.replay, learns=self.has_new
        )

    def _intermediate(self) -> Input:
        boxes = self.curriculum.new_boxes[self.index]
        return self.trainer.intermediate(self.title, boxes, self.previous, self.method.distillation)

    def _labels(self) -> tuple[Step, dict[str, Input]]:
        """The step with any old or unlabelled images, and its label tables."""
        steps, index = self.curriculum.steps, self.index
        more, dumps = self._old_images()
        options = [f"--only-sure={index}"] if dumps and self.gated else []
        more += [self.curriculum.unlabelled[index]] if index in self.curriculum.unlabelled else []
        for teacher in self._asked:
            # Steps of one data set share images, which the teacher has labelled for an earlier step.
            first = index if self.trainer.config.batches else teacher.step + 1
            seen = [*(steps[at] for at in range(first, index + 1)), *more]
            dumps += self._labeller.dumps(self.title, teacher, [part.images for part in seen])
        step = (
            data_jobs.merged(self.trainer.jobs, self.title, [*more, steps[index]]) if more else steps[index]
        )
        return step, self._labeller.tables(self.title, dumps, step, *options)

    def _old_images(self) -> tuple[list[Step], list[Input]]:
        """The earlier steps' images that still exist, and the new classes' boxes in them."""
        if not (self.method.old_images and self.has_new):
            return [], []
        steps, index, model = self.curriculum.steps, self.index, self._intermediate()
        if self.gated:  # It has never seen the old scenes, and would find its classes all over them.
            title, boxes = f"{self.title}, for old images", self.curriculum.new_boxes[index]
            model = self.trainer.joined(title, self._with_statistics(title), model, boxes)
        old: list[Step] = []
        dumps = []
        for at in sorted(steps.keys() & range(index)):
            sample = data_jobs.sampled(self.trainer.jobs, f"step {at}", steps[at], self.method.old_images)
            done = [part.images for part in (steps[index], *old)]
            args = (self.title, Teacher(index, model), sample.images, done, f"--step={index}")
            # If they went only after this step had used them, the step must stay as it is.
            if not sample.gone or replace(self._labeller, jobs=Jobs()).dump(*args).stored:
                dumps.append(self._labeller.dump(*args))
                old.append(sample)
        if not old:
            self.notices.append(
                f"Step {index} has no old images to replay: they are gone, or no `start.train` names them."
            )
        return old, dumps

    def _with_statistics(self, title: str) -> Input:
        """The previous model, with what its classes look like in the earlier steps' images."""
        if self.method.branch:
            return self.lineage.remembering
        model, steps = self.previous, self.curriculum.steps
        for at in sorted(steps.keys() & range(self.index)):
            model = self.trainer.with_statistics(title, model, steps[at])
        return model

    def label_scores(self) -> Input:
        """PseDet's Table A2: the labels that the validation images would get."""
        val, title = self.curriculum.of_step(self.index)["val"], f"{self.title}, val"
        dumps = [self._labeller.dump(title, teacher, val.images, []) for teacher in self._asked]
        step = self.curriculum.steps[self.index]._replace(images=val.images, labelled=None)
        if self.method.selector.max_overlap is not None and self.has_new:
            step = step._replace(labels=self.curriculum.val_boxes(self.index))
        candidates = self._labeller.tables(title, dumps, step)["candidates.parquet"]
        return self.trainer.jobs.add("score-labels", title, candidates, "--truth", val.folder)
