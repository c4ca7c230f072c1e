import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from PIL import Image

from iodpipe.stages import STAGES
from tests.programs import blocks, iodpipe
from tests.samples import edit_json, make_scenes
from tests.stages import call


def test_every_stage_has_help(capsys):
    for stage in (name for name, record in STAGES.items() if record.run):
        call(stage, "--help")
        assert "--out" in capsys.readouterr().out


def test_table_stages_import_no_model_library():
    modules = (
        "cli.app plan.workflow data.split methods.pseudo_labels.writing methods.pseudo_labels.thresholds"
        " report.summary report.page inspection.questions plan.preview"
    )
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


def test_check_finds_images_that_are_in_both_splits_under_any_name(here):
    train, val = make_scenes(here / "train", 3), make_scenes(here / "val", 3, seed=1)
    assert json.loads(iodpipe("check", train, "--val", val, "--json").stdout)["in_both"] == []
    shutil.copy(here / "train/000000.jpg", here / "val/copy.jpg")
    Image.open(here / "train/000001.jpg").reduce(2).save(here / "val/half.jpg")
    more = [{"id": 8, "file_name": "copy.jpg"}, {"id": 9, "file_name": "half.jpg"}]
    edit_json(val, lambda content: content["images"].extend(more))
    assert re.search(
        r"1 image.*\n.*000000.jpg = .*copy.jpg\n1 more look alike.*\n.*000001.jpg ~ .*half.jpg\n$",
        iodpipe("check", train, "--val", val).stdout,
    )


def test_a_selector_of_ones_own_as_the_docs_write_it(here):
    (here / "mine.py").write_text(blocks("docs/extending.md", "python")[0])
    pd.DataFrame({"class_name": "cat", "score": [0.1, 0.2, 0.8, 0.9]}).to_parquet("mine.parquet")
    iodpipe("fit-thresholds", "mine.parquet", "--file", "mine.py", "--out", "thresholds.parquet")
    assert pd.read_parquet("thresholds.parquet").threshold.tolist() == pytest.approx([0.45])
    (here / "mine.py").write_text("def threshold(scores): return 7")
    assert (
        "gave 7"
        in iodpipe("fit-thresholds", "mine.parquet", "--file=mine.py", "--out=out", fails=True).stderr
    )


@pytest.mark.slow
def test_doctor_runs_every_detector_and_names_what_is_broken(here):
    assert "deformable_detr, faster_rcnn, gfl ran" in iodpipe("doctor").stdout
    (here / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    assert re.search("FAIL +images +OpenCV needs libGL", iodpipe("doctor", fails=True).stdout)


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
        ("show nowhere", "nowhere has no results yet"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(here, command, message):
    error = iodpipe(*command.split(), fails=True).stderr
    assert message in error
    assert (len(error.splitlines()), list(here.iterdir())) == (1, [])


@pytest.mark.parametrize("out", ["photo.jpg", "found.csv", "link.parquet"])
def test_an_output_replaces_no_file_of_another_kind(here, out):
    (here / "photo.jpg").write_text("mine")
    (here / "link.parquet").symlink_to("photo.jpg")
    assert "--out" in iodpipe("predict", "model", "other.jpg", "--out", out, fails=True).stderr
    assert (here / "link.parquet").read_text() == "mine"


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
    assert "opencv-python-headless" in iodpipe("label", "model", "a.jpg", "--out=out", fails=True).stderr
