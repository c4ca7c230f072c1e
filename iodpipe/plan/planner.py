"""The jobs of one detector and scenario, and the readable names of their results."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from iodpipe.config.scenario import classes_of
from iodpipe.messages.errors import abridged
from iodpipe.methods.method import Method
from iodpipe.plan.curriculum import Curriculum, Step
from iodpipe.plan.dataset_index import DatasetIndex
from iodpipe.plan.experiment import Experiment
from iodpipe.plan.format_1 import Format1
from iodpipe.plan.job import Input, Jobs
from iodpipe.plan.past import Past
from iodpipe.plan.scores import ScoreJobs
from iodpipe.plan.start import FirstModel
from iodpipe.plan.step import StepPlan
from iodpipe.storage.manifest import Run, split_file


class Plan:
    """Methods and seeds are planned one by one; the jobs that they share collapse by digest."""

    def __init__(
        self,
        jobs: Jobs,
        config: Experiment,
        sources: DatasetIndex,
        start: FirstModel | None,
        prefix: str,
        past: Past,
    ) -> None:
        self.runs: list[Run] = []
        self.results: list[Input] = []
        """What the runs refer to. Other jobs need only run if one of these is missing."""
        self.notices: list[str] = []
        self.errors: list[str] = []
        """Why a run would fail, although it can be planned."""
        self._sources = sources
        self._scored: Input
        self._assessment: Input
        self.curriculum = Curriculum(jobs, config, sources, past.ungrouped)
        self._scores, self._prefix = ScoreJobs(jobs, self.curriculum, config), prefix
        self._new_step = partial(StepPlan, jobs, config, self.curriculum, start, self.notices)
        self._format_1 = Format1(past.models)
        for method in config.methods:
            for seed in config.seeds:
                (self._joint if method.joint else self._incremental)(method, seed)
        if config.max_ap_loss is not None:
            self._check_old_validation_data()

    def _joint(self, method: Method, seed: int) -> None:
        last, steps = len(self.curriculum.groups) - 1, self.curriculum.steps.values()
        step = self._new_step(method, seed, last, f"{self._prefix}{method.name} seed {seed}")
        step.files = {"labels.parquet": self.curriculum.joint_labels()}
        negatives = [one.negatives for one in steps if one.negatives]
        step.model = step.train_from_imagenet("train", step.labels, step.config.assigner, negatives=negatives)
        self._require_images(step, steps)
        self._finish(step, step.model)

    def _incremental(self, method: Method, seed: int) -> None:
        step = self._base(method, seed)
        for index in range(1, len(self.curriculum.groups)):
            title = f"{self._prefix}{method.name} seed {seed} step {index}"
            step = self._format_1.following(step, title) or step.following(title).planned(method.parts)
            self._require_images(step, [step.data])
            if step.has_new:
                step.scores += self._scores.interference(title, step.previous, step.model, index)
            self._finish(step, step.model)

    def _base(self, method: Method, seed: int) -> StepPlan:
        step = self._new_step(method, seed, 0, f"{self._prefix}base seed {seed} step 0")
        if step.start:
            step.teachers = [(0, model) for model in _adopted(step, step.start)]
            step.model = step.previous
        else:
            step.model = step.train_from_imagenet(
                "train", step.labels, step.config.base_assigner, **step.training
            )
            step.teachers = [(0, step.model)]
            self._require_images(step, [step.data])
        step.tuned = step.model
        if stored := self._format_1.base(step):
            step.model = stored
        for part in [] if stored else method.parts:
            part.plan_base(step)
        step.files = {} if step.start else step.files
        self._finish(step, step.previous)  # The weights are the base model's, and so are the scores.
        return step

    def _finish(self, step: StepPlan, scored: Input) -> None:
        """Evaluate a model on each held-out split, and give its step's files their names."""
        files, scores = {"model": step.model, **step.files}, {}
        for split in ("val", "test"):
            found, scores[split] = self._scores.scores(step.title, scored, step.index, split)
            files |= {split_file(split, "detections.parquet"): found} if found else {}
        scores["val"] += step.scores
        self._require_own_val(step)
        self.results += [*files.values(), *scores["val"], *scores["test"]]
        paths = {split: [part.path for part in parts] for split, parts in scores.items() if parts}
        links = {name: file.path for name, file in files.items()}
        assessment = {name: file.path for name, file in self._assess(step, scored).items()}
        run = Run(step.method.name, step.method.joint, step.seed, step.index, links, paths, assessment)
        run.truth = self._scores.truth(scored, step.index)
        self.runs.append(run)

    def _assess(self, step: StepPlan, scored: Input) -> dict[str, Input]:
        """A method's steps come in order, so the last assessment is that of the model before."""
        previous = self._scored if step.index and not step.method.joint else None
        earlier = self._assessment if previous else step.start.thresholds if step.start else {}
        found = self._scores.assessment(step.title, previous, scored, step.index, earlier)
        self._scored, self._assessment = scored, found["assessment"]
        if previous and (step.seed, step.index) == (step.config.seeds[0], len(self.curriculum.groups) - 1):
            found["latency"] = step.add("latency", before=previous, after=scored)
        self.results += found.values()
        return found

    def _check_old_validation_data(self) -> None:
        *earlier, _ = groups = self.curriculum.groups
        parts = [part for part in self.curriculum.held_out("val", len(groups) - 1) if not part.gone]
        scored = {name for part in parts for name in part.fingerprint.shown}
        if unscored := [name for name in classes_of(earlier) if name not in scored]:
            self.notices.append(f"`max_ap_loss` will fail, since no `val` has boxes of {abridged(unscored)}.")

    def _require_own_val(self, step: StepPlan) -> None:
        val = self._sources.data[step.index if step.config.batches else 0].get("val")
        if val and val.fingerprint.gone and not (step.model.stored or (step.start and not step.index)):
            self.errors.append(
                f"A new model couldn't be scored, since {val.source} is gone or not mounted. "
                "Restore it, or give another `val`."
            )

    def _require_images(self, step: StepPlan, data: Iterable[Step]) -> None:
        if any(one.gone for one in data) and not step.model.stored:
            self.errors.append(
                f"{step.title} would have to be trained, but its images are gone. Restore them, or the "
                "earlier settings. Or start from the last model, under another `name`."
            )


def _adopted(step: StepPlan, model: FirstModel) -> list[Input]:
    """Copies in the store of the start model's ancestors, and last of the model itself."""
    start, add = step.config.start, step.jobs.add
    assert start
    source = Path(model.download or start.source)
    earlier = [
        add(
            "adopt",
            path,
            model=Input.file(Path(path), key, gone=not Path(path).exists(), snapshot=model.snapshot),
        )
        for path, key in model.ancestors.items()
    ]
    gone = not all(at.exists() for at in (source, start.config or source))
    file = Input.file(source, model.key, gone=gone, snapshot=model.snapshot)
    config, classes = (
        ((str(start.config),), tuple(model.uncut or model.classes)) if start.config else ((), ())
    )
    return [
        *earlier,
        add(
            "adopt",
            "start model",
            model=file,
            config=Input(config, ""),
            classes=Input(classes, ""),
            library=start.library,
            drop=[name for name in model.uncut if name not in model.classes],
        ),
    ]
