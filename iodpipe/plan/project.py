"""A config file's whole plan, over all its detectors and scenarios."""

from pathlib import Path
from typing import Any

from iodpipe.config.settings import FolderName, Settings
from iodpipe.messages.errors import abridged
from iodpipe.plan import given_model
from iodpipe.plan.curriculum import Curriculum
from iodpipe.plan.dataset_index import DatasetIndex, Indexer
from iodpipe.plan.experiment import Experiment
from iodpipe.plan.job import Input, Job, Jobs
from iodpipe.plan.past import Past
from iodpipe.plan.planner import Plan
from iodpipe.plan.revisions import Revisions
from iodpipe.plan.sweep import Alternative, alternatives
from iodpipe.storage import copies, working_folder
from iodpipe.storage.manifest import FEATURES, STORE, Artifact, Manifest, Variant

VIEW_VERSION = 4
"""Raise it when `publish` or `report` would write something else."""


class _Named(Settings):
    name: FolderName


class Project:
    def __init__(self, config: dict[str, Any], file: Path) -> None:
        self.jobs = Jobs()
        self.parts: list[tuple[Experiment, DatasetIndex, Variant]] = []
        self.curricula: list[Curriculum] = []
        self.notices: dict[str, None] = {}
        self.errors: dict[str, None] = {}
        """Like the notices, in order and each once. A dry run goes on in spite of them."""
        self._origin, self._indexer = str(file), Indexer()
        self._results: list[Input] = []
        every = alternatives({"name": file.stem, **config}, self._origin)
        self.folder = STORE.parent / _Named.parse({"name": every[0].config["name"]}, self._origin).name
        self._past = Past(self.folder)
        for alternative in every:
            self._add(alternative)

        self.config = self.parts[0][0]
        """For the settings that all alternatives share."""
        self.final = list(dict.fromkeys(job for result in self._results for job in result.makers))
        """The jobs whose outputs the results hold."""
        self.jobs = Jobs(self.jobs.leading_to(self.final))
        self._forced = self._past.forced
        self.revisions = Revisions(self.jobs, self.final, self._forced)
        self._name_damage()
        manifest = self.manifest
        self.errors |= dict.fromkeys(
            self._past.conflicts(manifest) + copies.in_the_way(manifest, self.folder)
        )

    @property
    def manifest(self) -> Manifest:
        return Manifest(
            self.config.name,
            [variant for *_, variant in self.parts],
            [Artifact(job.stage, job.title, str(job.out)) for job in self.jobs.values()],
            VIEW_VERSION,
            max(self.revisions.wanted.values()),
            self._forced,
            [*self._past.others, working_folder.here()],
            self._past.ungrouped,
        )

    def pending(self) -> list[Job]:
        """The jobs that a run would start. What only a finished job needed is never made again."""
        return list(self.jobs.leading_to(self.final, until=self.revisions.is_current).values())

    def command(self, job: Job) -> list[str]:
        revision = self.revisions.wanted[job.digest]
        words = [f"--revision={revision}"] * bool(revision)
        frozen = any((config.branch_recipe or config.train).timm_name for config, *_ in self.parts)
        if frozen and job.record.gpu and job.stage != "latency":
            words += [f"--features={FEATURES}", f"--features-gb={self.config.feature_cache_gb}"]
        return words + job.command

    def force(self, jobs: list[Job], revision: int) -> None:
        """Make these again, and all that follows from them."""
        self._forced = [*self._forced, revision]
        self.revisions = Revisions(self.jobs, self.final, self._forced, {job.digest for job in jobs})
        if stuck := [f"{job.stage} ({job.title})" for job in self.pending() if not job.can_run]:
            self.errors[
                f"This rerun would replace {abridged(stuck)}, which can't be made again: the data is gone, "
                "or the stage was an earlier release's. Nothing has been replaced."
            ] = None

    def _name_damage(self) -> None:
        for job in self.pending():
            if files := self.revisions.damage.get(job.digest):
                what = f"{abridged(list(map(str, files)))} of {job.stage} ({job.title}) is damaged"
                if all(
                    one.can_run for one in self.jobs.leading_to([job], self.revisions.is_current).values()
                ):
                    self.notices[f"{what}, and is made again."] = None
                else:
                    self.errors[
                        f"{what}, and can't be made again: its data is gone. Restore the file or the data. "
                        f"{self.folder} may have a whole copy."
                    ] = None

    def _add(self, alternative: Alternative) -> None:
        config, start = given_model.parse(alternative.config, self._origin)
        self.notices |= dict.fromkeys(given_model.notices(config, start, alternative.config) if start else [])
        sources = self._indexer.index(config, start)
        levels = [name for name in (alternative.detector, alternative.scenario) if name]
        plan = Plan(self.jobs, config, sources, start, "".join(f"{name} " for name in levels), self._past)
        data = [plan.curriculum.of_step(step) for step in range(len(sources.groups))]
        sizes = "+".join(str(len(group)) for group in sources.groups)
        variant = Variant(
            detector=alternative.detector or config.detector,
            scenario=alternative.scenario or (config.steps if isinstance(config.steps, str) else sizes),
            folder="/".join(levels),
            settings=given_model.recorded(config, alternative.config),
            groups=sources.groups,
            data=[{split: part.folder.path for split, part in splits.items()} for splits in data],
            runs=plan.runs,
        )
        self._results += [*plan.results, *(part.folder for splits in data for part in splits.values())]
        absent = (
            f"{at} doesn't exist (looked from {Path.cwd()}). Correct it, or `data_root`."
            for at in sources.absent
        )
        self.notices |= dict.fromkeys(sources.notices + plan.curriculum.notices + plan.notices)
        self.errors |= dict.fromkeys(absent if sources.absent else plan.errors)
        self.curricula.append(plan.curriculum)
        self.parts.append((config, sources, variant))
