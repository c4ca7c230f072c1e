"""A working folder from `iodpipe init`, with the experiment gfl.yaml finished by version 0.1.0.

That ran on Python 3.12, torch 2.11, NumPy 2.4 and OpenCV 4. The images are generated scenes.
"""

import json
import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import yaml

from iodpipe.config.views import USUAL_OUTPUT
from iodpipe.config.yaml_files import read_config
from iodpipe.data import tables
from iodpipe.inference.detect import detect
from iodpipe.plan.job import Jobs
from iodpipe.plan.project import Project
from iodpipe.storage.digests import file_hash
from tests.programs import snakemake
from tests.samples import edit_json, make_scenes
from tests.stages import call, run_plan


@pytest.fixture(autouse=True)
def config(here):
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(here, filter="data")
    return read_config(Path("gfl.yaml")) | {"name": "gfl"}


def stored_weights():
    return {file: file_hash(file) for file in Path("results/_store").rglob("*.safetensors")}


def ap50():
    return pl.read_parquet("results/gfl/metrics.parquet").filter(metric="AP50")


def test_its_own_snakefile_gives_the_same_results_and_trains_nothing(here):
    weights, scores = stored_weights(), ap50()
    assert "iterations" not in snakemake(here, None, "--configfile", "gfl.yaml")
    assert stored_weights() == weights
    assert ap50().drop("classes").equals(scores)
    assert "Class by class" in Path("results/gfl/report.html").read_text()


@pytest.mark.parametrize("data", ["touched", "gone"])
def test_no_model_is_planned_again(config, data):
    for file in Path("data").rglob("*.*"):
        file.touch() if data == "touched" else file.unlink()
    project = Project(config, Path("gfl.yaml"))
    assert not project.errors
    assert not [job.stage for job in project.pending() if job.out.name == "model"]


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_model_stays_that_had_another_blend(config, share):
    """The stored model moves to where that setting put it."""
    jobs = Project(config, Path("gfl.yaml")).jobs.values()
    *_, blend, refit = (job for job in jobs if job.stage in ("blend", "refit"))
    model = Jobs().add("blend", "", **blend.args | {"share": share}) if share else blend.args["student"]
    moved = Path(Jobs().add("refit", "", **refit.args | {"model": model}).path)
    refit.out.parent.rename(moved.parent)
    for file in [moved / "model.json", *Path("results/gfl").glob(".*.json")]:
        text = file.read_text().replace(str(refit.out), str(moved))
        file.write_text(text.replace("--share=0.3", f"--share={share}"))
    project = Project(config, Path("gfl.yaml"))
    assert str(moved) in project.manifest.models
    assert not [job.stage for job in project.pending() if job.out.name == "model"]


def test_moved_data_trains_nothing_and_the_model_folder_loses_its_features(config):
    start = {
        "name": "next",
        "start": "results/gfl/best/seed0/step1/model",
        "steps": [{"train": {"scenes": 9}}],
    }
    planned, weights = Project(start, Path("x")).manifest.models, stored_weights()
    Path("data").rename("moved")
    config = yaml.safe_load(yaml.safe_dump(config).replace("data/", "moved/"))
    for _ in range(2):
        assert not [job for job in run_plan(config) if job.out.name == "model"]
        call("clean", "--remove")
    assert stored_weights().items() <= weights.items()
    assert sorted(os.listdir(start["start"])) == [
        "history.parquet",
        "model.json",
        "thresholds.json",
        "weights.safetensors",
    ]
    assert Project(start, Path("x")).manifest.models == planned


def test_data_that_it_misread_is_announced_as_changed(config):
    """Its record is altered, as if it had read other boxes from the same files."""
    for file in Path("results/_store/sources").glob("*.json"):
        if "new" in json.loads(file.read_text())["source"]:
            edit_json(file, lambda record: record["value"].update(whole="other"))
    shutil.rmtree("results/_store/ingest")
    notices = [notice for notice in Project(config, Path("gfl.yaml")).notices if "misread" in notice]
    assert [notice.split()[0] for notice in notices] == ["data/new/annotations.json"]


def test_another_labelling_of_the_same_images_isnt_taken_for_it(config):
    planned = Project(config, Path("gfl.yaml")).jobs.keys()
    sources = Path("results/_store/sources")
    for file in list(sources.glob("*.json")):
        edit_json(
            Path(shutil.copy(file, sources / f"other-{file.name}")),
            lambda record: record["value"].update(whole="other"),
        )
    for file in Path("data").rglob("*.json"):
        file.touch()
    assert Project(config, Path("gfl.yaml")).jobs.keys() == planned


def test_every_table_opens_whole():
    files = list(Path("results").rglob("*.parquet"))
    assert len(files) > 50
    for file in files:
        assert tables.read(file, {}).rows.equals(pl.read_parquet(file))


@pytest.mark.parametrize("method", ["psedet", "best"])
def test_a_model_predicts_the_boxes_that_it_stored(method):
    step = Path("results/gfl", method, "seed0/step1")
    stored = pl.read_parquet(step / "detections.parquet").filter(pl.col("score") > 0.3)
    found = detect(step / "model", stored["image"].unique().to_list(), USUAL_OUTPUT).rows
    pairs = stored.with_row_index().join(found, on=["image", "class_name"], suffix="_now")
    shift = pl.max_horizontal((pl.col(name) - pl.col(f"{name}_now")).abs() for name in tables.CORNERS)
    same = pairs.filter(shift < 1, (pl.col("score") - pl.col("score_now")).abs() < 0.03)
    # Another CPU rounds otherwise, and NMS may then keep a box's neighbour.
    assert np.unique(same["index"]).size > 0.8 * stored.height > 5


def test_it_takes_a_further_step_without_its_data(config, here):
    weights = stored_weights()
    shutil.rmtree("data")
    batch = {"train": str(make_scenes(here / "later", 8, seed=5)), "classes": ["star"]}
    ran = run_plan(config | {"steps": [*config["steps"], batch]})
    assert {job.title for job in ran if job.out.name == "model"} == {
        f"{method} seed 0 step 2" for method in ("psedet", "best")
    }
    assert stored_weights().items() > weights.items()
    found = pl.read_parquet("results/gfl/best/seed0/step2/detections.parquet")
    assert set(found["class_name"]) == {"arch", "ball", "cross", "kite", "star"}
