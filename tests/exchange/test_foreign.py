import json
import os
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

import iodpipe
from iodpipe.config.sources import Start
from iodpipe.config.yaml_files import read_config
from iodpipe.data.scenes import CLASSES
from iodpipe.detectors import branched, folder
from iodpipe.detectors.card import Card
from iodpipe.detectors.detector import Detector
from iodpipe.messages.errors import UserError
from iodpipe.plan.project import Project
from iodpipe.plan.start import first_model
from tests.exchange import foreign
from tests.exchange.foreign import NAMES, assert_same, found_by
from tests.exchange.test_adopt import Trap
from tests.exchange.test_export import IN_ONNXRUNTIME, found_in_mmdet
from tests.samples import TINY, TINY_FOUNDATION, edit_json, make_batch, make_scenes, some
from tests.stages import call, run_plan

PHOTO, SIZE = "photo.png", (150, 110)
STEP = [{"train": {"scenes": 9, "size": 96}, "val": {"scenes": 3, "size": 96}, "classes": CLASSES[:2]}]
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def photo(here):
    make_scenes(here / "photos", 1)
    Image.open("photos/000000.jpg").resize(SIZE).save(PHOTO)


def start_of(name):
    if name in foreign.MMDET:
        return foreign.mmdet_files(name)[0]
    return foreign.ultralytics_file(name) if "yolo" in name else foreign.transformers_folder(name)


@pytest.mark.parametrize("name", some("rtmdet", "retinanet", "yolov3", "mask_rcnn", "dino"))
def test_a_model_of_mmdets_finds_what_its_own_api_finds(name):
    from mmdet.apis import inference_detector

    found = inference_detector(foreign.mmdet_files(name)[1], PHOTO).pred_instances
    call("adopt", "my.pth", "--config=my.py", "--out=model")
    assert_same(found_by("model", PHOTO), found.bboxes.numpy(), found.scores, found.labels, SIZE)


@slow
def test_dino_sees_an_image_that_has_fewer_cells_than_it_has_queries():
    foreign.mmdet_files("dino")
    call("adopt", "my.pth", "--config=my.py", "--out=model")
    Image.open(PHOTO).resize((128, 6)).save("strip.png")
    found = found_by("model", "strip.png")
    assert len(found) and (found[:, 3] <= 6).all()


@pytest.mark.parametrize("name", some("rt_detr", "detr", "d_fine"))
def test_a_model_of_transformers_finds_what_its_pipeline_finds(name):
    from transformers import pipeline

    foreign.transformers_folder(name)
    call("adopt", "saved", "--library=transformers", "--out=model")
    found = [
        one for one in pipeline("object-detection", "saved")(PHOTO, threshold=0.05) if one["label"] in NAMES
    ]
    boxes, scores = [list(one["box"].values()) for one in found], [one["score"] for one in found]
    classes = [NAMES.index(one["label"]) for one in found]
    assert_same(
        found_by("model", PHOTO), boxes, scores, classes, SIZE, within=1.01
    )  # It cuts to whole pixels.


@pytest.mark.parametrize("name", some("yolov8n", "yolo11n", "yolov10n", "yolo26n"))
def test_a_yolo_finds_what_its_predict_finds(name):
    from ultralytics import YOLO

    foreign.ultralytics_file(name)
    call("adopt", "best.pt", "--library=ultralytics", "--out=model")
    found = YOLO("best.pt").predict(PHOTO, conf=0.05, verbose=False)[0].boxes
    assert_same(found_by("model", PHOTO), found.xyxy.numpy(), found.conf, found.cls, SIZE, within=0.5)


@pytest.mark.parametrize("name", some("yolov8n", "rtmdet", "retinanet", "rt_detr"))
def test_best_keeps_every_old_box_and_a_further_step_follows(name):
    run_plan({"start": start_of(name), "steps": STEP, "train": TINY})
    before, after = (found_by(f"results/my/best/seed0/step{step}/model", PHOTO) for step in (0, 1))
    old = after[after[:, 5] < 100 * len(NAMES)]
    assert len(before) > 3 and old == pytest.approx(before, abs=0.01)
    later = [STEP[0] | {"classes": CLASSES[2:3]}]
    run_plan(
        {"name": "next", "start": "results/my/best/seed0/step1/model", "steps": later, "train": {"epochs": 1}}
    )
    card = Card.read(Path("results/next/best/seed0/step1/model"))
    assert card.classes == NAMES + CLASSES[:3] and [one.shared_stages for one in card.branches] == [3, 3]


