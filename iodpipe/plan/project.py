"""A config file's whole plan, over all its detectors and scenarios."""

from pathlib import Path
from typing import Any

from iodpipe.config.experiment import Experiment
from iodpipe.config.recipes import SCHEDULE_KEYS
from iodpipe.config.sources import Start
from iodpipe.config.sweep import Alternative, alternatives
from iodpipe.errors import UserError
from iodpipe.plan.job import STORE, Input, Job, Jobs
from iodpipe.plan.manifest import Artifact, Manifest, Variant
from iodpipe.plan.planner import Plan
from iodpipe.plan.start import FirstModel, first_model
from iodpipe.plan.survey import Survey, Surveyor


class Project:
    def __init__(self, config: dict[str, Any], file: Path) -> None:
        self.jobs = Jobs()
        self.parts: list[tuple[Experiment, Survey, Variant]] = []
        self.settings_of: dict[str, Experiment] = {}
        """By digest, the experiment that first asked for a job."""
        self.notices: dict[str, None] = {}
        self.obstacles: dict[str, None] = {}
        """Like the notices, in order and each once. A dry run goes on in spite of them."""
        self._origin, self._surveyor = str(file), Surveyor()
        self._results: list[Input] = []
        for alternative in alternatives({"name": file.stem, **config}, self._origin):
            self._add(alternative)

        self.config = self.parts[0][0]
        """For the settings that all alternatives share."""
        self.folder = STORE.parent / self.config.name
        self.final = list(dict.fromkeys(Input.joined(self._results).makers))
        """The jobs whose outputs the results hold."""
        self.jobs = Jobs(self.jobs.leading_to(self.final))
        artifacts = [Artifact(job.stage, job.title, str(job.out)) for job in self.jobs.values()]
        self.manifest = Manifest(self.config.name, [variant for *_, variant in self.parts], artifacts)

    def pending(self) -> list[Job]:
        """The jobs that a run would start. What only a finished job needed is never made again."""
        return list(self.jobs.leading_to(self.final, until=lambda job: job.out.exists()).values())

    def _add(self, alternative: Alternative) -> None:
        config, start = self._parse(alternative.config)
        survey = self._surveyor.survey(config, start)
        levels = [name for name in (alternative.detector, alternative.scenario) if name]
        plan = Plan(self.jobs, config, survey, start, "".join(f"{name} " for name in levels))
        data = [plan.curriculum.of_step(step) for step in range(len(survey.groups))]
        sizes = "+".join(str(len(group)) for group in survey.groups)
        variant = Variant(
            detector=alternative.detector or config.detector,
            scenario=alternative.scenario or (config.steps if isinstance(config.steps, str) else sizes),
            folder="/".join(levels),
            settings=config.model_dump(mode="json"),
            groups=survey.groups,
            data=[{split: part.folder.path for split, part in splits.items()} for splits in data],
            runs=plan.runs,
        )
        self._results += [*plan.results, *(part.folder for splits in data for part in splits.values())]
        absent = (
            f"{at} doesn't exist (looked from {Path.cwd()}). Correct it, or `data_root`."
            for at in survey.absent
        )
        self.notices |= dict.fromkeys(survey.notices + plan.notices)
        self.obstacles |= dict.fromkeys(absent if survey.absent else plan.obstacles)
        self.parts.append((config, survey, variant))
        self.settings_of = dict.fromkeys(self.jobs, config) | self.settings_of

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
