"""A config file's whole plan, over all its detectors and scenarios."""

from pathlib import Path
from typing import Any

from iodpipe.config.recipes import SCHEDULE_KEYS
from iodpipe.config.sources import Start
from iodpipe.messages.errors import UserError, abridged
from iodpipe.plan.dataset_index import DatasetIndex, Indexer
from iodpipe.plan.experiment import Experiment
from iodpipe.plan.job import Input, Job, Jobs
from iodpipe.plan.planner import Plan
from iodpipe.plan.revisions import Revisions
from iodpipe.plan.start import FirstModel, first_model
from iodpipe.plan.sweep import Alternative, alternatives
from iodpipe.storage import links
from iodpipe.storage.manifest import STORE, Artifact, Manifest, Variant, earlier_manifests

VIEW_VERSION = 3
"""Raise it when `publish` or `report` would write something else."""


class Project:
    def __init__(self, config: dict[str, Any], file: Path) -> None:
        self.jobs = Jobs()
        self.parts: list[tuple[Experiment, DatasetIndex, Variant]] = []
        self.notices: dict[str, None] = {}
        self.errors: dict[str, None] = {}
        """Like the notices, in order and each once. A dry run goes on in spite of them."""
        self._origin, self._indexer = str(file), Indexer()
        self._results: list[Input] = []
        for alternative in alternatives({"name": file.stem, **config}, self._origin):
            self._add(alternative)

        self.config = self.parts[0][0]
        """For the settings that all alternatives share."""
        self.folder = STORE.parent / self.config.name
        self.final = list(dict.fromkeys(job for result in self._results for job in result.makers))
        """The jobs whose outputs the results hold."""
        self.jobs = Jobs(self.jobs.leading_to(self.final))
        self._forced = sorted({one for earlier in earlier_manifests(self.folder) for one in earlier.forced})
        self.revisions = Revisions(self.jobs, self._forced)
        self.errors |= dict.fromkeys(links.in_the_way(self.manifest, self.folder))

    @property
    def manifest(self) -> Manifest:
        artifacts = [Artifact(job.stage, job.title, str(job.out)) for job in self.jobs.values()]
        variants, revision = [variant for *_, variant in self.parts], max(self.revisions.wanted.values())
        return Manifest(self.config.name, variants, artifacts, VIEW_VERSION, revision, self._forced)

    def pending(self) -> list[Job]:
        """The jobs that a run would start. What only a finished job needed is never made again."""
        return list(self.jobs.leading_to(self.final, until=self.revisions.is_current).values())

    def command(self, job: Job) -> list[str]:
        revision = self.revisions.wanted[job.digest]
        return [f"--revision={revision}"] * bool(revision) + job.command

    def force(self, jobs: list[Job], revision: int) -> None:
        """Make these again, and all that follows from them."""
        self._forced = [*self._forced, revision]
        self.revisions = Revisions(self.jobs, self._forced, {job.digest for job in jobs})
        if stuck := [f"{job.stage} ({job.title})" for job in self.pending() if not job.can_run]:
            self.errors[
                f"This rerun would replace {abridged(stuck)}, which can't be made again: the data is gone, "
                "or the stage was an earlier release's. Nothing has been replaced."
            ] = None

    def _add(self, alternative: Alternative) -> None:
        config, start = self._parse(alternative.config)
        sources = self._indexer.index(config, start)
        levels = [name for name in (alternative.detector, alternative.scenario) if name]
        plan = Plan(self.jobs, config, sources, start, "".join(f"{name} " for name in levels))
        data = [plan.curriculum.of_step(step) for step in range(len(sources.groups))]
        sizes = "+".join(str(len(group)) for group in sources.groups)
        variant = Variant(
            detector=alternative.detector or config.detector,
            scenario=alternative.scenario or (config.steps if isinstance(config.steps, str) else sizes),
            folder="/".join(levels),
            settings=config.model_dump(mode="json"),
            groups=sources.groups,
            data=[{split: part.folder.path for split, part in splits.items()} for splits in data],
            runs=plan.runs,
        )
        self._results += [*plan.results, *(part.folder for splits in data for part in splits.values())]
        absent = (
            f"{at} doesn't exist (looked from {Path.cwd()}). Correct it, or `data_root`."
            for at in sources.absent
        )
        self.notices |= dict.fromkeys(sources.notices + plan.notices)
        self.errors |= dict.fromkeys(absent if sources.absent else plan.errors)
        self.parts.append((config, sources, variant))

    def _parse(self, given: dict[str, Any]) -> tuple[Experiment, FirstModel | None]:
        """A start model decides the detector and the recipe, and `recipe` then only the schedule."""
        if given.get("start") is None:
            return Experiment.parse(given, self._origin), None
        start = Start.parse(given["start"], f"{self._origin}: start")
        own_results = (STORE.parent / str(given["name"])).resolve()
        if start.model and own_results in start.model.parent.resolve().parents:
            raise UserError(
                f"{self._origin}: start: {start.model} is among the results that this run would replace. "
                "Add a line to `steps` instead, or choose another `name`."
            )
        model = first_model(start)
        if given.get("detector", model.detector) != model.detector:
            raise UserError(f"{self._origin}: the start model is a {model.detector}. Remove `detector`.")
        own = {
            key: value
            for key, value in model.recipe.items()
            if "recipe" not in given or key not in SCHEDULE_KEYS
        }
        return Experiment.parse(given | {"detector": model.detector}, self._origin, {"start": own}), model