@slow
def test_old_images_are_replayed_beside_a_frozen_model():
    make_batch(Path("old"), CLASSES[3:], 1, 8)
    edit_json(
        Path("old/annotations.json"),
        lambda content: [
            kind.update(name=name) for kind, name in zip(content["categories"][3:], NAMES, strict=True)
        ],
    )
    start = start_of("yolov8n") | {"train": "old/annotations.json"}
    run_plan({"start": start, "steps": STEP, "train": TINY, "methods": [{"name": "best", "old_images": 2}]})
    labels = pl.read_parquet("results/my/best/seed0/step1/labels.parquet").filter(source="annotation")
    assert set(labels["class_name"]) == {*NAMES, *CLASSES[:2]}


@pytest.mark.parametrize("name", some("yolov8n", "rt_detr", "retinanet"))
def test_a_start_keeps_the_classes_that_it_is_told_to(name):
    start = start_of(name)
    first, *others = first_model(Start.model_validate(start)).classes
    config = {"steps": STEP, "train": TINY}
    run_plan(config | {"start": start | {"keep": others}})
    assert not Project(config | {"start": start | {"drop": [first]}}, Path("my.yaml")).pending()
    kept = iodpipe.load("results/my/best/seed0/step1/model")
    assert kept.classes[: len(others)] == others and first not in kept.classes

    assert not Project(read_config(settings := Path("results/my/settings.yaml")), settings).pending()

    run_plan(config | {"start": start, "name": "whole"})
    models = kept, iodpipe.load("results/whole/best/seed0/step0/model")
    own, whole = (model.predict(PHOTO).query(f"class_name in {others}") for model in models)
    assert len(own) and own["score"].tolist() == pytest.approx(whole["score"].tolist(), abs=1e-4)
    with pytest.raises(UserError, match=f"Did you mean '{first}'"):
        Project(config | {"start": start | {"keep": [f"{first}s"]}}, Path("my.yaml"))


@slow
def test_foundation_puts_its_own_branch_beside_a_resnet():
    from tests.exchange.test_adopt import stock_files

    stock_files()
    start, train = (
        {"config": "my.py", "checkpoint": "my.pth"},
        TINY_FOUNDATION | {"image_size": 64, "epochs": 1},
    )
    run_plan({"start": start, "steps": STEP, "recipe": "foundation", "train": train})
    card = Card.read(Path("results/my/best/seed0/step1/model"))
    assert (card.recipe.backbone, card.recipe.image_size, card.branch_backbone.backbone) == (
        None,
        96,
        "test_vit",
    )
    before, after = (found_by(f"results/my/best/seed0/step{step}/model", PHOTO) for step in (0, 1))
    assert after[after[:, 5] < 300] == pytest.approx(before, abs=0.01)

    assert "#   backbone: test_vit" in (settings := Path("results/my/settings.yaml")).read_text()
    assert not Project(again := read_config(settings), settings).pending()
    assert "psedet keeps the start model's backbone" in "".join(
        Project(again | {"methods": "psedet"}, settings).notices
    )


@pytest.mark.parametrize("name", some("retinanet", "rtmdet", "yolov3", "mask_rcnn", "dino"))
def test_more_classes_leave_the_old_ones_outputs_alone(name):
    foreign.mmdet_files(name)
    call("adopt", "my.pth", "--config=my.py", "--out=model")
    card, old = folder.load(Path("model"))
    new = Detector.build("mmdet", card.recipe, 5, "mmdet")
    for key in new.class_outputs:  # So that no new class takes a share of a softmax, or an old box's place.
        if key.endswith("bias"):
            new.model.get_parameter(key).data.fill_(-30)
    new.inherit(old.model.state_dict())
    image = torch.randint(256, (96, 128, 3), dtype=torch.uint8)
    with torch.no_grad():
        before, after = (detector.eval().find(image) for detector in (old, new))
    assert len(before[0]) > 3 and all(
        torch.allclose(a[:3], b[:3], atol=1e-3) for a, b in zip(before, after, strict=True)
    )


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("retinanet", "psedet"),
        *(
            pytest.param(*pair, marks=slow)
            for pair in [("rtmdet", "best"), ("dino", "finetune"), ("yolov3", "separate")]
        ),
    ],
)
def test_a_config_is_trained_by_mmdets_own_loss(name, method):
    config = {"data": {"train": {"scenes": 8, "size": 96}, "val": {"scenes": 3, "size": 96}}, "steps": "3+3"}
    train = {"epochs": 1, "weights": None, "batch_size": 4}
    run_plan(config | {"detector": {"config": foreign.mmdet_config(name)}, "methods": method, "train": train})
    assert Card.read(Path(f"results/my/{method}/seed0/step1/model")).classes == CLASSES


