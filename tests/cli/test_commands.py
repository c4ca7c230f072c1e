import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from iodpipe.plan.job import VERSIONS
from tests.programs import iodpipe
from tests.samples import make_scenes


def test_every_stage_has_help():
    for stage in VERSIONS:
        assert "--out" in iodpipe(stage, "--help").stdout


def test_table_stages_import_no_model_library():
    modules = "cli.app plan.workflow data.split labels.temporal labels.thresholds labels.union report.summary"
    code = (
        "".join(f"import iodpipe.{module};" for module in modules.split()) + "import sys; print(*sys.modules)"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"torch", "mmdet", "mmengine"} & set(loaded)


def test_check(here):
    source = make_scenes(here / "scenes", 5)
    report = json.loads(iodpipe("check", source, "--json").stdout)
    assert report["images"] == 5
    assert (
        report["boxes"]
        == sum(report["classes"].values())
        == len(json.loads(source.read_text())["annotations"])
    )


def test_fit_thresholds_on_a_users_table(here):
    pd.DataFrame({"class_name": "cat", "score": [0.1, 0.2, 0.8, 0.9]}).to_parquet("mine.parquet")
    iodpipe("fit-thresholds", "mine.parquet", "--out", "new/thresholds.parquet")
    assert pd.read_parquet("new/thresholds.parquet").threshold.tolist() == pytest.approx([0.8])
    assert (
        "would replace the input"
        in iodpipe("fit-thresholds", "mine.parquet", "--out", "mine.parquet", fails=True).stderr
    )


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("check nowhere.json", "nowhere.json doesn't exist"),
        ("fit-thresholds nowhere.parquet --out out", "nowhere.parquet does not exist"),
        ("fit-thresholds a --out out --fixed 3", "fixed: Input should be less than or equal to 1"),
        ("train a --out out --set {epoch:1}", "Did you mean 'epochs'"),
        ("predict model . --out out", "holds no image"),
        ("label model a.jpg --out out --shard 2 2", "--shard 2 2"),
        ("show nowhere", "settings.yaml: No such file"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(here, command, message):
    error = iodpipe(*command.split(), fails=True).stderr
    assert message in error
    assert (len(error.splitlines()), list(here.iterdir())) == (1, [])


def test_of_two_runs_that_want_one_artifact_only_one_makes_it(here):
    with ThreadPoolExecutor() as pool:
        runs = list(
            pool.map(lambda _: iodpipe("--once", "scenes", "--count=600", "--out=store/scenes"), range(2))
        )
    assert sorted("already complete" in run.stderr for run in runs) == [False, True]
    assert len(list((here / "store/scenes").glob("*.jpg"))) == 600


def test_ingest_refuses_data_that_changed_after_planning(here):
    source = make_scenes(here / "scenes", 2)
    assert "has changed" in iodpipe("ingest", source, "--fingerprint=0", "--out=data", fails=True).stderr
    assert not (here / "data").exists()


def test_a_missing_libgl_gets_its_remedy(here):
    (here / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    assert "opencv-python-headless" in iodpipe("predict", "model", "a.jpg", "--out=out", fails=True).stderr
