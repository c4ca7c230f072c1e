import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from iodpipe.data import canvas
from iodpipe.data.augmentation import Drawn
from iodpipe.messages.errors import UserError
from iodpipe.training.settings import Training
from tests.samples import tiny_recipe

SIZE = (200, 120)
BOX = np.array([[60, 30, 130, 90]], np.float32)


def picture():
    image = np.zeros((*SIZE[::-1], 3), np.uint8)
    image[30:90, 60:130] = 255
    return image


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.booleans())
def test_a_box_stays_on_its_object(seed, hflip):
    recipe = tiny_recipe(augment={"scale": [0.5, 2], "crop": 0.5, "colour": 0.2})
    view = Drawn.of(SIZE, recipe, hflip, np.random.default_rng(seed))
    pixels, (box,) = view.pixels(picture()), view.boxes(BOX, SIZE)
    assert pixels.shape[1::-1] == view.size and max(view.size) <= recipe.image_size
    if box[2] > box[0]:
        rows, columns = np.nonzero(pixels[..., 0] > 110)
        assert box == pytest.approx([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], abs=1.5)


def test_a_box_that_is_mostly_out_of_view_has_no_area():
    kept, lost = (
        Drawn((left, 0, 200, 120), (200 - left, 120), False).boxes(BOX, SIZE) for left in (110, 115)
    )
    assert kept.tolist() == [[0, 30, 20, 90]] and not lost.any()


def test_without_settings_a_view_is_that_of_prediction():
    view = Drawn.of(SIZE, tiny_recipe(), False, np.random.default_rng(0))
    assert view == Drawn((0, 0, *SIZE), canvas.fitted(SIZE, tiny_recipe()), False)


def test_a_scale_in_the_wrong_order_is_refused():
    with pytest.raises(UserError, match="smaller factor first"):
        Training.parse({"train": {"augment": {"scale": [2, 1]}}}, "my.yaml")


def test_null_turns_the_flip_off_too():
    assert not tiny_recipe(augment=None).augment.flip
