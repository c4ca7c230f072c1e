"""Which jobs a change makes new. A job whose digest is unchanged is found in the store and never runs."""

import os
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image

from iodpipe.plan.project import Project
from iodpipe.stages import STAGES
from tests.samples import edit_json, make_scenes, move_a_box

CONFIG = {
    "data": {"train": "train/annotations.json", "val": "val/annotations.json"},
    "steps": "2+2+2",  # arch, ball; cross, kite; star, wedge
    "methods": ["finetune", "psedet", "joint"],
}
BASE, FIRST, SECOND = "base seed 0 step 0", "psedet seed 0 step 1", "psedet seed 0 step 2"


@pytest.fixture(autouse=True)
def data(here):
    make_scenes(here / "train", 20)
    make_scenes(here / "val", 8, seed=1)


def plan(**changes):
    """Less the jobs for the verdict, on which no model depends."""
    jobs = Project(CONFIG | changes, Path("my.yaml")).jobs
    return {key: job for key, job in jobs.items() if job.stage not in ("assess", "latency")}


def titles(jobs, stage, without=()):
    return sorted(job.title for key, job in jobs.items() if job.stage == stage and key not in without)


def stages(jobs, without=()):
    return Counter(job.stage for key, job in jobs.items() if key not in without)


def psedet(**settings):
    return ["finetune", {"name": "psedet", **settings}, "joint"]


def test_methods_share_their_base_model():
    assert stages(plan())["train"] == 1 + 2 + 2 + 1
    assert stages(plan(seeds=[0, 1]))["train"] == 12
    assert stages(plan(steps="2+4"), plan())["train"] == 2


@pytest.mark.parametrize(
    "change", [{"name": "other"}, {"threads": 1}, {"methods": [{"name": "x", "preset": "psedet"}]}]
)
def test_names_and_hardware_are_no_part_of_a_digest(change):
    assert stages(plan(**change), plan()) == {}


def test_alpha_reruns_only_students_and_what_follows():
    before, after = plan(), plan(methods=psedet(calibration={"alpha": 5}))
    assert titles(after, "train", before) == [FIRST, SECOND]
    assert titles(after, "label", before) == [f"{SECOND}, by model 1"]
    assert titles(after, "fit-thresholds", before) == [SECOND]
    assert set(stages(after, before)) == {
        "union",
        "train",
        "label",
        "pool",
        "fit-thresholds",
        "predict",
        "gather",
        "evaluate",
        "interference",
    }


@pytest.mark.parametrize("selector", [{"queue": 100}, {"fixed": 0.3}, {"noise": 0}])
def test_a_selector_reruns_no_inference_from_the_base_model(selector):
    before, after = plan(), plan(methods=psedet(selector=selector))
    assert titles(after, "label", before) == [f"{SECOND}, by model 1"]
    assert titles(after, "predict", before) == titles(after, "fit-thresholds", before) == [FIRST, SECOND]


@pytest.mark.parametrize("images", ["with_new_classes", "all"])
def test_appending_a_step_reruns_no_earlier_one(images):
    before, after = (plan(steps=steps, images=images, methods=["psedet"]) for steps in ("2+2", "2+2+2"))
    assert before.keys() <= after.keys()
    assert all("step 2" in job.title for key, job in after.items() if key not in before)


def test_under_disjoint_appending_a_step_changes_every_share():
    before, after = (plan(steps=steps, images="disjoint", methods=["psedet"]) for steps in ("2+2", "2+2+2"))
    assert titles(after, "train", before) == [BASE, FIRST, SECOND]


def test_under_all_a_model_labels_the_images_in_one_job():
    assert titles(plan(images="all"), "label") == [f"{FIRST}, by model 0", f"{SECOND}, by model 1"]


def test_tuning_reruns_no_model():
    before, after = (Project(CONFIG | more, Path("my.yaml")).jobs for more in ({}, {"tune_precision": 0.9}))
    assert stages(after, before) == {"assess": 6}


def test_sharding_changes_only_the_shards():
    assert stages(plan(shard_size=7), plan()) == {"label": 3 * 3, "predict": 6 * 2}


