import pytest
import torch
from torch.testing import assert_close

from iodpipe.config.detectors import DETECTORS
from iodpipe.data import tables
from iodpipe.detectors import folder
from iodpipe.detectors.detector import Detector
from iodpipe.errors import UserError
from tests.detectors import stock
from tests.samples import candidates, tiny_recipe
from tests.stages import call


def model(name, classes, value=None, **overrides):
    detector = Detector.build(name, tiny_recipe(name, **overrides), classes, DETECTORS[name].assigners[0])
    if value is not None:
        for weight in detector.model.state_dict().values():
            weight.fill_(value)
    return detector


def blended(here, old, student, share, groups=(["a", "b"], ["c"]), shown="c"):
    tables.write(here / "labels.parquet", candidates([("1.jpg", name, 1) for name in shown]).rows)
    folders = (
        stock.saved(here / "old", old, [["a", "b"]]),
        stock.saved(here / "student", student, list(groups)),
    )
    call("blend", *folders, "labels.parquet", f"--share={share}", "--out=blended")
    return folder.load(here / "blended")[1]


@pytest.mark.parametrize("name", ["gfl", "faster_rcnn", "deformable_detr"])
def test_every_weight_moves_by_the_share_but_the_new_classes_rows(here, name):
    detector = blended(here, model(name, 2, 10), model(name, 3, 20), 0.2)
    for key, weight in detector.model.state_dict().items():
        expected = torch.full_like(weight, 18 if weight.is_floating_point() else 20)
        if key in detector.class_outputs:
            expected[slice(8, 12) if "fc_reg" in key else 2] = 20
        assert_close(weight, expected, msg=key)


@pytest.mark.parametrize(("shown", "expected"), [("c", 16), ("ac", 18), ("abc", 20)])
def test_the_share_grows_with_the_number_of_scarce_classes(here, shown, expected):
    detector = blended(here, model("gfl", 2, 10), model("gfl", 3, 20), 0.4, shown=shown)
    assert detector.model.bbox_head.gfl_reg.bias[0].item() == pytest.approx(expected)


def test_a_full_share_gives_the_old_models_logits_and_its_background(here):
    old, features = model("faster_rcnn", 2), torch.randn(5, 64)
    detector = blended(here, old, model("faster_rcnn", 3), 1)
    assert_close(detector.head.fc_cls(features)[:, [0, 1, 3]], old.head.fc_cls(features))


def test_a_stranger_is_refused(here):
    with pytest.raises(UserError, match="is not a student of"):
        blended(here, model("gfl", 2), model("gfl", 3), 0.2, (["b", "a"], ["c"]))
    with pytest.raises(UserError, match="doesn't fit"):
        blended(here, model("gfl", 2), model("gfl", 3, channels=96), 0.2)
    assert not (here / "blended").exists()
