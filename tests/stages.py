"""A whole plan run job by job, in this process, so that torch is imported once and Snakemake not at all."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from safetensors.numpy import load_file
from typer.main import get_command

from iodpipe.cli.app import app
from iodpipe.cli.stages import SHARED
from iodpipe.data.scenes import CLASSES
from iodpipe.detectors.card import WEIGHTS, Card
from iodpipe.detectors.registry import DETECTORS
from iodpipe.messages.errors import UserError
from iodpipe.messages.progress import log
from iodpipe.methods.method import Method
from iodpipe.methods.presets import PRESETS
from iodpipe.plan.project import Project
from iodpipe.report.view import publish
from iodpipe.storage.manifest import PLANNED, PUBLISHED, Manifest
from tests.samples import TINIES

COMMANDS = get_command(app)
EVERY_METHOD = [
    (detector, name)
    for detector, kind in DETECTORS.items()
    for name in PRESETS
    if not kind.is_foreign and Method.model_validate(name).runs_on(kind)
]


def call(*words):
    """One command. A fault is raised as it is."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.argv", ["iodpipe", *map(str, words)])
        for owner, name in (
            (SHARED, "once"),
            (SHARED, "gpus"),
            (SHARED, "revision"),
            (SHARED, "unchanged"),
            (log, "handlers"),
            (log, "propagate"),
        ):
            patch.setattr(owner, name, getattr(owner, name))  # To be restored.
        COMMANDS.main(list(map(str, words)), standalone_mode=False)


def run_plan(config, processes=1):
    """Gives the jobs that had to run. `processes` are those of each model's training after step 0's."""
    project = Project(config, Path("my.yaml"))
    if project.errors:
        raise UserError("\n".join(project.errors))
    project.manifest.write(project.folder / PLANNED)
    pending = project.pending()
    for job in pending:
        several = processes > 1 and job.record.trains and not job.title.startswith("base")
        call(*[f"--gpus={processes}"] * several, *project.command(job))
    publish(project.manifest, project.folder)
    return pending


def stored(result):
    """Where the store has a result such as results/my/best/seed0/step1/model."""
    folder = Path(*Path(result).parts[:2])
    return Manifest.read(folder / PUBLISHED).results[Path(result).relative_to(folder)][0]


def run_without_snakemake(detector, method, processes=1, **train):
    """Gives the last model, once its step's results have proved sound."""
    data = {"train": {"scenes": 7, "size": 96}, "val": {"scenes": 4, "size": 96}}
    config = {
        "data": data,
        "steps": "3+3",
        "detector": detector,
        "methods": method,
        "train": TINIES[detector] | train,
    }
    run_plan(config, processes)
    step = Path(f"results/my/{method}/seed0/step1")
    assert Card.read(step / "model").classes == CLASSES
    assert all(np.isfinite(weight).all() for weight in load_file(step / "model" / WEIGHTS).values())
    losses = pl.read_parquet(step / "model/history.parquet")["loss"]
    assert losses.is_finite().all() and losses.min() > 0
    real = pl.read_parquet(step / "labels.parquet").filter(source="annotation")["class_name"]
    assert set(real) == set(CLASSES if method == "joint" else CLASSES[3:])
    scores = pl.read_parquet("results/my/metrics.parquet").filter(step=1, metric="AP50", level="summary")
    assert set(scores["scope"]) == {"all", "old", "new"} and scores["value"].is_between(0, 100).all()
    return step / "model"