def test_a_training_box_reruns_the_steps_that_can_see_it():
    before = plan()
    move_a_box(Path("train/annotations.json"), "star")
    after = plan()
    assert titles(after, "ingest", before) == ["train data"]
    assert titles(after, "split", before) == ["all classes", "step 2"]
    assert titles(after, "train", before) == ["finetune seed 0 step 2", "joint seed 0", SECOND]


def test_a_validation_box_reruns_only_evaluation():
    before = plan()
    move_a_box(Path("val/annotations.json"), "star")
    assert stages(plan(), before) == {"ingest": 1, "evaluate": 6, "interference": 4}


def test_a_validation_image_reruns_prediction_and_a_training_image_training():
    before = plan()
    for split, expected in [("val", 0), ("train", 6)]:
        for path in Path(split).glob("*.jpg"):
            Image.open(path).convert("L").save(path)
        changed = stages(plan(), before)
        assert (changed["predict"], changed["train"]) == (6, expected)


def test_saving_the_same_annotations_again_reruns_nothing():
    before = plan()
    edit_json(Path("train/annotations.json"), lambda content: content.update(info={"year": 2000}))
    os.utime("train/000000.jpg", (0, 0))
    assert plan().keys() == before.keys()


def test_the_last_fingerprint_stands_once_the_data_is_gone():
    before = plan()
    shutil.rmtree("train")
    assert plan().keys() == before.keys()


@pytest.mark.parametrize("stage", ["ingest", "split", "train", "label", "union"])
def test_a_stages_new_version_reruns_it_and_what_follows(stage, monkeypatch):
    before = plan()
    monkeypatch.setitem(STAGES, stage, replace(STAGES[stage], version=99))
    after = plan()
    assert stages(after, before)[stage] == stages(after)[stage]
    assert SECOND in titles(after, "train", before)


def fachd(**settings):
    return plan(detector="faster_rcnn", steps="2+2", methods=[{"name": "fachd", **settings}])


def test_an_intermediate_model_waits_for_no_other_model_unless_it_starts_from_one():
    for start, expected in [("imagenet", {"split", "fetch-weights"}), ("previous", {"split", "train"})]:
        (second,) = (
            job for job in fachd(distillation={"intermediate": start}).values() if "intermediate" in job.stage
        )
        assert {need.stage for need in second.needs} == expected


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"replay": {"lr": 1}}, {"replay"}),
        ({"replay": {"compensate": False}}, {"replay"}),
        ({"replay": {"sigma": 9}}, {"drift", "replay"}),
        ({"distillation": {"alpha": 9}}, {"train", "prototypes", "drift", "replay"}),
    ],
)
def test_a_setting_of_fachd_reruns_only_its_own_stage_and_what_follows(change, expected):
    scoring = ["predict", "gather", "evaluate", "interference"]
    assert stages(fachd(**change), fachd()) == dict.fromkeys([*expected, *scoring], 1)


def test_only_split_stands_between_the_annotations_and_a_model():
    def reads_ingested_data(job):
        return any(need.stage == "ingest" for need in job.needs)

    readers = {job.stage for job in (plan() | fachd()).values() if reads_ingested_data(job)}
    assert readers == {"split", "predict", "evaluate", "interference"}


def test_scored_labels_yield_to_the_validation_images_own_boxes():
    unions = [
        job for job in plan(methods="best", steps="2+2", score_labels=True).values() if job.stage == "union"
    ]
    assert [job.needs[0].title for job in unions] == ["step 1", "step 1, val"]


def test_an_intermediate_model_starts_from_the_previous_where_imagenet_wouldnt_fit():
    jobs = plan(detector="faster_rcnn", methods="fachd", steps="2+2", train={"pixels": {"bgr": True}})
    (second,) = (job for job in jobs.values() if job.stage == "train-intermediate")
    assert "previous" in second.args


def test_generated_images_of_one_seed_are_known_to_be_the_same():
    data = {"train": {"scenes": 40, "seed": 1}, "val": {"scenes": 10}}
    (notice,) = Project(CONFIG | {"data": data}, Path("my.yaml")).notices
    assert notice.startswith("10 image(s)")
