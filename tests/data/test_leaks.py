"""No picture is both trained on and scored."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from iodpipe.data import duplicates, tables
from iodpipe.data.dataset import Dataset
from iodpipe.data.hold_out import hold_out
from iodpipe.messages.errors import UserError
from iodpipe.storage.manifest import STORE
from tests import stubs
from tests.samples import make_batch
from tests.stages import call
from tests.stubs import plan, run


def picture(number):
    cells = np.random.default_rng(number).integers(0, 255, (6, 8, 3), np.uint8)
    return Image.fromarray(cells).resize((320, 240), Image.Resampling.BICUBIC)


def variant(kind, number, turn):
    """Its name, and its pixels."""
    if kind == "roboflow":
        return f"{number}_jpg.rf.{turn:032x}.jpg", picture(number).rotate(40 * turn)
    shift = 2 * turn * (kind == "frames")
    return f"{number}_{turn}.jpg", picture(number).crop((shift, 0, 300 + shift, 240))


def write_batch(folder, kind, numbers, turns=range(3), classes=("cat",)):
    Path(folder).mkdir()
    Path(folder, "classes.txt").write_text("\n".join(classes))
    for number in numbers:
        for turn in turns:
            name, pixels = variant(kind, number, turn)
            pixels.save(Path(folder, name))
            rows = (f"{index} 0.5 0.5 0.4 0.4\n" for index in range(len(classes)))
            Path(folder, name).with_suffix(".txt").write_text("".join(rows))
    return {"train": folder}


def pictures(project, step, split, class_name=None):
    boxes = Dataset.load(Path(project.manifest.variants[0].data[step][split])).boxes
    boxes = boxes.filter(class_name=class_name) if class_name else boxes
    return {int(Path(image).name.split("_")[0]) for image in boxes["image"]}


@pytest.fixture(autouse=True)
def stubbed(here, monkeypatch):
    stubs.use_stubs(monkeypatch)


KINDS = pytest.mark.parametrize("kind", ["copies", "roboflow", "frames"])


@KINDS
def test_a_pictures_variants_stay_on_one_side(kind):
    project = run({"steps": [write_batch("a", kind, range(20))]})
    train, val = (pictures(project, 0, split) for split in ("train", "val"))
    assert (len(train), len(val), train & val) == (17, 3, set())


@KINDS
@pytest.mark.parametrize("own_val", [False, True])
def test_an_unmounted_batchs_hold_out_is_not_trained_on(kind, own_val):
    first = write_batch("a", kind, range(20), [0])
    held = pictures(run({"steps": [first]}), 0, "val")
    shutil.move("a", "unmounted")
    second = write_batch("b", kind, range(30), [1], ["dog"])
    if own_val:
        second["val"] = write_batch("c", kind, [99], [0], ["dog"])["train"]
    trained = pictures(run({"steps": [first, second]}), 1, "train")
    assert len(trained) > 20 and trained.isdisjoint(held)


def test_a_step_of_format_1_keeps_its_model_and_is_scored_without_the_leaked_images(monkeypatch):
    config = {"steps": [write_batch("a", "roboflow", range(20), range(2))]}
    for number in range(20, 40):
        name, pixels = variant("roboflow", number, 0)
        pixels.save(f"a/{name}")
        Path("a", name).with_suffix(".txt").write_text("0 0.5 0.5 0.4 0.4")
    manifest = (project := plan(config)).manifest
    manifest.ungrouped = [job.key for job in project.jobs.values() if job.stage == "ingest"]
    manifest.write(Path("results/my/.planned.json"))
    project = run(config)
    (parts,) = STORE.glob("hold-out/*/parts")
    held = {int(Path(image).name.split("_")[0]) for image in Dataset.load(parts / "val").images["image"]}
    trained = pictures(project, 0, "train")
    assert held & trained and pictures(project, 0, "val") == held - trained != set()
    assert plan(config).pending() == []


@KINDS
def test_a_start_model_is_not_scored_on_what_it_has_or_may_have_seen(kind):
    seen = write_batch("a", kind, range(20), [0])
    run({"name": "first", "steps": [seen]})
    start = {"model": "results/first/finetune/seed0/step0/model"}
    steps = [write_batch("b", kind, range(40), [1], ["cat", "dog"])]
    project = run({"start": start | seen, "steps": steps})
    assert pictures(project, 1, "val", "dog") & set(range(20))
    assert pictures(project, 1, "val", "cat").isdisjoint(range(20))

    project = run({"start": start, "steps": steps})
    assert "Give its training data as `start.train`" in " ".join(project.notices)
    assert set(pl.read_parquet("results/my/metrics.parquet").filter(level="class", metric="AP")["scope"]) == {
        "dog"
    }


def test_no_later_need_or_unlabelled_folder_gets_a_held_out_picture():
    first = write_batch("a", "copies", range(20), [0])
    held = pictures(run({"steps": [first]}), 0, "val")
    second = write_batch("b", "copies", range(30, 40), [0], ["dog"])
    project = plan({"steps": [first, second | {"unlabelled": "a"}], "methods": "psedet"})
    (job,) = (job for job in project.jobs.values() if job.stage == "unlabelled")
    for needed in project.jobs.leading_to([job]).values():
        call(*project.command(needed))
    kept = {
        int(Path(image).name.split("_")[0]) for image in pl.read_parquet(job.out / "images.parquet")["image"]
    }
    assert kept == set(range(20)) - held

    third = write_batch("c", "copies", held, [1], ["bird"]) | {
        "val": write_batch("d", "copies", [99], [0], ["bird"])["train"]
    }
    with pytest.raises(UserError, match="Every picture of bird is also among"):
        run({"steps": [first, third]})


def test_an_explicit_val_with_variants_of_training_images_is_named():
    data = write_batch("a", "roboflow", range(5)) | {
        "val": write_batch("b", "roboflow", [4, 5], [7])["train"]
    }
    assert "1 image(s) of b are in a too" in " ".join(plan({"steps": [data]}).notices)


def test_different_pictures_stay_apart_even_from_a_fixed_camera():
    make_batch(Path("scenes"), ["arch"], 0, 40)
    Path("fixed").mkdir()
    for number in range(40):
        frame = picture(0)
        frame.paste("white", (x := 7 * number, y := 20 + 43 * number % 200, x + 12, y + 12))
        frame.save(f"fixed/{number}.jpg")
    for folder in ("scenes", "fixed"):
        paths = sorted(map(str, Path(folder).glob("*.jpg")))
        assert len(duplicates.groups(duplicates.signatures(paths))) >= 38


def test_one_long_video_is_cut_into_runs_of_frames():
    wide = picture(0).resize((1600, 240))
    for turn in range(200):
        wide.crop((4 * turn, 0, 4 * turn + 320, 240)).save(f"{turn:03}.jpg")
    groups = duplicates.groups(duplicates.signatures([f"{turn:03}.jpg" for turn in range(200)]))
    turns = [sorted(int(name[:3]) for name in group) for group in groups]
    assert 6 < len(turns) < 30 and all(own[-1] - own[0] < len(own) + 5 for own in turns)


@given(st.lists(st.tuples(st.integers(1, 6), st.sampled_from("ab")), min_size=2, max_size=30))
def test_groups_are_never_parted_and_every_class_is_trained(sizes):
    groups = [[f"{at}-{turn}" for turn in range(size)] for at, (size, _) in enumerate(sizes)]
    rows = [
        (image, name, 0, 0, 9, 9, 1, 1, False, False)
        for own, (_, name) in zip(groups, sizes, strict=True)
        for image in own
    ]
    boxes = pl.DataFrame(rows, tables.ANNOTATIONS, orient="row")
    data = Dataset(boxes.select("image", width=9, height=9), boxes, ["a", "b"])
    if len(groups) == boxes["class_name"].n_unique():
        with pytest.raises(UserError, match="none can be held out"):
            hold_out(data, 0.15, ["a", "b"], groups=groups)
        return
    train, val = hold_out(data, 0.15, ["a", "b"], groups=groups)
    held = set(val.images["image"])
    assert held and all(held.issuperset(own) or held.isdisjoint(own) for own in groups)
    assert set(train.boxes["class_name"]) == set(boxes["class_name"])
