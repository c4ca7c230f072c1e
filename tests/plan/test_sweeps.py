import os
import re
import sys
from pathlib import Path

import polars as pl
import pytest
import yaml

from iodpipe.config.yaml_files import read_config
from iodpipe.messages.errors import UserError
from iodpipe.plan.project import Project
from tests.programs import ROOT, iodpipe, run
from tests.samples import TINIES, TINY, make_scenes
from tests.stages import call, run_plan

SCENES = {"train": {"scenes": 10, "size": 96}, "val": {"scenes": 4, "size": 96}}


def plan(**config):
    return Project({"data": SCENES, "steps": "2+2"} | config, Path("my.yaml"))


def experiment(name):
    return Project(read_config(file := ROOT / f"experiments/{name}.yaml"), file)


def test_table_2_trains_each_detectors_base_model_once_and_shares_it_with_table_1(here):
    first, second = (
        {
            job.digest: job.title
            for job in experiment(name).jobs.values()
            if job.stage == "train" and "previous" not in job.args
        }
        for name in ("psedet-table-1", "psedet-table-2")
    )
    assert sorted(second.values()) == [
        f"{detector} 40+20x2 {model}"
        for detector in ("deformable_detr", "gfl")
        for model in ("base seed 0 step 0", "joint seed 0")
    ]
    assert second.keys() < first.keys()


def test_psedets_class_order_starts_as_its_authors(here):
    assert experiment("psedet-table-3").manifest.variants[0].groups[0][:5] == [
        "sports ball",
        "refrigerator",
        "zebra",
        "motorcycle",
        "bird",
    ]  # Ids 37, 82, 24, 4, 16.


def test_a_method_sweeps_its_settings(here):
    sweep = {"calibration.alpha": [5, 10], "views.scales": [[1], [0.5, 1]]}
    project = plan(methods=[{"preset": "psedet", "calibration": {"delta": 0.4}, "sweep": sweep}])
    assert [
        (one.name, one.calibration.alpha, one.calibration.delta, one.views.scales)
        for one in project.config.methods
    ] == [
        ("psedet-alpha-5-scales-1", 5, 0.4, (1,)),
        ("psedet-alpha-5-scales-0.5+1", 5, 0.4, (0.5, 1)),
        ("psedet-alpha-10-scales-1", 10, 0.4, (1,)),
        ("psedet-alpha-10-scales-0.5+1", 10, 0.4, (0.5, 1)),
    ]
    assert [job.stage for job in project.jobs.values()].count("label") == 2


def test_only_what_has_alternatives_gets_a_folder_level(here):
    def folders(**config):
        return [variant.folder for variant in plan(**config).manifest.variants]

    assert folders(detector=["gfl"], steps=["2+2"]) == folders(steps=[["arch"], ["ball"]]) == [""]
    assert folders(steps={"short": "1+1", "named": [["arch"], ["ball"]]}) == ["short", "named"]
    assert folders(detector=["gfl", {"name": "long", "detector": "gfl", "train": {"epochs": 50}}]) == [
        "gfl",
        "long",
    ]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"detector": ["gfl", "gfl"]}, "'gfl' is there twice"),
        ({"detector": []}, "`detector` is empty"),
        ({"detector": [{"detector": "gfl", "epochs": 3}]}, "unknown key 'epochs'"),
        ({"steps": ["2+2", "cat"]}, "'cat' must be like 10+10"),
        ({"steps": {"../a": "1+1", "b": "2+2"}}, "names a folder"),
        ({"detector": ["gfl", "faster_rcnn"], "methods": "fachd"}, "needs a two-stage detector"),
    ],
)
def test_faults_are_named(here, config, message):
    with pytest.raises(UserError, match=re.escape(message)):
        plan(**config)


@pytest.mark.slow
def test_a_sweep_runs_and_its_metrics_tell_the_runs_apart(here, capsys):
    detectors = [{"detector": name, "train": TINIES[name]} for name in ("gfl", "deformable_detr")]
    config = {
        "data": SCENES,
        "detector": detectors,
        "steps": ["2+2", "2+1x2"],
        "score_labels": True,
        "shard_size": 3,
    }
    ran = run_plan(config)
    assert sum(job.record.trains for job in ran) == 2 * (1 + 1 + 2)
    metrics = pl.read_parquet("results/my/metrics.parquet")
    assert not metrics.drop("value").is_duplicated().any()
    last = metrics.group_by("detector", "scenario").agg(pl.col("step").max()).sort("detector", "scenario")
    assert last.rows() == [
        (name, *run) for name in ("deformable_detr", "gfl") for run in (("2+1x2", 2), ("2+2", 1))
    ]
    assert {"Candidates_AP", "Labels_AP"} <= set(metrics.filter(scope="old")["metric"])
    assert Path("results/my/gfl/2+1x2/best/seed0/step2/model/model.json").exists()
    call("report", "results/my")
    assert Path("results/my/report.html").read_text().count("after selection") == 2 * (1 + 2)

    assert run_plan(config | {"steps": "2+2", "detector": detectors[0]}) == []
    assert [path.name for path in Path("results/my").glob("[!.]*") if path.is_dir()] == ["best"]


def test_shards_hold_every_image_once(here):
    config = {
        "data": SCENES,
        "steps": "3+3",
        "images": "all",
        "detector": "faster_rcnn",
        "methods": "fachd",
        "shard_size": 3,
    }
    ran = run_plan(config | {"train": TINIES["faster_rcnn"]})
    for stage, shards, images in [("label", 4, 10), ("teacher-targets", 4, 10), ("predict", 2, 4)]:
        outs = [job.out for job in ran if job.stage == stage][:shards]
        tables = (pl.read_parquet(out / "images.parquet" if out.is_dir() else out) for out in outs)
        seen = [image for table in tables for image in table["image"].unique()]
        assert len(seen) == len(set(seen)) == images
    assert pl.read_parquet("results/my/fachd/seed0/step1/detections.parquet")["image"].n_unique() == 4


def test_plan_prints_steps_and_jobs_and_runs_nothing(here):
    make_scenes(here / "train", 20)
    (here / "my.yaml").write_text("data: {train: train/annotations.json}\nsteps: 2+1\nimages: disjoint\n")
    output = iodpipe("plan", "my.yaml").stdout
    assert re.search(
        r"0 +about 11 +2 +arch, ball\s+1 +about 6 +1 +cross", output
    )  # Less 3 that are held out.
    assert re.search(r"train-branch +1 +0 +1", output)
    assert [path.name for path in Path("results").glob("*/*")] == ["sources"]

    call(*Project(read_config(here / "my.yaml"), here / "my.yaml").pending()[0].command)
    assert re.search(r"ingest +train data +cached", iodpipe("plan", "my.yaml", "--jobs").stdout)


@pytest.mark.slow
def test_the_accuracy_benchmark_runs_an_experiment_to_its_table_without_snakemake(here):
    config = {"data": {"train": {"scenes": 8, "size": 96}}, "steps": "2", "methods": "joint", "train": TINY}
    Path("my.yaml").write_text(yaml.safe_dump(config))
    command = [sys.executable, "-m", "benchmarks.accuracy", "my.yaml", "--jobs=1"]
    assert "my: AP on val" in run(command, env=os.environ | {"PYTHONPATH": str(ROOT)}).stdout
    assert set(pl.read_parquet("results/my/metrics.parquet")["method"]) == {"joint"}
