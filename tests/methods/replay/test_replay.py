from math import exp, log

import polars as pl
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.testing import assert_close

from iodpipe.data.split import split_step
from iodpipe.detectors import folder
from iodpipe.detectors.card import PROTOTYPES, WEIGHTS
from iodpipe.messages.errors import UserError
from iodpipe.methods.parts.replay import Replay
from iodpipe.methods.replay.drift import compensate, compensated, drift
from iodpipe.methods.replay.extraction import extract
from iodpipe.methods.replay.features import of_boxes
from iodpipe.methods.replay.prototypes import BACKGROUND, Prototypes, of_class
from iodpipe.methods.replay.retrain import replay, replay_loss
from tests.detectors import stock
from tests.samples import make_scenes, read

AT_FC = Replay(layer="fc")


def test_prototypes_by_hand():
    features = torch.tensor([[0.0, 2], [0, 4], [1, 0], [2, 0], [3, 0], [-6, 0]])
    found = of_class(features, 7, most_local=2, similarity=0.6)
    assert found.vectors.tolist() == [[0, 1], [2, 0], [0, 3]]
    assert found.classes.tolist() == [7] * 3
    assert found.radii[0].item() == pytest.approx(((1 + 9 + 2 + 5 + 10 + 37) / 6) ** 0.5)


def test_the_drift_by_hand():
    before = torch.tensor([[0.0], [2]])
    near, far = 1, exp(-4 / 2)
    found = drift(before, before + torch.tensor([[1.0], [5]]), torch.zeros(1), sigma=1)
    assert found.item() == pytest.approx((near * 1 + far * 5) / (near + far))


def test_each_class_follows_the_known_shift_of_the_features_near_it():
    torch.manual_seed(0)
    centres, shifts = 100 * torch.randn(2, 1, 16), torch.randn(2, 1, 16)
    old = Prototypes.joined(
        [of_class(centre + torch.randn(50, 16), at, 3, 0.6) for at, centre in enumerate(centres)]
    )
    before = centres + 30 * torch.randn(2, 40, 16)  # So far off that exp() of every weight is 0.
    moved = compensated(old, before.flatten(0, 1), (before + shifts).flatten(0, 1), sigma=0.5)
    assert_close(moved.vectors - old.vectors, shifts[old.classes, 0], atol=1e-4, rtol=0)
    assert set(moved.compensations.tolist()) == {1}


def test_the_replay_loss_by_hand():
    old = Prototypes.fresh(torch.tensor([[0.5, 0.25, 0.25]]).log(), 0)
    parts = [(1, [0.1, 0.8, 0.1]), (BACKGROUND, [0.3, 0.3, 0.4])]
    new = Prototypes.joined([Prototypes.fresh(torch.tensor([p]).log(), index) for index, p in parts])
    loss = replay_loss(torch.nn.Identity(), old, new, Replay(background_weight=2))
    assert loss.item() == pytest.approx(-log(0.5) - 0.4 * log(0.8) - 2 * log(0.4))


@pytest.fixture
def lineage(tmp_path):
    """A base model with its prototypes, of which `ball` has one box, and its labels."""
    data = read(make_scenes(tmp_path / "scenes", 8))
    labels = split_step(data, ["arch", "ball", "star"], 0, "all")[1]
    labels = labels.filter((pl.col("class_name") != "ball") | pl.col("class_name").is_first_distinct())
    base = stock.saved(tmp_path / "base", stock.two_stage(2), [["arch", "ball"]])
    found, classes = extract(base, labels, AT_FC)
    found.write(tmp_path / "first", classes, "fc")
    (out := tmp_path / "with prototypes").mkdir()
    replay(base, tmp_path / "first", None, AT_FC, out)
    return out, labels


