"""What the Snakemake rules ask of a plan. Every rule has one wildcard, its job's digest."""

import json
import os
import shlex
import sys
import time
from collections.abc import Iterable
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from iodpipe import gpus
from iodpipe.config.execution import images_per_pass
from iodpipe.digests import digest
from iodpipe.errors import UserError
from iodpipe.files import write_text
from iodpipe.plan.job import RETIRED, STORE, TRAININGS, Job
from iodpipe.plan.manifest import PLANNED, PUBLISHED
from iodpipe.plan.project import Project

VIEW_VERSION = 2
CLUSTER_THREADS_PER_GPU = 8
_CHECKING_STAGES = ("ingest", "split")
_FROZEN = "IODPIPE_FROZEN_PLANS"  # sbatch hands it on. A workflow may import several of ours.


class Frozen:
    """The plan inside a cluster job, which reads what it was submitted for, and never the config."""

    program = f"{shlex.quote(sys.executable)} -m iodpipe"  # Needs no activated environment.
    targets: tuple[Path, ...] = ()

    @staticmethod
    def marker(stage: str) -> str:
        return f"{STORE}/{stage}/{{digest}}/done"

    @staticmethod
    def log(stage: str) -> str:
        return f"{STORE}/{stage}/{{digest}}/log.txt"

    def needs(self, wildcards: Any) -> list[str]:
        return []

    def used(self, wildcards: Any) -> list[str]:
        return []

    def arguments(self, wildcards: Any) -> str:
        return self._order(wildcards.digest)["arguments"]

    def title(self, wildcards: Any) -> str:
        return self._order(wildcards.digest)["title"]

    def gpus(self, wildcards: Any) -> int:
        return self._order(wildcards.digest)["gpus"]

    def threads(self, wildcards: Any) -> int:
        return self._order(wildcards.digest)["threads"]

    def _order(self, key: str) -> dict[str, Any]:
        return self._orders[key]

    @cached_property
    def _orders(self) -> dict[str, dict[str, Any]]:
        files = filter(None, os.environ[_FROZEN].split(os.pathsep))
        return {key: order for file in files for key, order in json.loads(Path(file).read_text()).items()}


