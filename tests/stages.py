"""A whole plan run job by job, in this process, so that torch is imported once and Snakemake not at all."""

from pathlib import Path

import pytest

from iodpipe.cli.app import app
from iodpipe.cli.parameters import SHARED
from iodpipe.config.detectors import DETECTORS
from iodpipe.config.methods import PRESETS, Method
from iodpipe.plan.job import TRAININGS
from iodpipe.plan.project import Project
from iodpipe.progress import log
from iodpipe.report.view import publish
from tests.samples import TINIES

EVERY_METHOD = [
    (detector, name)
    for detector, kind in DETECTORS.items()
    for name in PRESETS
    if kind.two_stage or not Method.model_validate(name).needs_two_stages
]


def call(*words):
    """One command. A fault is raised as it is."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.argv", ["iodpipe", *map(str, words)])
        for owner, name in ((SHARED, "once"), (SHARED, "gpus"), (log, "handlers"), (log, "propagate")):
            patch.setattr(owner, name, getattr(owner, name))  # To be restored.
        app(standalone_mode=False)


def run_plan(config, processes=1):
    """Gives the jobs that had to run. `processes` are those of each model's training after step 0's."""
    project = Project(config, Path("my.yaml"))
    pending = project.pending()
    for job in pending:
        several = processes > 1 and job.stage in TRAININGS and not job.title.startswith("base")
        call(*[f"--gpus={processes}"] * several, *job.command)
    publish(project.manifest, project.folder)
    return pending


def run_without_snakemake(detector, method, processes=1, **train):
    """Gives the last model."""
    data = {"train": {"scenes": 7, "size": 96}, "val": {"scenes": 4, "size": 96}}
    config = {
        "data": data,
        "steps": "3+3",
        "detector": detector,
        "methods": method,
        "train": TINIES[detector] | train,
    }
    run_plan(config, processes)
    return Path(f"results/my/{method}/seed0/step1/model")
