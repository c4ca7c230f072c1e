import polars as pl
import pytest
from polars.testing import assert_frame_equal

from iodpipe.config.views import Views
from iodpipe.data import images, tables
from iodpipe.detectors.card import CARD, WEIGHTS
from iodpipe.inference.detect import detect
from iodpipe.messages.errors import UserError
from tests.detectors import stock
from tests.samples import make_scenes


@pytest.fixture
def model(tmp_path):
    detector = stock.ours()
    detector.model.bbox_head.gfl_cls.bias.data += 2
    return stock.saved(tmp_path, detector, [["a", "b"], ["c"]])


def test_an_images_boxes_do_not_depend_on_its_neighbours(model):
    paths = images.listed(make_scenes(model / "scenes", 5).parent)
    together = detect(model, paths, Views()).rows
    assert (together["image"].unique(maintain_order=True).to_list(), set(together["step"])) == (paths, {1})
    assert_frame_equal(
        together, pl.concat(detect(model, [path], Views()).rows for path in paths), abs_tol=1e-3
    )


def test_no_images_give_an_empty_table_that_still_names_its_classes(model):
    table = detect(model, [], Views())
    assert (table.rows.schema, table.rows.height, table.classes) == (tables.CANDIDATES, 0, ["a", "b", "c"])


@pytest.mark.parametrize("file", [CARD, WEIGHTS])
def test_a_damaged_model_is_named(model, file):
    (model / file).write_bytes((model / file).read_bytes()[:100])
    with pytest.raises(UserError, match="is damaged"):
        detect(model, [], Views())