class Workflow(Frozen):
    """`snakemake` is its workflow object, which learns its executor only after the rules are read."""

    def __init__(self, config: dict[str, Any], file: Path, snakemake: Any) -> None:
        self.project, self._snakemake = Project(config, file), snakemake
        self.config, self.folder, self._jobs = self.project.config, self.project.folder, self.project.jobs
        self._complete = {key for key, job in self._jobs.items() if job.out.exists()}
        self._checks = [job for job in self._jobs.values() if job.stage in _CHECKING_STAGES]

        view = digest(VIEW_VERSION, asdict(self.project.manifest))
        self.manifest_file = STORE / "publish" / view / "manifest.json"
        # Snakemake would take an old report.html for current, so each last rule has a marker of this view.
        self._view_markers = [self.folder / f".view-{view}{end}" for end in ("", "-reported", "-held")]
        self.view_marker, self.report_marker, self.guard_marker = self._view_markers
        self.report = self.folder / "report.html"
        guarded = [] if self.config.max_ap_loss is None else [self.guard_marker]
        self.targets = (self.report, self.report_marker, *guarded)
        self._drop_stale_markers()

    def _drop_stale_markers(self) -> None:
        """Snakemake sees only markers, and would miss a payload or a link that someone has deleted."""
        for key in self._jobs.keys() - self._complete:
            self._jobs[key].marker.unlink(missing_ok=True)
        for job in (self._jobs[key] for key in self._complete):
            if job.stage in RETIRED and not job.marker.exists():  # No rule would make it.
                job.marker.touch()
        names = [Path("metrics.parquet"), Path(PUBLISHED), *self.project.manifest.links]
        if not all((self.folder / name).exists() for name in names) or self.project.pending():
            for marker in self._view_markers:
                marker.unlink(missing_ok=True)

    def start(self) -> None:
        """Called before the first job, and not in a dry run."""
        if self.project.obstacles:
            raise UserError("\n".join(self.project.obstacles))
        if self._snakemake.overwrite_configfiles and not self._snakemake.local_exec:
            # Snakemake itself opens the config files in every cluster job, by when they may be half edited.
            write_text(frozen := self.manifest_file.with_name("config.json"), "{}")
            self._snakemake.config_settings.configfiles = [frozen.resolve()]

    # Snakemake looks no further once it reruns a job whose readers call it ancient, and would end with work
    # undone. So inputs are ancient only for what is finished: `used` and `published`.

    def needs(self, wildcards: Any) -> list[str]:
        if (job := self._jobs[wildcards.digest]).digest in self._complete:
            return []
        # Bad data, in any split or step, must stop the run before any training.
        return _markers(job.needs + (self._checks if job.stage in TRAININGS else []))

    def used(self, wildcards: Any) -> list[str]:
        job = self._jobs[wildcards.digest]
        return _markers(need for need in job.needs if job.digest in self._complete and need.marker.exists())

    def published(self, _wildcards: Any) -> list[str]:
        return _markers(self.project.final) if self.view_marker.exists() else []

    def results(self, _wildcards: Any) -> list[str]:
        """Asking for them freezes the plan, since Snakemake calls no `onstart` of a module."""
        if not self._snakemake.local_exec:
            orders = {key: self._order(key) for key in self._jobs}
            write_text(
                file := self.manifest_file.with_name(f"jobs-{digest(orders)}.json"), json.dumps(orders)
            )
            os.environ[_FROZEN] = f"{os.environ.get(_FROZEN, '')}{os.pathsep}{file}"
        if self._snakemake.executor_plugin and not self._snakemake.dryrun:
            for file in (self.manifest_file, self.folder / PLANNED):
                self.project.manifest.write(file)
        if self.view_marker.exists():
            return []
        # Only a file that is newer than its outputs reruns a workflow that imports ours.
        write_text(news := self.manifest_file.with_name("asked.txt"), str(time.time()))
        finished = (job for job in self._jobs.values() if job.marker.exists())
        return [*_markers([*self.project.final, *finished]), str(news)]

    def _order(self, key: str) -> dict[str, Any]:
        job, local = self._jobs[key], self._snakemake.local_exec
        count = self._gpus_for(job, self._local_gpus if local else 0)
        if not local:
            threads = CLUSTER_THREADS_PER_GPU * count
        else:  # So many that there are as many jobs at once as GPUs.
            cores = self._snakemake.resource_settings.cores or 1  # --dag needs no --cores.
            threads = max(1, cores * count // self._local_gpus) if self._local_gpus else cores
        return {
            "arguments": shlex.join([*job.command, *self._machine_options(job)]),
            "title": job.title,
            "gpus": count,
            "threads": self.config.threads * count if self.config.threads else threads,
        }

    @cached_property
    def _local_gpus(self) -> int:
        return len(gpus.visible())

    def _gpus_for(self, job: Job, available: int) -> int:
        """By default, a batch that is too large for one pass is spread, down to two images each."""
        if job.stage not in TRAININGS:
            return 1
        if asked := self.config.gpus_per_training:
            return min(asked, available or asked)
        settings = self.project.settings_of[job.digest]
        recipe = settings.increment if "--previous" in job.args else settings.train
        fits = recipe.batch_size <= images_per_pass(recipe, self.config.images_per_pass)
        return 1 if fits else max(1, min(available, recipe.batch_size // 2))

    def _machine_options(self, job: Job) -> list[str]:
        """No part of a digest."""
        config = self.config
        options: dict[str, Any] = {"mirror": config.mirror} if job.stage == "download" else {}
        if job.stage in TRAININGS:
            board = self.folder / "tensorboard" / job.title.replace(" ", "_") / job.digest
            options = {
                "images-per-pass": config.images_per_pass,
                "checkpoint-minutes": config.checkpoint_minutes,
                "tensorboard": board if config.tensorboard else None,
            }
        return [f"--{name}={value}" for name, value in options.items() if value is not None]


def _markers(jobs: Iterable[Job]) -> list[str]:
    return list(dict.fromkeys(str(job.marker) for job in jobs))
