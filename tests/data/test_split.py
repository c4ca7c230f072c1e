from dataclasses import replace

import polars as pl
import pytest

from iodpipe.data.split import split_step
from iodpipe.messages.errors import UserError
from tests.samples import make_scenes, read


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return read(make_scenes(tmp_path_factory.mktemp("split") / "scenes", 40))


def test_the_scenes_mix_their_classes(data):
    assert data.boxes.group_by("image").agg(pl.col("class_name").n_unique())["class_name"].mean() > 3


def test_with_new_classes_and_all_differ_only_in_their_images(data):
    some, labels = split_step(data, ["star"], 1, "with_new_classes")
    every, same_labels = split_step(data, ["star"], 1, "all")
    stars = data.boxes.filter(class_name="star")
    assert set(some["image"]) == set(stars["image"]) < set(every["image"]) == set(data.images["image"])
    assert labels.equals(same_labels)
    assert labels.select("class_name", "quality", "source", "step").rows() == [
        ("star", 1, "annotation", 1)
    ] * len(stars)


def test_disjoint_shares_partition_the_images(data):
    steps = [split_step(data, ["star"], 0, "disjoint", share) for share in [(0, 0.5), (0.5, 0.75), (0.75, 1)]]
    assert [images.height for images, _ in steps] == [20, 10, 10]
    assert pl.concat(images for images, _ in steps)["image"].n_unique() == 40
    assert all(set(labels["image"]) <= set(images["image"]) for images, labels in steps)


@pytest.mark.parametrize("protocol", ["with_new_classes", "all", "disjoint"])
def test_hidden_boxes_and_the_order_of_rows_change_nothing(data, protocol):
    altered = replace(
        data, images=data.images.reverse(), boxes=data.boxes.filter(class_name="star").reverse()
    )
    outputs = [split_step(one, ["star"], 0, protocol, (0, 0.5)) for one in (data, altered)]
    assert all(a.equals(b) for a, b in zip(*outputs, strict=True))


@pytest.mark.parametrize("flag", ["crowd", "difficult"])
def test_crowds_and_difficult_objects_are_not_trained_on(data, flag):
    flagged = replace(data, boxes=data.boxes.with_columns(pl.lit(True).alias(flag)))
    with pytest.raises(UserError, match="Step 2 has no box of star"):
        split_step(flagged, ["star"], 2, "all")
