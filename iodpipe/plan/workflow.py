"""What the Snakemake rules ask of a plan. Every rule has one wildcard, its job's digest."""

import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec

from iodpipe.config.experiment import Experiment
from iodpipe.errors import UserError
from iodpipe.files import write_text
from iodpipe.plan.job import STORE, Input, digest
from iodpipe.plan.planner import Plan
from iodpipe.plan.survey import survey

VIEW_VERSION = 1
_CHECKING_STAGES = ("ingest", "split")


class Workflow:
    program = f"{shlex.quote(sys.executable)} -m iodpipe"  # Needs no activated environment.

    def __init__(self, config: dict[str, Any], file: Path) -> None:
        self.config = Experiment.parse({"name": file.stem, **config}, str(file))
        self.survey = survey(self.config)
        plan = Plan(self.config, self.survey)
        self.jobs, self.manifest = plan.jobs, plan.manifest
        self.markers = list(dict.fromkeys(str(job.marker) for job in Input.joined(plan.results).makers))
        self._complete = {key for key, job in self.jobs.items() if job.out.exists()}

        view_digest = digest(VIEW_VERSION, asdict(self.manifest))
        self.folder = STORE.parent / self.config.name
        self.manifest_file = STORE / "publish" / view_digest / "manifest.json"
        self.view_marker = self.folder / f".view-{view_digest}"
        self._drop_stale_markers()

    def _drop_stale_markers(self) -> None:
        """Snakemake sees only markers, and would miss a payload or a link that someone has deleted."""
        for key in self.jobs.keys() - self._complete:
            self.jobs[key].marker.unlink(missing_ok=True)
        if not all((self.folder / name).exists() for name in [Path("metrics.parquet"), *self.manifest.links]):
            self.view_marker.unlink(missing_ok=True)

    @property
    def notices(self) -> list[str]:
        return [*self.survey.notices, *(f"{source} doesn't exist." for source in self.survey.absent)]

    def start(self) -> None:
        """Called before the first job, and not in a dry run."""
        for source in self.survey.absent:
            raise UserError(
                f"{source} doesn't exist (looked from {Path.cwd()}). Correct `data` or `data_root`."
            )
        write_text(self.manifest_file, msgspec.json.encode(self.manifest).decode())

    @staticmethod
    def marker(stage: str) -> str:
        return f"{STORE}/{stage}/{{digest}}/done"

    @staticmethod
    def log(stage: str) -> str:
        return f"{STORE}/{stage}/{{digest}}/log.txt"

    def needs(self, wildcards: Any) -> list[str]:
        job = self.jobs[wildcards.digest]
        if job.digest in self._complete:
            return [str(other.marker) for other in job.needs if other.marker.exists()]
        needs = job.needs
        # Bad data, in any split or step, must stop the run before any training.
        if job.stage.startswith("train"):
            needs += [other for other in self.jobs.values() if other.stage in _CHECKING_STAGES]
        return list(dict.fromkeys(str(other.marker) for other in needs))

    def command(self, wildcards: Any) -> str:
        return f"{self.program} {shlex.join(self.jobs[wildcards.digest].command)}"

    def title(self, wildcards: Any) -> str:
        return self.jobs[wildcards.digest].title

    def publish_command(self, wildcards: Any) -> str:
        return f"{self.program} {shlex.join(['publish', str(self.manifest_file), str(self.folder)])}"