@slow
@pytest.mark.parametrize("name", ["rtmdet", "dino", "fcos", "retinanet", "yolox"])
def test_psedet_and_best_run_on_a_shipped_config_at_its_real_size(name):
    data = {"train": {"scenes": 6, "size": 256}, "val": {"scenes": 2, "size": 256}}
    train = {"epochs": 1, "weights": None, "batch_size": 2, "image_size": 256}
    detector, methods = {"config": f"mmdet::{foreign.MMDET[name][0]}"}, ["psedet", "best"]
    run_plan({"data": data, "steps": "3+3", "detector": detector, "methods": methods, "train": train})
    for method in methods:
        model = Path(f"results/my/{method}/seed0/step1/model")
        assert Card.read(model).classes == CLASSES
        assert pl.read_parquet(model / "history.parquet")["loss"].is_finite().all()


def with_a_branch(name):
    """Whose scores are raised, so that it finds something."""
    run_plan(
        {"start": start_of(name), "steps": STEP, "train": TINY | {"precision": "fp32", "image_size": 128}}
    )
    card, whole = branched.load(Path("results/my/best/seed0/step1/model"))
    layer = whole.branches[0].detector.class_layer
    torch.nn.init.normal_(layer.weight, std=0.05)
    layer.bias.data += 3
    Path("model").mkdir()
    branched.save(Path("model"), card, whole)


def assert_exported(boxes, scores, classes, size):
    ours = found_by("model", "photos/000000.jpg")
    for own in (ours[ours[:, 5] < 300], ours[ours[:, 5] >= 300]):
        kind = (np.asarray(classes) < 3) == (own[0, 5] < 300)
        assert_same(own, *(np.asarray(column)[kind] for column in (boxes, scores, classes)), size, within=0.5)


@slow
@pytest.mark.parametrize(
    "name", ["yolov8n", "rt_detr", "d_fine", "detr", "rtmdet", "mask_rcnn", "fcos", "yolox", "dino"]
)
def test_onnxruntime_gives_the_old_and_the_new_classes(name):
    """At sizes that need no resizing, which a random network would magnify."""
    with_a_branch(name)
    call("export", "model", "--out=model.onnx")
    for size in [(128, 128)] + [(128, 96), (64, 128)] * (name in ("yolov8n", "rtmdet")):
        Image.open(PHOTO).resize(size).save("photos/000000.jpg")
        exec(IN_ONNXRUNTIME, scope := {})
        assert_exported(scope["boxes"], scope["scores"], scope["classes"], size)


@slow
@pytest.mark.parametrize("name", ["rtmdet", "dino"])
def test_mmdet_gives_the_old_and_the_new_classes(name):
    with_a_branch(name)
    call("export", "model", "--out=exported")
    assert_exported(*found_in_mmdet(sys.executable, ""), Image.open("photos/000000.jpg").size)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["retinanet", "rtmdet"])
def test_an_export_whose_branches_have_a_backbone_is_a_start(name):
    with_a_branch(name)
    call("export", "model", "--out=exported")
    start = {"config": "exported/config.py", "checkpoint": "exported/checkpoint.pth"}
    steps = [STEP[0] | {"classes": CLASSES[2:4]}]
    run_plan({"name": "next", "start": start, "steps": steps, "train": {"epochs": 1}})
    before, adopted, after = (
        found_by(model, PHOTO)
        for model in ("model", *(f"results/next/best/seed0/step{step}/model" for step in (0, 1)))
    )
    assert (before[:, 5] >= 300).any() and adopted == pytest.approx(before, abs=0.01)
    assert after[after[:, 5] < 500] == pytest.approx(before, abs=0.01)


@slow
@pytest.mark.parametrize(("name", "sizes"), [("dino", [(160, 128), (100, 160)]), ("yolov3", [(128, 96)])])
def test_onnxruntime_gives_a_plain_models_boxes(name, sizes):
    foreign.mmdet_files(name)
    call("adopt", "my.pth", "--config=my.py", "--out=model")
    call("export", "model", "--out=model.onnx")
    for size in sizes:
        Image.open(PHOTO).resize(size).save("photos/000000.jpg")
        exec(IN_ONNXRUNTIME, scope := {})
        found = (scope[column] for column in ("boxes", "scores", "classes"))
        assert_same(found_by("model", "photos/000000.jpg"), *found, size, within=0.5)


@slow
def test_a_model_that_cant_be_traced_names_the_other_export(monkeypatch):
    foreign.mmdet_files("retinanet")
    call("adopt", "my.pth", "--config=my.py", "--out=model")
    monkeypatch.setattr("mmdet.models.RetinaNet.extract_feat", lambda _, images: images.numpy())
    with pytest.raises(UserError, match="Use --to mmdet"):
        call("export", "model", "--out=model.onnx")


