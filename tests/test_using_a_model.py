"""What follows a training: the verdict, thresholds, Python, video, edited classes and comparisons."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest
from PIL import Image

import iodpipe
from iodpipe.data import images, video
from iodpipe.data.scenes import CLASSES
from iodpipe.detectors import thresholds
from iodpipe.detectors.card import Card
from iodpipe.exchange import from_mmdet
from tests.samples import LEARNING, TINY, make_batch
from tests.stages import call, run_plan

OLD = {"train": "old/annotations.json", "val": "val/annotations.json"}
CONFIG = {
    "steps": [OLD, {"train": "new/annotations.json"}],
    "train": TINY | LEARNING | {"epochs": 10, "precision": "fp32"},
    "methods": ["finetune", "best"],
    "complete_val": True,
    "hold_out": 0.3,
}
STEP = Path("results/my/best/seed0/step1")
MODEL, PHOTOS = STEP / "model", ["val/000000.jpg", "val/000001.jpg", "new/000002.jpg"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("using"))
        for seed, (name, classes) in enumerate(
            {"old": CLASSES[:2], "val": CLASSES[:2], "new": CLASSES[2:4]}.items()
        ):
            make_batch(folder / name, classes, seed, 24 if name == "val" else 48)
        for file in Path("new").glob("*.jpg"):  # Another scene.
            Image.open(file).point(lambda value: 255 - value // 2).save(file)
        run_plan(CONFIG)
    return folder


@pytest.fixture(autouse=True)
def project(finished, here):
    shutil.copytree(finished, here, dirs_exist_ok=True)


def test_the_verdicts_on_another_scene(capsys):
    call("show", "results/my")
    shown = capsys.readouterr().out
    assert "Verdict: don't ship results/my/finetune" in shown and f"Verdict: ship {MODEL}" in shown


def test_python_gives_the_commands_boxes_for_paths_arrays_and_pil_images():
    call("predict", MODEL, *PHOTOS, "--min-score=tuned", "--out=found.parquet")
    model, expected = iodpipe.load(MODEL), pd.read_parquet("found.parquet")
    assert list(model.thresholds) and set(model.thresholds) == set(model.classes) == set(CLASSES[:4])
    assert len(expected) and (expected["score"] >= expected["class_name"].map(model.thresholds)).all()
    assert model.predict(PHOTOS, "tuned").equals(expected)
    mixed = model.predict([Path(PHOTOS[0]), images.decode(PHOTOS[1]), Image.open(PHOTOS[2])], "tuned")
    assert mixed.drop(columns="image").equals(expected.drop(columns="image"))
    assert set(mixed["image"]) <= {PHOTOS[0], "1", "2"}
    assert len(model.predict(PHOTOS)) > len(expected) > len(model.predict(PHOTOS, 0.99))
    assert list(model.predict([]).columns) == list(expected.columns)


@pytest.mark.parametrize(
    ("given", "min_score", "message"),
    [
        (np.zeros((9, 9, 3)), 0.3, "float64 array"),
        ("nowhere.jpg", 0.3, "nowhere"),
        (PHOTOS, 30, "or a number from"),
    ],
)
def test_python_names_bad_input(given, min_score, message):
    with pytest.raises(iodpipe.UserError, match=message):
        iodpipe.load(MODEL).predict(given, min_score)


def test_a_videos_rows_are_those_of_its_frames(monkeypatch):
    monkeypatch.setattr("iodpipe.inspection.prediction._FRAMES_PER_PART", 7)
    with video.writer(Path("clip.avi"), 10) as add:
        for index in range(20):
            add(np.asarray(Image.open(f"val/{index:06}.jpg").resize((96, 96))))
    call("predict", MODEL, "clip.avi", PHOTOS[0], "--min-score=0.2", "--out=found.parquet", "--draw=drawn")
    found = pd.read_parquet("found.parquet")
    assert found["frame"].isna().equals(found["image"] == PHOTOS[0])
    expected = iodpipe.load(MODEL).predict(list(video.Video("clip.avi")), 0.2)
    assert found["frame"].dropna().tolist() == expected["image"].astype(int).tolist()
    assert found.dropna()["score"].tolist() == pytest.approx(expected["score"].tolist(), abs=1e-4)
    assert len(list(video.Video("drawn/clip.avi.mp4"))) == 20

    os.truncate("clip.avi", os.path.getsize("clip.avi") * 2 // 3)
    Path("empty.mp4").touch()
    with pytest.raises(
        iodpipe.UserError, match=r"(?s)clip.avi: only \d+ of its 20.*empty.mp4: the video is damaged"
    ):
        call("predict", MODEL, "clip.avi", "empty.mp4", "--out=found.parquet")
    assert 3 < pl.read_parquet("found.parquet")["frame"].max() < 19


EDITS = ["--rename=arch=thing", "--rename=kite=thing", "--drop=ball"]


def test_edited_classes_keep_the_other_boxes_and_go_through_the_exports():
    call("edit-classes", MODEL, *EDITS, "--out=edited")
    call("edit-classes", "edited", "--rename=cross=a=b", "--out=twice")
    before, after = iodpipe.load(MODEL), iodpipe.load("twice")
    assert after.classes == ["thing", "a=b"]
    assert after.thresholds["thing"] == min(before.thresholds[name] for name in ("arch", "kite"))
    old, new = (model.predict(["val", "new"]) for model in (before, after))
    assert (
        new[new["class_name"] == "a=b"]["score"].tolist()
        == old[old["class_name"] == "cross"]["score"].tolist()
    )
    merged, parts = (
        set(new[new["class_name"] == "thing"]["score"]),
        old[old["class_name"].isin(["arch", "kite"])],
    )
    assert merged <= set(parts["score"]) and merged >= set(parts.groupby("image")["score"].max())

    call("export", "twice", "--out=exported")
    read_back = from_mmdet.read(Path("exported/config.py"), Path("exported/checkpoint.pth"), None)
    assert read_back.thresholds == after.thresholds
    call("adopt", "exported/checkpoint.pth", "--config=exported/config.py", "--out=back")
    assert iodpipe.load("back").predict(PHOTOS).equals(after.predict(PHOTOS))


@pytest.mark.slow
def test_an_edited_models_onnx_has_its_boxes_and_thresholds():
    call("edit-classes", MODEL, *EDITS, "--out=edited")
    call("export", "edited", "--out=model.onnx")
    session, model = onnxruntime.InferenceSession("model.onnx"), iodpipe.load("edited")
    stored = json.loads(session.get_modelmeta().custom_metadata_map["thresholds"])
    assert stored == [model.thresholds[name] for name in model.classes]
    _, scores, _ = session.run(None, {"image": images.decode(PHOTOS[0])})
    assert scores.tolist() == pytest.approx(model.predict(PHOTOS[0])["score"].tolist(), abs=1e-3)


def test_an_edited_model_takes_a_further_step_and_keeps_its_thresholds():
    call("edit-classes", MODEL, *EDITS, "--out=edited")
    make_batch(Path("more"), ["star"], 4, 12)
    steps = [{"train": "more/annotations.json"}]
    run_plan(
        {
            "name": "next",
            "start": "edited",
            "steps": steps,
            "methods": ["best", "finetune"],
            "train": {"epochs": 1},
        }
    )
    for method in ("finetune", "best"):
        model = Path(f"results/next/{method}/seed0/step1/model")
        assert Card.read(model).classes == [
            "thing",
            "cross",
            "star",
        ]
        assert thresholds.read(model).items() >= thresholds.read(Path("edited")).items()
    old, new = (
        iodpipe.load(at).predict(PHOTOS, 0.4).query("class_name != 'star'") for at in ("edited", model)
    )
    assert len(old) and new["x1"].tolist() == old["x1"].tolist()


def test_a_start_that_drops_a_class_is_the_edited_model():
    call("edit-classes", MODEL, "--drop=ball", "--out=edited")
    start = {"model": str(MODEL), "drop": ["ball"]}
    run_plan({"name": "next", "start": start, "steps": [OLD], "train": {"epochs": 1}})
    edited, started = iodpipe.load("edited"), iodpipe.load("results/next/best/seed0/step0/model")
    assert started.predict(PHOTOS, "tuned").equals(edited.predict(PHOTOS, "tuned"))
    assert Card.read(Path("results/next/best/seed0/step1/model")).groups == [edited.classes, ["ball"]]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["edit-classes", "--drop=arc"], "Did you mean 'arch'"),
        (["edit-classes", "--rename=arch"], "OLD=NEW"),
        (["edit-classes", "--rename=arch=a", "--drop=arch"], "changed twice"),
        (["edit-classes", *(f"--drop={name}" for name in CLASSES[:4])], "every class"),
        (["adopt", "--class=a"], "edit-classes"),
    ],
)
def test_an_edit_that_cant_be_made_is_named(words, message):
    with pytest.raises(iodpipe.UserError, match=message):
        call(*words, MODEL, "--out=edited")
    assert not Path("edited").exists()


def test_compare_gives_settings_changes_and_images(capsys):
    call("compare", STEP, "results/my/finetune", "--draw=pairs")
    rows = {line.split()[0]: line.split() for line in capsys.readouterr().out.splitlines() if line.strip()}
    assert rows["method.name"][1:] == ["best", "finetune"] and "train.epochs" not in rows
    stored = pl.read_parquet("results/my/metrics.parquet").filter(step=1, scope="arch", metric="AP")
    assert rows["arch"][1:3] == [
        f"{stored.filter(method=name)['value'].item():.1f}" for name in ("best", "finetune")
    ]
    assert rows["arch"][-1].startswith("val/") and list(Path("pairs").rglob("*.jpg"))
    call("compare", STEP.with_name("step0"), STEP)
    assert "cross" in capsys.readouterr().out
    with pytest.raises(iodpipe.UserError, match="one method and seed"):
        call("compare", "results/my", STEP)


def test_inspect_takes_one_of_several_truths_and_lists_a_class_with_no_recall(capsys):
    call("predict", MODEL, "val", "new", "--out=all.parquet")
    metadata = pl.read_parquet_metadata("all.parquet")
    pl.read_parquet("all.parquet").filter(pl.col("class_name") != "ball").write_parquet(
        "few.parquet", metadata={"iodpipe": metadata["iodpipe"]}
    )
    call("ingest", OLD["val"], "--out=truth")
    call("inspect", "few.parquet", "--truth=truth/boxes.parquet", "--json")
    recalls = {row["class_name"]: row["recall_after"] for row in json.loads(capsys.readouterr().out)}
    assert recalls["ball"] == 0 and recalls["arch"] > 50 and recalls["cross"] is None
    call("inspect", "few.parquet", "--truth=truth", "--truth=new/annotations.json", "--json")
    assert json.loads(capsys.readouterr().out)[2]["recall_after"] > 50
