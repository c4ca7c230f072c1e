import json
import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from PIL import Image

from iodpipe.config.views import USUAL_OUTPUT
from iodpipe.data import tables
from iodpipe.data.images import decode
from iodpipe.data.tables import CORNERS
from iodpipe.detectors import folder
from iodpipe.detectors.branched import Branch, Branched, save
from iodpipe.detectors.card import CARD, BranchCard, Card
from iodpipe.detectors.detector import Detector
from iodpipe.inference.detect import detect
from iodpipe.messages.errors import UserError
from tests.detectors import stock, test_deformable_detr
from tests.programs import blocks, run
from tests.samples import make_scenes, read, some, tiny_recipe
from tests.stages import call

NAMES = ["cat", "{{fileDirname}} 'd\"", "ü"]
PHOTO = "photos/000000.jpg"
(IN_MMDET,), (_, IN_ONNXRUNTIME) = (blocks(f"docs/{page}.md", "python") for page in ("start", "tutorial"))


def model_of(name):
    detector = {
        "gfl": stock.ours,
        "faster_rcnn": stock.two_stage,
        "paper_rcnn": partial(stock.two_stage, finest_stride=4, roi_samples=0),
        "deformable_detr": test_deformable_detr.ours,
        "refining_detr": partial(test_deformable_detr.ours, "-refine"),
        "plain_detr": partial(test_deformable_detr.ours, ""),
    }[name]()
    detector.recipe = detector.recipe.overridden({"image_size": 200})
    for key, weight in detector.model.named_parameters():
        if key in detector.class_outputs and key.endswith("bias") and "rcnn" not in name:
            weight.data += 3
    return stock.saved(Path("model"), detector, [NAMES])


def with_branches(name, shared=3):
    """Two more steps, of which the second also learns the first class again."""
    _, base = folder.load(model_of(name))
    card = Card.read(Path("model"))
    torch.manual_seed(0)
    photo = torch.tensor(decode(PHOTO))[None]
    usual = base.eval().stages(photo, torch.tensor([[96, 72]]))[0].mean((0, 2, 3)).detach()
    branches = []
    for old_classes, classes in ((3, [3]), (4, [0, 4])):
        recipe = tiny_recipe(precision="fp32", image_size=200)
        entry = BranchCard(
            detector="gfl",
            recipe=recipe,
            old_classes=old_classes,
            classes=classes,
            shared_stages=shared,
            gated=shared > 0,
        )
        branches.append(branch := Branch(entry))
        head = branch.detector.model.bbox_head
        for layer in (head.gfl_cls, head.gfl_reg):
            torch.nn.init.normal_(layer.weight, std=0.08)
        head.gfl_cls.bias.data += 3
        if junction := branch.junction:  # So that the gate passes some boxes, lowers some and drops some.
            junction.whitening += torch.eye(len(junction.whitening))
            junction.old_whitening += junction.whitening
            junction.centres += usual
            junction.old_centres.normal_(std=0.1).add_(usual)
            junction.limits[classes], junction.known[:] = 6, 1
            junction.ratio_limit[:], junction.surest[:] = 0.8, 0.9
            junction.weight.normal_(std=0.1)
    update = {"groups": [NAMES, ["dog"], ["cow"]], "branches": [branch.card for branch in branches]}
    save(Path("model"), card.model_copy(update=update), Branched(base, branches, card))
    return Path("model")


def assert_ours(boxes, scores, classes, over=20):
    found = detect(Path("model"), [PHOTO], USUAL_OUTPUT)
    ours = found.rows
    assert ours.height == len(scores) > over
    # As sets, since nearly equal scores may swap.
    theirs = np.c_[boxes, 1000 * np.asarray(scores), classes]
    own = np.c_[
        ours.select(CORNERS), 1000 * ours["score"], [found.classes.index(name) for name in ours["class_name"]]
    ]
    assert abs(own[:, None] - theirs).max(axis=2).min(axis=1).max() < 0.1


def found_in_mmdet(python, check):
    """By the tutorial's code, in a process that can't import iodpipe."""
    without = "import json, sys; sys.modules['iodpipe'] = None\n"
    dump = (
        "json.dump([found[key].tolist() for key in ('bboxes', 'scores', 'labels')], open('found.json', 'w'))"
    )
    run([python, "-I", "-c", without + IN_MMDET + check + dump])
    return json.loads(Path("found.json").read_text())


