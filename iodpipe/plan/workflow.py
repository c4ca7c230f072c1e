"""The plan in Snakemake's main process, which tells it through marker files what is left to do."""

import json
import os
import re
import shlex
import time
from collections import Counter
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from iodpipe.messages.errors import UserError
from iodpipe.plan import servers, slurm
from iodpipe.plan.job import Job
from iodpipe.plan.project import Project
from iodpipe.plan.resources import gpus_and_threads, machine_options
from iodpipe.plan.rules import NO_NAME, Frozen
from iodpipe.runtime import gpus
from iodpipe.storage import integrity
from iodpipe.storage.copies import Copy
from iodpipe.storage.digests import digest
from iodpipe.storage.files import write_text
from iodpipe.storage.manifest import PLANNED, PUBLISHED, STORE, Manifest, split_file

_STARTED = time.time_ns()


class Workflow(Frozen):
    def __init__(self, config: dict[str, Any], file: Path, snakemake: Any) -> None:
        super().__init__(snakemake)
        self.project, self._snakemake = Project(config, file), snakemake
        project, manifest = self.project, self.project.manifest
        self._names = _job_names(list(project.jobs.values()))
        self._jobs = {name: project.jobs[key] for key, name in self._names.items()}
        self._results = manifest.results
        tested = any("test" in run.scores for variant in manifest.variants for run in variant.runs)
        published = [split_file(split, "metrics.parquet") for split in ["val", "test"][: 1 + tested]]
        published += [str(Path(variant.folder, "settings.yaml")) for variant in manifest.variants]
        self.layout = {
            "folder": str(project.folder),
            "markers": str(STORE / "publish" / digest(project.config.name, self._names)),
            "published": [str(project.folder / name) for name in (*published, PUBLISHED)],
            "max_ap_loss": project.config.max_ap_loss,
        }
        os.environ[self._variable] = json.dumps(self.layout)
        self._set_markers()

    def is_published(self) -> bool:
        """Whether the experiment's folder shows this plan's results."""
        folder = self.project.folder
        try:
            same = Manifest.read(folder / PUBLISHED) == self.project.manifest
        except UserError:
            return False
        files = [*map(Path, self.layout["published"]), folder / "report.html"]
        whole = not any(map(integrity.is_cut_off, filter(Path.exists, files)))
        return same and whole and all(Copy(folder, name).shows(at) for name, at in self._results.items())

    def freeze_config(self) -> None:
        """Snakemake itself opens the config files in every cluster job, by when they may be half edited."""
        if self._snakemake.overwrite_configfiles and not self._snakemake.local_exec:
            write_text(frozen := Path(self.markers, "config.json"), "{}")
            self._snakemake.config_settings.configfiles = [frozen.resolve()]

    def prepare_executor(self) -> None:
        # mmengine imports yapf, whose first import caches a grammar. It names the file before it has filled
        # it, so of two jobs that start together on a new machine, one could read it empty.
        import_module("yapf")
        if self._snakemake.local_exec:
            needed = {job.wildcards_dict.get("job") for job in self._snakemake.dag.needrun_jobs()}
            servers.start([job for name, job in self._jobs.items() if name in needed])
        else:
            slurm.fail_preempted_jobs()

    def inputs(self, job: str, parameter: str | None) -> list[str]:
        own, pending = self._jobs[job], self._pending
        needs = own.needs_for(parameter) if parameter else self._checks
        if own.digest not in pending:  # What was made from an output is kept when that must be made again.
            needs = [need for need in needs if self.project.revisions.is_current(need)]
        return list(dict.fromkeys(map(self._marker, needs)))

    def results(self, _wildcards: Any) -> list[str]:
        outdated = self._pending or not self.is_published()
        return [*map(self._marker, self.project.final), self._trigger("publish", bool(outdated))]

    def copied(self, wildcards: Any) -> list[str]:
        name = Path(wildcards.result)
        makers, copy = self._makers(name), Copy(Path(self.folder), name)
        outdated = any(maker.digest in self._pending for maker in makers) or not copy.shows(
            self._results[name]
        )
        for file in copy.foreign(self._results[name]):  # Snakemake deletes a rule's outputs first.
            raise SystemExit(f"Error: {file} is in the way of a result. Move it.")
        return [*map(self._marker, makers), self._trigger(str(name), outdated)]

    def result_names(self, *, folders: bool) -> str:
        """A pattern for the files, or the folders, among the results of steps."""
        names = (name for name in self._results if folders != bool(name.suffix))
        return "|".join(re.escape(str(name)) for name in names) or NO_NAME

    def order(self, job: str) -> dict[str, Any]:
        own = self._jobs[job]
        count, threads = gpus_and_threads(own, self.project.config, *self._machine)
        arguments = shlex.join([*self.project.command(own), *machine_options(own, self.project)])
        return {
            "arguments": arguments,
            "title": own.title,
            "folder": str(own.out.parent),
            "gpus": count,
            "threads": threads,
        }

    def _marker(self, job: Job) -> str:
        return f"{self.markers}/{self._names[job.digest]}.done"

    def _makers(self, name: Path) -> list[Job]:
        return [self.project.jobs[path.relative_to(STORE).parts[1]] for path in self._results[name]]

    def _trigger(self, result: str, outdated: bool) -> str:
        """An input that is newer than any output, or older. Nothing else reruns a job whose outputs exist."""
        write_text(file := Path(self.markers, "triggers", result), str(_STARTED))
        os.utime(file, None if outdated else (1, 1))
        return str(file)

    def _set_markers(self) -> None:
        """A job has a marker if its output is current. No marker is older than its job's inputs."""
        times: dict[str, int] = {}
        metrics = self.project.folder / "metrics.parquet"
        latest = metrics.stat().st_mtime_ns if metrics.exists() and self.is_published() else time.time_ns()
        for key, job in (self.project.jobs.leading_to(self._checks) | self.project.jobs).items():
            marker = Path(self._marker(job))
            if not self.project.revisions.is_current(job):
                marker.unlink(missing_ok=True)
                continue
            needs = job.needs + self._checks * job.record.trains
            times[key] = max(
                [min(job.out.stat().st_mtime_ns, latest), *(times.get(at.digest, 0) for at in needs)]
            )
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
            os.utime(marker, ns=(times[key], times[key]))

    @cached_property
    def _machine(self) -> tuple[int | None, int]:
        """Snakemake learns its executor only after it has read the rules. --dag needs no --cores."""
        own = self._snakemake
        return (own.resource_settings.cores or 1, len(gpus.visible())) if own.local_exec else (None, 0)

    @cached_property
    def _checks(self) -> list[Job]:
        jobs, is_current = self.project.jobs.values(), self.project.revisions.is_current
        needed = {job.digest for job in self.project.pending()}
        return [
            job
            for job in jobs
            if job.stage in ("ingest", "split") and (is_current(job) or job.digest in needed)
        ]

    @cached_property
    def _pending(self) -> set[str]:
        """The first request for a job's inputs starts our run, since a module gets no `onstart`."""
        if forced := self._forced():
            self.project.force(forced, _STARTED)
        for job in self.project.pending():
            self._require_rule(job)
        if self._snakemake.executor_plugin and not self._snakemake.dryrun:
            if self.project.errors:
                raise SystemExit("Error: " + "\n".join(self.project.errors))
            for file in (Path(self.markers, "manifest.json"), self.project.folder / PLANNED):
                self.project.manifest.write(file)
            if not self._snakemake.local_exec:
                orders = {name: self.order(name) for name, job in self._jobs.items() if job.record.run}
                write_text(file := Path(self.markers, f"jobs-{digest(orders)}.json"), json.dumps(orders))
                os.environ[f"{self._variable}_JOBS"] = str(file)
        return {job.digest for job in self.project.pending()}

    def _require_rule(self, job: Job) -> None:
        if job.record.run and job.stage not in self._named:
            raise SystemExit(f'Error: no rule in workflow/rules has `stage = plan.stage("{job.stage}")`.')
        for name in job.args.keys() - self._named.get(job.stage, job.args.keys()):
            if job.needs_for(name):
                raise SystemExit(f'Error: the rule of {job.stage} lacks the input `stage.input("{name}")`.')

    def _forced(self) -> list[Job]:
        """By --forcerun, --force or --forceall. To force a result is to force the job that makes it."""
        dag = self._snakemake.dag
        names = (name for name in self._results if f"{self.folder}/{name}" in dag.forcefiles)
        dag.forcefiles.update([self._marker(self._makers(name)[0]) for name in names])
        return [
            job
            for job in self._jobs.values()
            if (marker := self._marker(job)) in dag.forcefiles
            or any(rule.is_producer(marker) for rule in dag.forcerules)
        ]


def _job_names(jobs: list[Job]) -> dict[str, str]:
    """By digest, such as train/psedet-seed0-step1. The second job of a name ends in _2."""
    names, seen = {}, Counter[str]()
    for job in jobs:
        words = re.sub(r"[^A-Za-z0-9+.]+", "-", re.sub(r"\b(seed|step|model) (?=\d)", r"\1", job.title))
        seen[name := f"{job.stage}/{words.strip('-.')[:150] or 'job'}"] += 1
        names[job.digest] = name + (f"_{seen[name]}" if seen[name] > 1 else "")
    return names