def test_the_real_detr_gives_the_boxes_of_transformers_pipeline():
    from matplotlib.cbook import get_sample_data
    from transformers import pipeline

    name, photo = "facebook/detr-resnet-50", str(get_sample_data("grace_hopper.jpg", asfileobj=False))
    project = Project({"start": {"transformers": name}, "steps": STEP}, Path("my.yaml"))
    (job,) = (job for job in project.jobs.values() if job.stage == "adopt")
    call(*project.command(job))
    ours = iodpipe.load(job.out).predict(photo, min_score=0.5)
    theirs = sorted(pipeline("object-detection", name)(photo), key=lambda one: -one["score"])
    assert list(ours["class_name"]) == [one["label"] for one in theirs] and "person" in set(
        ours["class_name"]
    )
    assert list(ours["score"]) == pytest.approx([one["score"] for one in theirs], abs=2e-3)
    boxes = np.clip([list(one["box"].values()) for one in theirs], 0, np.tile(Image.open(photo).size, 2))
    assert ours[["x1", "y1", "x2", "y2"]].to_numpy() == pytest.approx(boxes, abs=1.5)


def plan(**config):
    return Project({"data": {"train": {"scenes": 8}}, "steps": "3+3"} | config, Path("my.yaml"))


def test_a_config_that_needs_a_compiled_op_is_refused_at_planning():
    file = foreign.mmdet_config("retinanet", "model.update(test_cfg=dict(nms=dict(type='soft_nms')))")
    with pytest.raises(UserError, match=r"my\.py can't be run.*'softnms'"):
        plan(detector={"config": file})


def test_a_configs_backbone_is_fetched_and_must_fit():
    import torchvision

    project = plan(detector={"config": "mmdet::retinanet/retinanet_r18_fpn_1x_coco.py"}, methods="finetune")
    assert [job.args["name"] for job in project.jobs.values() if job.stage == "fetch-weights"] == [
        "timm/resnet18.tv_in1k"
    ]
    detector = Detector.build("mmdet", project.config.train, 2, "mmdet")
    save_file(weights := torchvision.models.resnet18().state_dict(), "right.safetensors")
    detector.load_pretrained(Path("right.safetensors"))
    assert detector.model.backbone.layer4[1].conv2.weight.equal(weights["layer4.1.conv2.weight"])
    save_file({"conv1.weight": weights["conv1.weight"]}, "wrong.safetensors")
    with pytest.raises(UserError, match="only 1 of the 20 layers"):
        detector.load_pretrained(Path("wrong.safetensors"))


def test_a_backbone_that_cant_be_fetched_names_the_remedies():
    with pytest.raises(UserError, match=r"weights: backbone\.pth.*weights: null"):
        call("fetch-weights", Path("absent.pth").absolute().as_uri(), "--out=weights.safetensors")


def test_a_method_that_would_train_a_frozen_model_says_so():
    with pytest.raises(UserError, match=r"psedet would train the start model.*Use `best`"):
        Project({"start": start_of("yolov8n"), "steps": STEP, "methods": "psedet"}, Path("my.yaml"))


def test_a_missing_extra_is_named(monkeypatch):
    Path("best.pt").touch()
    monkeypatch.setitem(sys.modules, "ultralytics", None)
    with pytest.raises(UserError, match=r"pip install '\.\[ultralytics\]'"):
        Project({"start": {"ultralytics": "best.pt"}, "steps": STEP}, Path("my.yaml"))


def test_no_code_in_a_yolos_file_runs():
    foreign.ultralytics_file("yolov8n")
    content = torch.load("best.pt", weights_only=False)
    torch.save(content | {"hook": Trap(os.mkdir, "ran")}, "trap.pt")
    content["ema"].yaml["activation"] = "open('ran', 'w')"
    torch.save(content, "eval.pt")
    for file, message in (("trap.pt", "no model of Ultralytics needs"), ("eval.pt", "activation")):
        with pytest.raises(UserError, match=message):
            call("adopt", file, "--library=ultralytics", "--out=model")
    assert not Path("ran").exists()


def test_no_code_in_a_model_folder_runs():
    foreign.mmdet_files("retinanet")
    call("adopt", "my.pth", "--config=my.py", "--out=model")
    card = json.loads(Path("model/model.json").read_text())
    Path("trap.py").write_text("open('ran', 'w')")
    for network, message in (
        ({"type": "os.mkdir", "path": "ran"}, r"os\.mkdir"),
        ({"type": "KnowledgeDistillationSingleStageDetector", "teacher_config": "trap.py"}, "teacher_config"),
    ):
        card["recipe"]["network"] = repr(network | {"backbone": {}})
        Path("model/model.json").write_text(json.dumps(card))
        with pytest.raises(UserError, match=message):
            folder.load(Path("model"))
    assert not Path("ran").exists()