@pytest.fixture(autouse=True)
def photos(here, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    make_scenes(here / "photos", 2)


@pytest.mark.parametrize("name", some("gfl", "faster_rcnn", "deformable_detr"))
def test_mmdets_own_api_gives_our_detections(name):
    call("export", model_of(name), "--out=exported")
    assert "iodpipe" not in Path("exported/config.py").read_text()
    check = f"assert list(model.cfg.test_dataloader.dataset.metainfo.classes) == {NAMES};"
    assert_ours(*found_in_mmdet(sys.executable, check))


@pytest.mark.parametrize(
    ("name", "shared"),
    some(("gfl", 4), ("faster_rcnn", 3), ("deformable_detr", 2), ("gfl", 0)),
)
def test_mmdet_gives_our_detections_with_branches(name, shared):
    call("export", with_branches(name, shared), "--out=exported")
    assert sorted(path.name for path in Path("exported").glob("*.py")) == ["config.py", "mmdet_extras.py"]
    boxes, scores, classes = found_in_mmdet(sys.executable, "")
    assert {3, 4} < set(classes)
    assert_ours(boxes, scores, classes)


@pytest.mark.slow
@pytest.mark.skipif("IODPIPE_STOCK_PYTHON" not in os.environ, reason="needs compiled mmcv: make test-stock")
@pytest.mark.parametrize("name", ["gfl", "faster_rcnn", "deformable_detr"])
def test_with_compiled_mmcv_and_no_iodpipe(name):
    call("export", model_of(name), "--out=exported")
    assert os.environ["IODPIPE_STOCK_PYTHON"] != sys.executable
    check = "import mmcv._ext; assert mmcv._ext.__file__;"
    assert_ours(*found_in_mmdet(os.environ["IODPIPE_STOCK_PYTHON"], check))


@pytest.mark.parametrize(
    ("make", "name"),
    some(
        (with_branches, "gfl"),
        *((with_branches, name) for name in ("faster_rcnn", "deformable_detr")),
        *((model_of, name) for name in ("gfl", "faster_rcnn", "paper_rcnn")),
        *((model_of, name) for name in ("deformable_detr", "refining_detr", "plain_detr")),
    ),
)
def test_onnxruntime_gives_our_detections_at_any_size(make, name):
    call("export", make(name), "--out=model.onnx")
    for size in [(96, 72), (120, 300), (640, 640)]:
        Image.open("photos/000001.jpg").resize(size).save(PHOTO)
        exec(IN_ONNXRUNTIME, scope := {})
        assert scope["facts"]["classes"][:3] == NAMES
        assert_ours(scope["boxes"], scope["scores"], scope["classes"])
    # Unresized: with fewer points than a DETR has queries, with one row of cells, and larger than the trace.
    for size in [] if name == "gfl" else [(32, 30), (400, 30), (1000, 770)]:
        Image.open("photos/000001.jpg").resize(size).save(PHOTO)
        card = Card.read(Path("model"))
        card = card.model_copy(update={"recipe": card.recipe.overridden({"image_size": max(size)})})
        Path("model", CARD).write_text(card.model_dump_json())
        assert_ours(*scope["session"].run(None, {"image": decode(PHOTO)}), over=10)


@pytest.mark.slow
def test_onnx_with_nothing_found():
    detector = stock.ours()
    detector.model.bbox_head.gfl_cls.bias.data -= 50
    call("export", stock.saved(Path("model"), detector, [NAMES]), "--out=model.onnx")
    exec(IN_ONNXRUNTIME, scope := {})
    assert scope["boxes"].shape == (0, 4)


def test_what_cant_be_exported_says_so(monkeypatch):
    monkeypatch.setattr(Detector.named("faster_rcnn"), "traceable", False)
    with pytest.raises(UserError, match="no ONNX export"):
        call("export", model_of("faster_rcnn"), "--out=model.onnx")
    Path("review.json").write_text("mine")
    with pytest.raises(UserError, match="already exists"):
        call("export", "labels.parquet", "--out=review.json")


def test_labels_go_out_as_coco_and_come_back():
    from pycocotools.coco import COCO

    data = read(Path("photos/annotations.json"))
    rows = data.targets.select(*tables.BOXES).with_columns(
        kept=pl.int_range(pl.len()) > 0, source=pl.lit("pseudo")
    )
    tables.write(Path("labels.parquet"), rows, data.classes)
    call("export", "labels.parquet", "--out=reviews/march.json")
    back = read(Path("reviews/march.json"))
    assert (back.classes, back.boxes.select("image", "class_name").rows()) == (
        data.classes,
        rows.select("image", "class_name").rows()[1:],
    )
    assert back.boxes.select(CORNERS).to_numpy() == pytest.approx(
        rows.select(CORNERS).to_numpy()[1:], abs=0.011
    )
    assert COCO("reviews/march.json").anns[1]["attributes"] == {"score": 1, "source": "pseudo"}


def test_predict_takes_files_and_folders_and_draws_each_image_once():
    Image.open(PHOTO).save("photos/000000.png")
    Image.open(PHOTO).save("other.jpg")
    call("predict", model_of("gfl"), "photos", "other.jpg", PHOTO, "--out=found.parquet", "--draw=drawn")
    assert pl.read_parquet("found.parquet")["image"].n_unique() == 4
    drawn = sorted(str(path) for path in Path("drawn").rglob("*.jpg"))
    assert drawn == [
        f"drawn/{name}" for name in ("other.jpg", PHOTO, "photos/000000.png.jpg", "photos/000001.jpg")
    ]
    assert abs(np.int_(Image.open(f"drawn/{PHOTO}")) - Image.open(PHOTO)).mean() > 10
