import os
from pathlib import Path

import pytest
import torch
from mmdet.registry import MODELS as REGISTRY
from mmengine import Config
from mmengine.registry import init_default_scope

from iodpipe.data.scenes import CLASSES
from iodpipe.detectors import folder
from iodpipe.exchange.checkpoint import read_checkpoint
from iodpipe.messages.errors import UserError
from iodpipe.plan.project import Project
from tests.detectors import stock
from tests.exchange.checkpoints import MODELS, SHIPPED, train_with_stock_runner, write_config
from tests.samples import edit_json, make_scenes
from tests.stages import call

NAMES = ("cat", "dog", "bird")


def stock_files(name="gfl", more="", meta=None):
    """my.py and my.pth, and their model: with scores that are far from uniform, and some of them high."""
    init_default_scope("mmdet")
    torch.manual_seed(0)
    config = Config.fromfile(write_config(Path("my.py"), name, more)).model
    config.data_preprocessor.pad_size_divisor = 32
    model = REGISTRY.build(config)
    model.init_weights()
    for key, weight in model.named_parameters():
        if "cls" in key:
            weight.data = 0.05 * torch.randn_like(weight)
    model.backbone.conv1.weight.data *= model.data_preprocessor.std.mean() / 58
    torch.save(
        {
            "state_dict": model.state_dict(),
            "meta": {"dataset_meta": {"classes": NAMES}} if meta is None else meta,
        },
        "my.pth",
    )
    return model


def adopt(*more):
    call("adopt", "my.pth", "--config=my.py", "--out=model", *more)
    return folder.load(Path("model"))


@pytest.mark.parametrize("name", MODELS)
def test_an_adopted_model_finds_what_mmdet_found(here, name):
    reference = stock_files(name)
    card, detector = adopt()
    assert (card.groups, card.recipe.image_size) == ([list(NAMES)], 96)
    stock.assert_same_detections(detector, reference)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("model.update(type='Nothing')", "my.py can't be run.*Nothing"),
        ("model['bbox_head'].update(num_classes=4)", "has 4 classes, but 3 names"),
        ("model['bbox_head'].update(stacked_convs=2)", "doesn't fit.*cls_convs.1"),
        ("import nothing_of_that_name", "mmengine can't read my.py"),
    ],
)
def test_a_config_that_cant_run_the_checkpoint_is_refused(here, more, message):
    stock_files()
    write_config(Path("my.py"), "gfl", more)
    with pytest.raises(UserError, match=message):
        adopt()
    assert not Path("model").exists()


@pytest.mark.parametrize(
    "more",
    [
        "model['neck'].update(upsample_cfg=dict(mode='bilinear'))",
        "model['bbox_head'].update(anchor_generator=dict(strides=[4, 8, 16, 32, 64]))",
    ],
)
def test_what_a_fast_path_would_run_differently_is_left_to_mmdet(here, more):
    stock_files(more=more)
    assert adopt()[0].detector == "mmdet"


@pytest.mark.parametrize(
    "change", [lambda weights: weights.popitem(), lambda weights: weights.update(extra=torch.ones(1))]
)
def test_a_missing_or_spare_weight_is_an_error(here, change):
    change(weights := stock_files().state_dict())
    torch.save(weights, "my.pth")
    with pytest.raises(UserError, match=r"my\.pth doesn't fit.*key"):
        adopt(*(f"--class={name}" for name in NAMES))


def test_a_checkpoint_of_mmdets_own_runner(here):
    scenes = make_scenes(here / "old", 8)
    edit_json(scenes, lambda content: [box.update(area=1) for box in content["annotations"]])  # For mmdet.
    train_with_stock_runner(write_config(here / "my.py", "gfl"), scenes, tuple(CLASSES[:3]), here / "my.pth")
    card, _ = adopt()
    assert (card.detector, card.classes) == ("gfl", CLASSES[:3])


def test_a_base_config_by_mmdets_name(here):
    stock_files()
    Path("my.py").write_text(Path("my.py").read_text().replace(f"{SHIPPED}/", "mmdet::"))
    assert adopt()[0].classes == list(NAMES)


def test_class_names_come_from_the_user_the_checkpoint_or_the_config(here):
    stock_files(meta={"CLASSES": NAMES})
    assert read_checkpoint(Path("my.pth"))[1] == list(NAMES)
    stock_files(meta={})
    with pytest.raises(UserError, match="classes: \\[cat, dog\\]"):
        adopt()
    write_config(Path("my.py"), "gfl", "metainfo = dict(classes=('a', 'b', 'c'))")
    assert adopt()[0].classes == ["a", "b", "c"]


class Trap:
    def __init__(self, function, *args):
        self.call = function, args

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("trap", [Trap(os.mkdir, "ran"), Trap(exec, "open('ran', 'w')")])
def test_pickled_code_never_runs(here, trap, zipped):
    torch.save(
        {"state_dict": {"a": torch.ones(1)}, "hook": trap}, "my.pth", _use_new_zipfile_serialization=zipped
    )
    try:
        assert list(read_checkpoint(Path("my.pth"))[0]) == ["a"]
    except UserError as error:
        assert "pickled code" in str(error)
    assert not Path("ran").exists()


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs", b"PK\x03\x04 cut off"])
def test_a_file_that_is_no_checkpoint(here, content):
    Path("my.pth").write_bytes(content)
    with pytest.raises(UserError, match=r"my\.pth is damaged"):
        read_checkpoint(Path("my.pth"))


def test_another_checkpoint_is_not_taken_for_the_one_whose_config_has_gone(here):
    stock_files()
    config = {"start": {"config": "my.py", "checkpoint": "my.pth"}, "steps": [{"train": {"scenes": 9}}]}
    before = Project(config, Path("x")).jobs.keys()
    Path("my.py").unlink()
    Path("my.pth").touch()
    assert Project(config, Path("x")).jobs.keys() == before
    Path("my.pth").write_bytes(Path("my.pth").read_bytes()[::-1])
    with pytest.raises(UserError, match=r"my\.py doesn't exist"):
        Project(config, Path("x"))


def test_the_plan_follows_a_base_config_and_outlives_the_files(here):
    def digests():
        config = {
            "start": {"config": "child.py", "checkpoint": "my.pth"},
            "steps": [{"train": {"scenes": 9}}],
        }
        return set(Project(config, Path("x")).jobs)

    stock_files()
    Path("child.py").write_text("_base_ = 'my.py'")
    before = digests()
    Path("my.py").write_text(Path("my.py").read_text().replace("(96, 96)", "(128, 96)"))
    after = digests()
    assert after != before
    for name in ("child.py", "my.pth"):
        Path(name).unlink()
        assert digests() == after


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["gfl/gfl_x101-32x4d_fpn_ms-2x_coco.py", *(base for base, _ in MODELS.values())],
)
def test_shipped_configs_are_adopted_at_their_real_size(here, name):
    init_default_scope("mmdet")
    config = Config.fromfile(SHIPPED / name).model
    config.backbone.init_cfg = None
    (model := REGISTRY.build(config)).init_weights()
    torch.save({"state_dict": model.state_dict(), "meta": {"CLASSES": list(map(str, range(80)))}}, "my.pth")
    call("adopt", "my.pth", "--config", SHIPPED / name, "--out=model")
    assert (
        folder.read(Path("model"))[0].recipe.image_size,
        folder.read(Path("model"))[0].recipe.short_side,
    ) == (1333, 800)
