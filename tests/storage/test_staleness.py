"""A stored result is used only for the inputs that it was made from, and only while it is whole."""

import os
import shutil
import tarfile
from pathlib import Path

import polars as pl
import pytest

from iodpipe.detectors.card import WEIGHTS
from iodpipe.messages.errors import UserError
from iodpipe.storage import snapshots
from iodpipe.storage.manifest import STORE
from tests import stubs
from tests.samples import make_batch
from tests.stages import call, stored
from tests.stubs import plan, run

STEPS = [{"train": f"{month}/annotations.json"} for month in ("january", "march")]
CONFIG = {"steps": STEPS}
MODEL = Path("results/my/finetune/seed0/step1/model")


@pytest.fixture(autouse=True)
def work(here, monkeypatch):
    stubs.use_stubs(monkeypatch)
    monkeypatch.setattr(snapshots, "_CLOCK_TICK", 0)  # As if all files were old.
    make_batch(here / "one/january", ["arch", "ball"], 0, 14)
    make_batch(here / "one/march", ["cross"], 1, 14)
    monkeypatch.chdir(here / "one")
    run(CONFIG)


def trainings(config=CONFIG):
    return [job.title for job in plan(config).pending() if job.stage == "train"]


def rewrite_unseen(file, old, new):
    before = file.stat()
    file.write_text(file.read_text().replace(old, new, 1))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def second_folder(here):
    (here / "two").mkdir()
    (here / "two/results").symlink_to(here / "one/results")
    os.chdir(here / "two")


def test_another_working_folder_gets_neither_the_models_nor_the_name(here):
    weights = (MODEL / WEIGHTS).read_text()
    second_folder(here)
    assert "doesn't exist" in " ".join(plan(CONFIG | {"name": "other"}).errors)
    make_batch(Path("january"), ["arch", "ball"], 5, 14)
    make_batch(Path("march"), ["cross"], 6, 14)
    assert "Choose another `name`" in " ".join(plan(CONFIG).errors)
    run(CONFIG | {"name": "other"})
    call("clean", "--remove")

    os.chdir(here / "one")
    shutil.rmtree("january")
    assert trainings() == [] and not run(CONFIG).errors
    assert (stored(MODEL) / WEIGHTS).read_text() == (MODEL / WEIGHTS).read_text() == weights


def test_a_renamed_working_folder_keeps_its_steps_without_their_data(here):
    Path("results").rename(here / "scratch")
    Path("results").symlink_to(here / "scratch")
    run(CONFIG)
    shutil.rmtree("january")
    os.chdir((here / "one").rename(here / "renamed"))
    assert (trainings(), plan(CONFIG).errors) == ([], {})


def test_results_that_move_to_another_disk_stay_this_folders(here):
    shutil.rmtree("january")
    (here / "disk").mkdir()
    Path("results").symlink_to(Path("results").rename(here / "disk/results"))
    assert (trainings(), plan(CONFIG).errors) == ([], {})
    assert not plan({"steps": STEPS[:1]}).errors


def test_a_copy_of_labels_whose_images_are_gone_counts_as_gone():
    for image in Path("january").glob("*.jpg"):
        image.unlink()
    Path(STEPS[0]["train"]).touch()
    assert (trainings(), plan(CONFIG).errors) == ([], {})


def test_moved_data_trains_nothing_and_the_tables_follow():
    before = {file: file.stat().st_mtime_ns for at in (MODEL, stored(MODEL)) for file in at.iterdir()}
    Path("archive").mkdir()
    Path("march").rename("archive/2026-03")
    shutil.rmtree("january")
    moved = {"steps": [STEPS[0], {"train": "archive/2026-03/annotations.json"}]}
    assert trainings(moved) == []
    assert not run(moved).errors
    assert {file: file.stat().st_mtime_ns for file in before} == before
    assert all(map(os.path.exists, pl.read_parquet(MODEL.with_name("labels.parquet"))["image"]))


def test_an_edit_that_keeps_size_and_mtime_is_seen():
    rewrite_unseen(Path(STEPS[1]["train"]), '"cross"', '"cruss"')
    assert trainings() == ["finetune seed 0 step 1"]


@pytest.mark.parametrize("name", ["classes.txt", "mine.yaml"])
def test_a_new_names_file_nearer_to_the_labels_is_seen(name):
    shutil.copytree("march", "yolo/train/images", ignore=shutil.ignore_patterns("*.json"))
    for image in Path("yolo/train/images").iterdir():
        image.with_suffix(".txt").write_text("0 0.5 0.5 0.3 0.3\n")
    Path("yolo/data.yaml").write_text("names: [far]")
    config = {"steps": [{"train": "yolo/train/images"}]}
    assert plan(config).manifest.variants[0].groups == [["far"]]
    Path("yolo/train", name).write_text("near" if name.endswith("txt") else "names: [near]")
    assert plan(config).manifest.variants[0].groups == [["near"]]


