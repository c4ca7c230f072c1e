"""Small inputs that several tests share."""

import json

import polars as pl
import pytest

from iodpipe.data import scenes, tables
from iodpipe.data.dataset import Dataset
from iodpipe.data.readers import read_listing
from iodpipe.detectors.registry import DETECTORS

# What runs on CUDA runs on the CPU too, so that the test itself is known to work.
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]

TINY = {
    "weights": None,
    "width": 16,
    "channels": 64,
    "stacked_convs": 1,
    "image_size": 96,
    "epochs": 1,
    "warmup": 0,
    "batch_size": 4,
}
TINY_RCNN = {key: TINY[key] for key in TINY if key != "stacked_convs"} | {
    "fc_channels": 64,
    "proposals": 60,
    "rois": 32,
}
TINY_DETR = {key: TINY[key] for key in TINY if key not in ("stacked_convs", "channels")} | {
    "queries": 20,
    "ffn_channels": 32,
}
TINIES = {"gfl": TINY, "faster_rcnn": TINY_RCNN, "deformable_detr": TINY_DETR}
TINY_FOUNDATION = {"backbone": "test_vit", "weights": None}
LEARNING = {"lr": 0.003, "backbone_lr_scale": 1}
"""For a model without ImageNet weights."""


def tiny_recipe(detector="gfl", **overrides):
    return DETECTORS[detector].recipes["small"].overridden(TINIES[detector] | overrides)


def read(source):
    return Dataset.from_listing(read_listing(source), check_images=True)


def make_scenes(folder, count, seed=0):
    folder.mkdir(parents=True)
    scenes.generate(folder, count, 96, seed)
    return folder / "annotations.json"


def make_batch(folder, classes, seed, count=24):
    """Labelled for `classes` alone. Every batch has the same file names, and declares every class."""

    def hide_others(content):
        boxes = content["annotations"]
        content["annotations"] = [box for box in boxes if scenes.CLASSES[box["category_id"]] in classes]

    edit_json(make_scenes(folder, count, seed), hide_others)


def edit_json(path, edit):
    content = json.loads(path.read_text())
    edit(content)
    path.write_text(json.dumps(content))


def move_a_box(path, class_name):
    def edit(content):
        box = next(a for a in content["annotations"] if scenes.CLASSES[a["category_id"]] == class_name)
        box["bbox"][2] -= 1

    edit_json(path, edit)


def candidates(rows, classes=None, step=0):
    """A table from rows of (image, class name, score)."""
    frame = pl.DataFrame(
        rows, {"image": pl.String, "class_name": pl.String, "score": pl.Float64}, orient="row"
    )
    frame = frame.with_columns(x1=0, y1=0, x2=10, y2=10, step=step)
    frame = frame.pipe(tables.shaped, tables.CANDIDATES)
    return tables.Table(frame, classes or sorted(set(frame["class_name"])))


def some(quick, *others):
    """Cases for `parametrize`, of which only `make test-slow` runs the others."""
    return [
        quick,
        *(pytest.param(*one if isinstance(one, tuple) else [one], marks=pytest.mark.slow) for one in others),
    ]
