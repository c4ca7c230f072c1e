"""`best` and `separate`, through whole plans on generated scenes."""

import shutil
from pathlib import Path

import polars as pl
import pytest
from PIL import Image
from safetensors.numpy import load_file

from iodpipe.config.views import USUAL_OUTPUT
from iodpipe.data.scenes import CLASSES
from iodpipe.data.tables import CORNERS
from iodpipe.detectors.card import WEIGHTS, Card
from iodpipe.inference.detect import detect
from iodpipe.messages.errors import UserError
from iodpipe.methods.parts.branch import Branch
from iodpipe.plan.project import Project
from tests.samples import LEARNING, TINY, edit_json, make_batch
from tests.stages import call, run_plan, run_without_snakemake

OLD = {"train": "old/annotations.json", "val": "val/annotations.json"}
NEW = {"train": "new/annotations.json"}
CONFIG = {"steps": [OLD, NEW], "train": TINY | LEARNING | {"epochs": 10}, "methods": ["separate", "best"]}


def to_another_scene(folder):
    """Pale, where the scenes are vivid shapes on a dark ground."""
    for file in folder.glob("*.jpg"):
        Image.open(file).point(lambda value: 255 - value // 2).save(file)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("branches"))
        make_batch(folder / "old", CLASSES[:2], 0, 40)
        make_batch(folder / "val", CLASSES[:2], 1)
        make_batch(folder / "new", CLASSES[2:4], 2, 40)
        to_another_scene(folder / "new")
        run_plan(CONFIG)
    return folder


@pytest.fixture
def project(finished, here):
    shutil.copytree(finished, here, symlinks=True, dirs_exist_ok=True)


def step(index, method="best"):
    return Path(f"results/my/{method}/seed0/step{index}")


def metric(name, scope, index=1, method="best"):
    rows = pl.read_parquet("results/my/metrics.parquet")
    return rows.filter(method=method, step=index, scope=scope, metric=name)["value"].item()


def test_old_classes_stay_and_only_bests_new_ones_are_quiet_on_old_scenes(project):
    assert metric("AP50", "all", 0) > 30
    for method in ("separate", "best"):
        assert (step(1, method) / "model" / WEIGHTS).read_bytes() == (
            step(0) / "model" / WEIGHTS
        ).read_bytes()
        assert metric("WorstLoss_AP50", "old", method=method) < 0.5
        assert metric("AP50", "new", method=method) > 25
    assert metric("FalseNew", "all") < 0.1 < metric("FalseNew", "all", method="separate")
    cards = [Card.read(step(1, method) / "model") for method in ("separate", "best")]
    assert [card.branches[0].shared_stages for card in cards] == [0, Branch().shared_stages]


@pytest.mark.slow
def test_more_labels_of_a_weak_class_raise_it_and_a_few_change_nothing(project):
    make_batch(Path("many"), CLASSES[:2], 3, 100)
    make_batch(Path("few"), CLASSES[:2], 4, 6)
    for name in ("few", "many"):
        more = {"train": f"{name}/annotations.json", "complete": True}
        run_plan(CONFIG | {"steps": [OLD, more], "methods": "best"})
        gain = metric("AP", "all") - metric("AP", "all", 0)
        assert gain > 3 if name == "many" else gain == 0


def test_a_class_of_one_image_leaves_no_features_and_another_image_size_works(project):
    make_batch(Path("rare"), ["star"], 5, 12)
    edit_json(
        Path("rare/annotations.json"), lambda content: content.update(annotations=content["annotations"][:1])
    )
    rare = {"train": "rare/annotations.json", "val": "rare/annotations.json"}
    run_plan(
        {
            "name": "b",
            "start": str(step(1) / "model"),
            "steps": [rare],
            "train": {"epochs": 1, "image_size": 128},
        }
    )
    model = Path("results/b/best/seed0/step1/model")
    assert Card.read(model).recipe.image_size == 128
    stored, junction = (load_file(model / f"{name}.safetensors") for name in ("class_statistics", "branches"))
    for rows in (stored["centres"], stored["means"], junction["1.junction.weight"]):
        assert rows.any(1).tolist() == [True] * 4 + [False]
    assert not junction["1.junction.centres"].any()


def test_images_with_no_object_are_negatives(project, capsys):
    def add_empty_images(content):
        for index in range(100, 108):
            Image.new("RGB", (96, 96), (index, 0, 0)).save(f"new/{index}.jpg")
            content["images"].append({"id": index, "file_name": f"{index}.jpg"})

    edit_json(Path(NEW["train"]), add_empty_images)
    steps = [OLD, NEW | {"val": NEW["train"]}]
    run_plan(CONFIG | {"steps": steps, "methods": ["finetune", "best"], "increment": {"epochs": 1}})
    assert capsys.readouterr().err.count("classes, 48 images") == 2


@pytest.mark.slow
def test_the_old_models_label_unlabelled_images_which_may_then_go(project):
    shutil.copytree("old", "frames", ignore=shutil.ignore_patterns("*.json"))
    steps = [OLD, NEW | {"unlabelled": "frames"}]
    config = CONFIG | {"steps": steps, "methods": ["psedet", "best"], "increment": {"epochs": 1}}
    run_plan(config)
    for method in config["methods"]:
        rows = pl.read_parquet(step(1, method) / "labels.parquet").filter(
            pl.col("image").str.contains("frames")
        )
        assert set(rows.select("class_name", "source").rows()) == {("arch", "pseudo"), ("ball", "pseudo")}
    Path("frames/000000.jpg").unlink()
    assert "train" in {job.stage for job in Project(config, Path("my.yaml")).pending()}
    shutil.copy("old/000000.jpg", "frames")
    assert run_plan(config) == []
    shutil.rmtree("frames")
    assert run_plan(config) == []


@pytest.mark.slow
def test_old_images_get_no_labels_from_a_model_that_never_saw_their_scene(project):
    run_plan(CONFIG | {"methods": {"name": "psedet", "old_images": "all"}})
    labels = pl.read_parquet(step(1, "psedet") / "labels.parquet").filter(
        pl.col("image").str.starts_with("old")
    )
    assert labels.filter(pl.col("class_name").is_in(CLASSES[2:])).height < labels["image"].n_unique() / 10


@pytest.mark.parametrize("method", ["separate", "best"])
def test_an_export_is_read_back_without_running_its_module(project, method):
    call("export", step(1, method) / "model", "--out=exported")
    Path("exported/mmdet_extras.py").write_text("raise SystemExit('it ran')")
    call("adopt", "exported/checkpoint.pth", "--config=exported/config.py", "--out=back")
    photos = ["new/000000.jpg", "val/000000.jpg"]
    before, after = (
        detect(model, photos, USUAL_OUTPUT) for model in (step(1, method) / "model", Path("back"))
    )
    assert after.classes == CLASSES[:4]
    assert after.rows.drop("step").equals(before.rows.drop("step"))


def test_a_bare_checkpoint_keeps_its_boxes_exactly(project):
    call("export", step(0) / "model", "--out=exported")
    start = {"config": "exported/config.py", "checkpoint": "exported/checkpoint.pth", "val": OLD["val"]}
    run_plan({"name": "bare", "start": start, "steps": [NEW], "train": {"epochs": 2}})
    before, after = (
        pl.read_parquet(f"results/bare/best/seed0/step{index}/detections.parquet")
        .filter(pl.col("class_name").is_in(CLASSES[:2]), pl.col("image").str.starts_with("val"))
        .sort("image", "class_name", *CORNERS)
        for index in (0, 1)
    )
    assert before.height > 50
    assert after.equals(before)


@pytest.mark.parametrize("detector", ["faster_rcnn", "deformable_detr"])
def test_every_detector_takes_a_branch_on_its_own_backbone(here, detector):
    model = run_without_snakemake(detector, "best")
    (branch,) = Card.read(model).branches
    assert (branch.detector, branch.classes) == ("gfl", [3, 4, 5])
    assert branch.shared_stages == Branch().shared_stages
    assert (model / WEIGHTS).read_bytes() == (step(0) / "model" / WEIGHTS).read_bytes()
    if detector == "faster_rcnn":
        with pytest.raises(UserError, match="without branches"):
            Project({"start": str(model), "steps": [NEW], "methods": "fachd"}, Path("next.yaml"))
