import numpy as np
import polars as pl
import pytest
from PIL import Image

from iodpipe.data import tables
from iodpipe.training.batches import Batches
from tests.samples import tiny_recipe


@pytest.fixture
def batches(tmp_path):
    """Each box is painted with its class in the red channel and its quality in the green."""
    rows = []
    for index in range(10):
        image = Image.new("RGB", (200, 100) if index < 6 else (100, 200))
        path = str(tmp_path / f"{index}.png")
        for slot in range(1 + index % 3):
            box, green = (5 + 30 * slot, 10, 30 + 30 * slot, 60), 10 + 20 * index + 5 * slot
            image.paste((100 * slot, green, 255), box)
            rows.append((path, "abc"[slot], *box, 1, green / 255, "pseudo", 0, "target"))
        image.save(path)
    labels = pl.DataFrame(rows, tables.LABELS, orient="row").sample(fraction=1, shuffle=True, seed=0)
    return Batches(labels, ["a", "b", "c"], tiny_recipe(epochs=3, batch_size=2), seed=0)


def test_class_and_quality_follow_their_box_through_resizing_mirroring_and_batching(batches):
    mirrored = []
    for iteration in range(len(batches)):
        pixels, sizes, targets = batches[iteration]
        for box, kind, quality, *_, image in zip(*targets, strict=True):
            x1, y1, x2, y2 = box.round().int()
            inside = pixels[image, y1 + 1 : y2 - 1, x1 + 1 : x2 - 1].reshape(-1, 3).unique(dim=0)
            assert inside.tolist() == [[100 * kind, round(255 * quality.item()), 255]]
            if kind == 0:
                mirrored.append(x1 > sizes[image, 0] / 2)
    assert len(mirrored) == 30
    assert 0.25 < np.mean(mirrored) < 0.75


def test_each_epoch_holds_every_image_once_in_batches_of_one_shape(batches):
    epochs = [batches.arrange(epoch)[0] for epoch in range(3)]
    for members in epochs:
        assert sorted(np.concatenate(members)) == list(range(10))
        assert all(len({batches.sizes[index] for index in batch}) == 1 for batch in members)
    assert len({tuple(np.concatenate(members)) for members in epochs}) == 3


def test_flips_can_be_turned_off(batches):
    batches.recipe = batches.recipe.overridden({"augment": {"flip": False}})
    assert not any(batches.arrange(epoch)[1].any() for epoch in range(3))