def test_a_global_prototype_is_the_mean_feature_of_its_real_boxes(lineage):
    model, labels = lineage
    stored = Prototypes.read(model / PROTOTYPES, ["arch", "ball"], "fc")
    assert set(stored.classes.tolist()) == {0, 1}
    for index, name in enumerate(["arch", "ball"]):
        features = of_boxes(folder.load(model)[1], labels.filter(class_name=name), "fc")
        assert_close(stored.vectors[stored.classes == index][0], features.mean(0), atol=1e-4, rtol=1e-4)
    with pytest.raises(UserError, match="other classes"):
        Prototypes.read(model / PROTOTYPES, ["ball", "arch"], "fc")


def test_features_follow_the_rows_whatever_batches_an_image_size_makes(lineage):
    model, labels = lineage
    for turn, image in enumerate(labels["image"].unique().sort()):
        Image.open(image).resize((96 + 64 * (turn % 2), 96)).save(image)
    detector = folder.load(model)[1]
    one_by_one = torch.cat([of_boxes(detector, row, "fc") for row in labels.iter_slices(1)])
    assert_close(of_boxes(detector, labels, "fc"), one_by_one, atol=0.05, rtol=0.02)


def test_a_shift_between_two_models_is_recovered_and_retraining_changes_the_classifier_alone(
    lineage, tmp_path
):
    previous, labels = lineage
    _, old = folder.load(previous)
    old.head.shared_fcs[1].bias.data += 100  # Every unit is then active, so a change of bias is a pure shift.
    stock.saved(previous, old, [["arch", "ball"]])
    student, shift = stock.two_stage(3), torch.rand(64)
    student.inherit(old.model.state_dict())
    student.head.shared_fcs[1].bias.data += shift
    model = stock.saved(tmp_path / "student", student, [["arch", "ball"], ["star"]])

    moved, classes = compensate(previous, model, labels, AT_FC)
    for change in moved.vectors - Prototypes.read(previous / PROTOTYPES, classes, "fc").vectors:
        assert_close(change, shift, atol=1e-3, rtol=0)

    moved.write(tmp_path / "old", classes, "fc")
    extract(model, labels, AT_FC)[0].write(tmp_path / "new", classes, "fc")
    (out := tmp_path / "final").mkdir()
    replay(model, tmp_path / "new", tmp_path / "old", Replay(layer="fc", lr=1e-6), out)
    before, after = (load_file(at / WEIGHTS) for at in (model, out))
    changed = {key for key in before if not before[key].equal(after[key])}
    assert changed == {"roi_head.bbox_head.fc_cls.weight", "roi_head.bbox_head.fc_cls.bias"}
    assert set(Prototypes.read(out / PROTOTYPES, classes, "fc").classes.tolist()) == {0, 1, 2}


def test_prototypes_of_roi_features_pass_through_the_head_before_retraining(lineage, tmp_path):
    (model, labels), settings = lineage, Replay(layer="roi")
    found, classes = extract(model, labels, settings)
    assert found.vectors.shape[1] == 64 * 7 * 7
    found.write(file := tmp_path / "roi", classes, "roi")
    with pytest.raises(UserError, match="of the layer roi"):
        replay(model, file, file, AT_FC, tmp_path)
    replay(model, file, file, settings, tmp_path)
    assert not folder.load(tmp_path)[1].head.fc_cls.bias.equal(folder.load(model)[1].head.fc_cls.bias)


def test_with_no_new_class_the_prototypes_are_carried_and_no_weight_changes(lineage, tmp_path):
    model, _ = lineage
    replay(model, None, model / PROTOTYPES, AT_FC, tmp_path)
    for name in (WEIGHTS, PROTOTYPES):
        assert_close(load_file(tmp_path / name), load_file(model / name), atol=0, rtol=0)
    with pytest.raises(UserError, match="no prototypes"):
        replay(model, None, None, AT_FC, tmp_path)


def test_a_one_stage_model_is_refused(tmp_path):
    with pytest.raises(UserError, match="needs faster_rcnn"):
        extract(stock.saved(tmp_path, stock.ours(), [["a", "b", "c"]]), pl.DataFrame(), AT_FC)