def test_a_start_models_sibling_teacher_counts_until_it_is_deleted():
    def teachers():
        config = {"name": "next", "start": str(MODEL), "steps": [{"train": "may/annotations.json"}]}
        return [key for key, job in plan(config | {"methods": "psedet"}).jobs.items() if job.stage == "adopt"]

    make_batch(Path("may"), ["kite"], 2, 14)
    first, sibling = teachers(), MODEL.parents[1] / "step0/model"
    (sibling / WEIGHTS).write_text("retrained")
    second = teachers()
    assert (len(first), first[1]) == (2, second[1]) and first[0] != second[0]
    shutil.rmtree(sibling)
    assert teachers() == second


@pytest.mark.parametrize("file", ["weights.safetensors", "selector.py", "january/000003.jpg"])
def test_a_file_that_changes_after_planning_fails_its_job(file):
    for name in ("weights.safetensors", "selector.py"):
        Path(name).write_text("def threshold(scores): return 0.5")
    method = {"name": "psedet", "selector": {"file": "selector.py"}}
    project = plan(CONFIG | {"train": {"weights": "weights.safetensors"}, "methods": [method]})
    job = next(
        job for job in project.pending() if job.stage == ("fit-thresholds" if "sel" in file else "train")
    )
    Path(file).write_text("def threshold(scores): return 0.9")
    with pytest.raises(UserError, match=f"{file} changed after this run was planned"):
        call(*project.command(job))
    assert not job.out.exists()


@pytest.mark.parametrize("recorded", [True, False])
def test_a_truncated_output_is_named_and_made_again(recorded):
    labels = stored(MODEL.with_name("labels.parquet"))
    whole = pl.read_parquet(labels)
    os.truncate(labels, 100)
    if not recorded:  # As in format 1.
        for record in labels.parents[1].glob(".*.json"):
            record.unlink()
    assert f"{labels} of split (step 1) is damaged" in " ".join(run(CONFIG).notices)
    assert pl.read_parquet(labels).equals(whole)
    assert plan(CONFIG).pending() == []


def test_a_damaged_model_is_trained_and_scored_again_or_is_said_to_be_lost():
    os.truncate(stored(MODEL) / WEIGHTS, 3)
    assert {"train", "predict", "evaluate"} <= {job.stage for job in run(CONFIG).pending()}
    assert plan(CONFIG).pending() == []
    os.truncate(stored(MODEL) / WEIGHTS, 3)
    shutil.rmtree("march")
    assert "can't be made again: its data is gone" in " ".join(plan(CONFIG).errors)


def test_a_truncated_copy_is_restored_and_an_edited_one_is_kept():
    whole = (MODEL / WEIGHTS).read_text()
    os.truncate(MODEL / WEIGHTS, 3)
    (MODEL / "model.onnx").write_text("mine")
    run(CONFIG)
    assert ((MODEL / WEIGHTS).read_text(), (MODEL / "model.onnx").read_text()) == (whole, "mine")
    (MODEL / WEIGHTS).write_text("edited")
    assert f"{MODEL / WEIGHTS} is in the way" in " ".join(run(CONFIG).errors)
    assert (stored(MODEL) / WEIGHTS).read_text() == whole


def test_truncated_records_are_made_again_or_named():
    def truncate():
        for file in (STORE / "sources").rglob("*.json"):
            os.truncate(file, 20)

    truncate()
    assert plan(CONFIG).pending() == []
    truncate()
    shutil.rmtree("march")
    with pytest.raises(UserError, match=r"is gone, and its record .* is damaged"):
        plan(CONFIG)


def test_a_packed_step_holds_its_files():
    with tarfile.open("step.tar", "w") as archive:
        archive.add(MODEL.parent, "step")
        assert archive.getmember(f"step/model/{WEIGHTS}").size
        assert not any(member.issym() for member in archive.getmembers())


def test_gone_data_is_named_and_a_mean_says_what_it_covers(capsys):
    make_batch(Path("may"), ["kite"], 2, 14)
    shutil.rmtree("january")
    longer = {"steps": [*STEPS, {"train": "may/annotations.json"}]}
    assert "january/annotations.json is gone or not mounted" in " ".join(run(longer).notices)
    means = pl.read_parquet("results/my/metrics.parquet").filter(scope="all", metric="AP")
    assert means["classes"].to_list() == [["arch", "ball"], ["arch", "ball", "cross"], ["cross", "kite"]]
    call("show", "results/my")
    shown = capsys.readouterr().out
    assert shown.count("(2 of 4)") == 1 and "Not scored, for want of validation boxes: arch, ball." in shown


def test_no_model_is_trained_that_its_own_validation_set_couldnt_score():
    config = {"data": {"train": STEPS[0]["train"], "val": "val/annotations.json"}, "steps": "1+1"}
    make_batch(Path("val"), ["arch", "ball"], 3, 8)
    run(config)
    shutil.rmtree("val")
    assert not plan(config).errors
    assert "couldn't be scored" in " ".join(plan(config | {"seeds": [1]}).errors)
