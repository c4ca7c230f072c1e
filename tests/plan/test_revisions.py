"""Which stored outputs a forced rerun outdates. The jobs are stand-ins that only make their output."""

from pathlib import Path

import pytest

from iodpipe.plan.project import Project
from iodpipe.storage import state
from iodpipe.storage.manifest import PLANNED

CONFIG = {"data": {"train": {"scenes": 9}, "val": {"scenes": 4}}, "steps": "2+2", "methods": "psedet"}
SCORING = {"predict", "gather", "evaluate", "interference", "assess", "latency"}


def plan(name, **changes):
    return Project(CONFIG | changes, Path(name))


def run(project, jobs):
    project.manifest.write(project.folder / PLANNED)
    for job in jobs:
        with state.recorded(job.out, job.out, project.revisions.wanted[job.digest]):
            job.out.mkdir(parents=True, exist_ok=True)


@pytest.fixture(autouse=True)
def base_model_replaced(here):
    """By the experiment `one`, whose run was then cut off. `other` shares all its jobs."""
    for name in ("one", "other"):
        run(project := plan(name), project.pending())
    project = plan("one")
    base = next(job for job in project.jobs.values() if job.stage == "train")
    project.force([base], 5)
    assert project.pending()[0] is base
    run(project, [base])


def test_the_next_run_finishes_what_follows_and_then_has_nothing_to_do():
    pending = (project := plan("one")).pending()
    assert {job.stage for job in pending} == {"label", "pool", "fit-thresholds", "union", "train", *SCORING}
    assert [job.title for job in pending if job.stage == "train"] == ["psedet seed 0 step 1"]
    assert all(project.command(job)[0] == "--revision=5" for job in pending)
    run(project, pending)
    assert plan("one").pending() == plan("other").pending() == []


def test_another_experiment_scores_the_replaced_model_again_but_trains_nothing():
    assert {job.stage for job in plan("other").pending()} == SCORING
    assert plan("other").manifest.revision == 5


def test_what_another_experiment_has_made_from_the_new_model_is_not_made_again():
    run(project := plan("other", methods="finetune"), project.pending())
    assert plan("one", methods="finetune").pending() == []
