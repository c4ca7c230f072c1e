from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from iodpipe.data import canvas, tables
from iodpipe.data.scenes import CLASSES
from iodpipe.data.split import split_step
from iodpipe.detectors import backbones
from iodpipe.detectors.card import Card
from iodpipe.detectors.detector import Detector
from iodpipe.detectors.registry import DETECTORS
from iodpipe.messages.errors import UserError
from iodpipe.plan.project import Project
from iodpipe.runtime import feature_store, hardware
from iodpipe.training.settings import Training
from tests.samples import TINY_FOUNDATION, make_scenes, read
from tests.stages import call, run_without_snakemake


def build(backbone="test_vit", seed=0, **train):
    torch.manual_seed(seed)
    recipe = (
        DETECTORS["gfl"].recipes["foundation"].overridden({"backbone": backbone, "weights": None} | train)
    )
    return Detector.build("gfl", recipe, 2, "atss").eval()


def batch(*sizes):
    pictures = [np.random.default_rng(size).integers(0, 256, (*size[::-1], 3), np.uint8) for size in sizes]
    return list(map(torch.from_numpy, canvas.stack(pictures)))


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr("iodpipe.detectors.feature_cache._SPARE_BYTES", 0)
    feature_store.use(tmp_path / "features", 1)
    yield tmp_path / "features"
    feature_store.use(None, 0)


def count_passes(detector):
    passes = []
    detector.model.backbone.timm.patch_embed.register_forward_hook(lambda *_: passes.append(1))
    return passes


def test_the_features_are_timms_own_under_its_own_normalisation():
    detector, (pixels, sizes) = build(), batch((96, 64))
    images = (pixels.permute(0, 3, 1, 2) / 255 - 0.5) / 0.5
    tokens = detector.model.backbone.timm.forward_features(images)[:, 1:]
    expected = torch.nn.functional.layer_norm(tokens, tokens.shape[2:])
    assert torch.allclose(detector.stages(pixels, sizes)[3].flatten(2).mT, expected, atol=5e-3)


@pytest.mark.parametrize("backbone", ["test_convnext", "test_resnet", "vit_tiny_patch16_224"])
def test_any_timm_backbone_gives_the_same_grid(backbone):
    stages = build(backbone).stages(*batch((96, 64)))
    assert [tuple(stage.shape[2:]) for stage in stages] == [(16, 24), (4, 6), (4, 6), (4, 6)]


def test_a_wrong_name_gets_the_nearest():
    with pytest.raises(UserError, match="Did you mean 'convnext_tiny'"):
        build("convnext_tinyy")


def test_the_weights_follow_the_backbone():
    recipe = Training(recipe="foundation", train={"backbone": "convnext_tiny.fb_in22k"}).train
    assert recipe.weights == "timm/convnext_tiny.fb_in22k"


def test_timms_own_file_loads_without_its_classifier(tmp_path):
    weights = timm.create_model("test_vit").state_dict()
    save_file(weights, tmp_path / "model.safetensors")
    backbone = build(seed=1).model.backbone
    backbones.load_imagenet(backbone, tmp_path / "model.safetensors")
    assert backbone.timm.pos_embed.equal(weights["pos_embed"])


def test_stored_features_are_shared_and_change_no_result(store):
    inputs, detector = batch((96, 64), (50, 90)), build()
    first = detector.stages(*inputs)
    again = build()
    passes = count_passes(again)
    read = again.stages(*inputs)
    alone = again.stages(*batch((96, 64)))
    assert not passes and alone[3].equal(read[3][:1, :, :4])
    feature_store.use(None, 0)
    assert all(map(torch.equal, first, read)) and all(map(torch.equal, first, again.stages(*inputs)))


def test_other_weights_and_damaged_files_are_never_served(store):
    inputs = batch((96, 64))
    expected = build().stages(*inputs)[3]
    assert not build(seed=1).stages(*inputs)[3].equal(expected)
    for file in store.iterdir():
        file.write_bytes(file.read_bytes()[:200])
    assert build().stages(*inputs)[3].equal(expected)


def test_the_budget_holds(store):
    feature_store.use(store, 25_000 / 1e9)  # An image takes 9.2 kB.
    build().stages(*batch(*((90 + extra, 64) for extra in range(6))))
    assert len(list(store.iterdir())) == 2


def test_random_views_are_not_stored(here, store):
    tables.write(
        here / "labels.parquet", split_step(read(make_scenes(here / "scenes", 4)), CLASSES, 0, "all")[1]
    )
    train = ["--recipe=foundation", "--set={backbone: test_vit, weights: null, image_size: 96, epochs: 1"]
    for out, more, stored in (("random", ", augment: {colour: 0.2}}", False), ("plain", "}", True)):
        call(f"--features={store}", "train", "labels.parquet", f"--out={out}", train[0], train[1] + more)
        assert store.exists() == stored


def test_bf16_has_features_of_its_own(store, monkeypatch):
    inputs = batch((96, 64))
    exact = build().stages(*inputs)[3]
    monkeypatch.setattr(hardware, "has_bf16", lambda _: True)
    rounded = build().place(torch.device("cpu")).stages(*inputs)[3]
    assert not rounded.equal(exact) and torch.allclose(rounded, exact, atol=0.2)


@pytest.mark.slow
def test_two_processes_train_it(here):
    model = run_without_snakemake("gfl", "best", processes=2, **TINY_FOUNDATION)
    assert Card.read(model).provenance["hardware"].startswith("2 × ")


@pytest.mark.parametrize(
    ("detector", "method"),
    [
        ("gfl", "best"),
        *(
            pytest.param(*pair, marks=pytest.mark.slow)
            for pair in [
                *(("gfl", method) for method in ("finetune", "psedet", "separate", "joint")),
                ("faster_rcnn", "fachd"),
                ("faster_rcnn", "best"),
                ("deformable_detr", "best"),
            ]
        ),
    ],
)
@pytest.mark.usefixtures("store")  # However full the disk is.
def test_a_method_leaves_the_frozen_model_alone_and_its_features_out_of_the_model(here, detector, method):
    model = run_without_snakemake(detector, method, **TINY_FOUNDATION)
    torch.manual_seed(0)
    weights = load_file(model / "weights.safetensors")
    assert weights["backbone.timm.pos_embed"].equal(build().model.backbone.timm.pos_embed)
    assert list(here.glob("results/_store/features/*.npy")) and not list(model.rglob("*.npy"))


def test_without_flips_no_pseudo_label_comes_from_a_mirrored_image(here):
    config = {"data": {"train": {"scenes": 8}}, "steps": "3+3", "train": {"augment": {"flip": False}}}
    jobs = Project(config | {"methods": ["psedet", "best"]}, Path("my.yaml")).jobs.values()
    assert {job.args["views"]["mirror"] for job in jobs if job.stage == "label"} == {False}
