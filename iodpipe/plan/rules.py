"""What the rules in `workflow/` ask of a plan. A stage's rule has one wildcard, the name of its job.

A rule's output is an empty marker, since Snakemake deletes outputs before it runs a job. A cluster job gets
a `Frozen` plan, which reads what the run was started with, and never the config.
"""

import json
import os
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from iodpipe.stages.record import Stage, stage_named

Function = Callable[[Any], Any]
"""Of a rule's wildcards."""

NO_NAME = "(?!)"


class Frozen:
    program = f"{shlex.quote(sys.executable)} -m iodpipe"  # Needs no activated environment.

    def __init__(self, snakemake: Any) -> None:
        """`snakemake` is its workflow object. That may import several of ours, each after other rules."""
        self._variable = f"IODPIPE_PLAN_{len(snakemake.rules)}"  # sbatch hands the environment on.
        self._named: dict[str, set[str]] = {}

    @cached_property
    def layout(self) -> dict[str, Any]:
        return json.loads(os.environ[self._variable])

    @property
    def folder(self) -> str:
        """results/<name>"""
        return self.layout["folder"]

    @property
    def markers(self) -> str:
        return self.layout["markers"]

    @property
    def targets(self) -> list[str]:
        """Of the default rule."""
        return [f"{self.folder}/report.html", *[self.guard_marker] * (self.layout["max_ap_loss"] is not None)]

    @property
    def guard_marker(self) -> str:
        return f"{self.markers}/guard-{self.layout['max_ap_loss']}"

    def stage(self, name: str) -> "StageRule":
        record = stage_named(name)
        return StageRule(self, record, self._named.setdefault(record.name, set()))

    def order(self, job: str) -> dict[str, Any]:
        """A job's command line, folder, title, GPUs and threads."""
        return self._orders[job]

    @cached_property
    def _orders(self) -> dict[str, dict[str, Any]]:
        return json.loads(Path(os.environ[f"{self._variable}_JOBS"]).read_text())

    # A cluster job needs no other job, and runs none of the rules for the results.

    def inputs(self, job: str, parameter: str | None) -> list[str]:
        return []

    def results(self, _wildcards: Any) -> list[str]:
        return []

    def copied(self, _wildcards: Any) -> list[str]:
        return []

    def result_names(self, *, folders: bool) -> str:
        return NO_NAME


@dataclass(frozen=True)
class StageRule:
    """The parts of a stage's rule, from its record and the plan."""

    plan: Frozen
    record: Stage
    named: set[str]
    """The parameters that the rule has listed as inputs."""

    def input(self, parameter: str) -> Function:
        """The jobs that make this argument of the stage's function."""
        self.record.require_parameter(parameter)
        self.named.add(parameter)
        return lambda wildcards: self.plan.inputs(wildcards.job, parameter)

    @property
    def checked_data(self) -> Function:
        """Bad data, in any split or step, must stop the run before any training."""
        return lambda wildcards: self.plan.inputs(wildcards.job, None)

    @property
    def marker(self) -> str:
        """The stage is a part of the job's name, since --dag leaves out a name that an input has too."""
        return f"{self.plan.markers}/{{job,{self.record.name}/[^/]+}}.done"

    @property
    def log(self) -> str:
        return f"{self.plan.markers}/{{job}}.log"

    @property
    def threads(self) -> Function:
        return self._ordered("threads")

    @property
    def resources(self) -> dict[str, Any]:
        record, gpus = self.record, self._ordered("gpus")
        if not record.gpu:
            # The plugin would give a job one GPU of a site's default model.
            return {"gpu_model": "", "mem_mb": record.memory_mb, "runtime": record.minutes}
        return {
            "gpu": gpus,
            "nodes": 1,
            "mem_mb": lambda wildcards: record.memory_mb * gpus(wildcards),
            "runtime": record.minutes,
        }

    @property
    def params(self) -> dict[str, Any]:
        def with_lease(_wildcards: Any, resources: Any) -> str:
            return f"{self.plan.program} --gpus={resources.gpu}"

        program = with_lease if self.record.gpu else self.plan.program
        return {"program": program, **{key: self._ordered(key) for key in ("arguments", "title", "folder")}}

    def _ordered(self, key: str) -> Function:
        return lambda wildcards: self.plan.order(wildcards.job)[key]
