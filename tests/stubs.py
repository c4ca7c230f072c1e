"""Stand-ins for the stages that run a model. Their outputs follow from all that the real ones read."""

import shutil
from dataclasses import replace
from functools import wraps
from pathlib import Path

import polars as pl

from iodpipe.data import tables
from iodpipe.data.images import listed
from iodpipe.detectors.card import CARD, WEIGHTS, Card
from iodpipe.plan.project import Project
from iodpipe.report.view import publish
from iodpipe.stages import STAGES, running
from iodpipe.storage.digests import digest, file_hash
from iodpipe.storage.manifest import PLANNED
from tests.samples import tiny_recipe
from tests.stages import call


def train(labels, *, out, previous=None, seed=0, **_):
    table = tables.read(labels, tables.LABELS)
    rows = [(file_hash(image), *rest) for image, *rest in table.rows.rows()]
    (out / WEIGHTS).write_text(digest(rows, previous and (previous / WEIGHTS).read_text(), seed))
    groups = [*(Card.read(previous).groups if previous else []), table.classes]
    card = Card(
        detector="gfl", recipe=tiny_recipe(), groups=groups, assigner="atss", seed=seed, provenance={}
    )
    (out / CARD).write_text(card.model_dump_json())


def predict(model, images, *, out, **_):
    classes, weights = Card.read(model).classes, (model / WEIGHTS).read_text()
    rows = [
        (image, name, 0, 0, 48, 48, int(digest(weights, file_hash(image), name)[:4], 16) / 2**16)
        for image in listed(images[0])
        for name in classes
    ]
    tables.write(out, pl.DataFrame(rows, tables.BOXES, orient="row"), classes)


def adopt(model, *, out, **_):
    shutil.copytree(model, out, dirs_exist_ok=True)


def latency(*, out, **_):
    tables.write(out, pl.DataFrame({"side": ["before", "after"], "ms": 1.0, "MB": 1.0, "hardware": "none"}))


def use_stubs(patch):
    def run(stage, arguments, options):
        stub = {"train": train, "predict": predict, "adopt": adopt, "latency": latency}.get(stage.name)
        own = (
            replace(stage, run=wraps(stage.run)(lambda **given: stub(**given)))
            if stub
            else STAGES[stage.name]
        )
        running.run(own, arguments, options)

    patch.setattr("iodpipe.cli.stages.run", run)


def plan(config):
    return Project({"methods": "finetune", "train": {"weights": None}} | config, Path("my.yaml"))


def run(config):
    """The plan, after running it unless it has errors."""
    if not (project := plan(config)).errors:
        Path(".snakemake").mkdir(exist_ok=True)
        project.manifest.write(project.folder / PLANNED)
        for job in project.pending():
            call(*project.command(job))
        publish(project.manifest, project.folder)
    return project
