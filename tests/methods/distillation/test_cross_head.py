from math import log

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from iodpipe.data import images
from iodpipe.data.augmentation import Drawn
from iodpipe.data.split import split_step
from iodpipe.detectors.faster_rcnn.matching import Padded
from iodpipe.messages.errors import UserError
from iodpipe.methods.distillation import cache, student
from iodpipe.methods.distillation.cross_head import combine, cross_head_loss
from iodpipe.methods.distillation.student import DistilledStudent
from iodpipe.methods.distillation.teachers import Regions, Teachers
from iodpipe.training.batches import Batches
from tests.detectors import stock
from tests.samples import make_scenes, read

OLD, INTERMEDIATE = torch.tensor([0.5, 0.1, 0.4]), torch.tensor([0.75, 0.25])


@pytest.mark.parametrize(
    ("in_r2", "expected"), [(False, [0.5, 0.1, 0.3, 0.1]), (True, [0.125, 0.025, 0.75, 0.1])]
)
def test_the_targets_by_hand(in_r2, expected):
    assert combine(OLD.log(), INTERMEDIATE.log(), torch.tensor(in_r2)).exp().tolist() == pytest.approx(
        expected
    )
    assert sum(expected) == pytest.approx(1)


@given(st.integers(0, 10_000), st.sampled_from([1, 100]))
def test_every_target_sums_to_1_even_for_certain_teachers(seed, sharpness):
    rng = torch.Generator().manual_seed(seed)
    old, new = ((sharpness * torch.randn(20, width, generator=rng)).log_softmax(1) for width in (4, 3))
    targets = combine(old, new, torch.arange(20) < 10)
    assert targets.isfinite().all()
    assert targets.exp().sum(1).tolist() == pytest.approx([1] * 20, abs=1e-5)


def test_the_loss_by_hand():
    targets = torch.tensor([[0.5, 0.5], [0.9, 0.1], [0.9, 0.1]]).log()
    predictions = torch.tensor([[0.25, 0.75], [0.9, 0.1], [0.1, 0.9]]).log()
    loss = torch.div(*cross_head_loss(targets, predictions, torch.tensor([True, True, False])))
    assert loss.item() == pytest.approx((0.5 * log(2) + 0.5 * log(2 / 3) + 0) / 2)


def models():
    return stock.two_stage(3, seed=0).eval(), stock.two_stage(2, seed=1), stock.two_stage(1, seed=2)


def distilled(own, old, intermediate, counts=(6, 0, 3)):
    _, pixels, sizes, targets = stock.batch(0, counts=counts)
    return DistilledStudent(own, Teachers(old, intermediate), 1).loss(pixels, sizes, targets)


def test_the_loss_is_zero_when_all_three_share_a_backbone():
    own, old, intermediate = models()
    assert distilled(own, old, intermediate)["loss_distill"] > 0.01
    for teacher in (old, intermediate):
        teacher.model.backbone, teacher.model.neck = own.model.backbone, own.model.neck
    assert distilled(own, old, intermediate)["loss_distill"].item() == pytest.approx(0, abs=1e-6)


def test_the_gradient_reaches_the_backbone_and_neck_and_no_head():
    own, old, intermediate = models()
    distilled(own, old, intermediate)["loss_distill"].backward()
    reached = {
        name.split(".")[0] for name, p in own.model.named_parameters() if p.grad is not None and p.grad.any()
    }
    assert reached == {"backbone", "neck"}
    assert all(p.grad is None for teacher in (old, intermediate) for p in teacher.parameters())


def test_only_real_boxes_put_a_region_in_r2(monkeypatch):
    seen = []
    monkeypatch.setattr(student, "combine", lambda *args: seen.append(args[2]) or combine(*args))
    own, old, intermediate = models()
    _, pixels, sizes, _ = stock.batch(0, sizes=[(96, 96)], counts=[0])
    labels = stock.real_targets(
        torch.tensor([[0.0, 0, 20, 20], [50, 50, 70, 70]]), *[torch.tensor([0, 0])] * 2
    )
    truth = Padded.of(labels._replace(real=torch.tensor([True, False])), 1)
    for box, expected in [([0, 0, 20, 11], True), ([0, 0, 20, 10], False), ([50, 50, 70, 70], False)]:
        regions = Regions(
            torch.tensor([[box]]),
            torch.tensor([[True]]),
            OLD.log()[None, None],
            INTERMEDIATE.log()[None, None],
        )
        DistilledStudent(own, Teachers(old, intermediate), 1).distillation(
            own.pyramid(pixels, sizes), truth, regions
        )
        assert seen[-1].item() == expected


def test_images_with_no_proposal_or_no_box_work():
    own, old, intermediate = models()
    for detector in (own, old):
        detector.model.rpn_head.rpn_reg.bias.data[0::4] = 1000  # Every proposal leaves the image.
    losses = distilled(own, old, intermediate, counts=(0, 0, 0))
    sum(losses.values()).backward()
    assert (losses["loss_distill"], losses["loss_cls"]) == (0, 0)
    assert all(p.grad.isfinite().all() for p in own.parameters())
    assert not own.detect(*stock.batch(0)[1:3]).scores.any()


def test_cached_and_live_teachers_give_the_same_loss_on_plain_and_mirrored_images(tmp_path, monkeypatch):
    monkeypatch.setattr(student, "DRAWN_REGIONS", 128)  # All of them: near-ties may be ordered differently.
    own, old, intermediate = models()
    data = read(make_scenes(tmp_path / "scenes", 12))
    folders = (
        stock.saved(tmp_path / "old", old, [["a", "b"]]),
        stock.saved(tmp_path / "new", intermediate, [["star"]]),
    )
    cache.write(
        tmp_path, Teachers.load(*folders, torch.device("cpu")), images.listed(tmp_path / "scenes")[::-1]
    )

    recipe = own.recipe.overridden({"epochs": 2})
    batches = Batches(split_step(data, ["star"], 1, "all")[1], ["a", "b", "star"], recipe, seed=0)
    batches.regions = cache.CachedRegions([tmp_path], batches, old.recipe)
    assert set(np.concatenate([batches.arrange(epoch)[1] for epoch in (0, 1)])) == {False, True}
    learner = DistilledStudent(own, Teachers(old, intermediate), 1)
    for iteration in range(len(batches)):
        batch = batches[iteration]
        cached, live = (learner.loss(*one)["loss_distill"].item() for one in (batch, batch[:3]))
        assert cached == pytest.approx(live, rel=2e-3)
        assert live > 0.01
    batches.paths[0] = "other.jpg"
    with pytest.raises(UserError, match="no teacher targets for other"):
        cache.CachedRegions([tmp_path], batches, old.recipe)


@pytest.mark.parametrize("format_1", [False, True])
def test_cached_regions_are_in_the_students_pixels(tmp_path, format_1):
    own, old, intermediate = models()
    labels = split_step(read(make_scenes(tmp_path / "scenes", 4)), ["star"], 1, "all")[1]
    cache.write(tmp_path, Teachers(old, intermediate), images.listed(tmp_path / "scenes"))
    if format_1:
        pl.read_parquet(tmp_path / cache.IMAGES).select("image").write_parquet(tmp_path / cache.IMAGES)
    same, double = (
        cache.CachedRegions(
            [tmp_path], Batches(labels, ["star"], own.recipe.overridden(size), 0), old.recipe
        )(np.array([0]), [Drawn((0, 0, 1, 1), (1, 1), hflip=True)]).boxes
        for size in ({}, {"image_size": 2 * own.recipe.image_size})
    )
    assert same.max() > 10 and torch.allclose(double, 2 * same)


@pytest.mark.parametrize("hflip", [False, True])
def test_cached_regions_follow_a_crop(tmp_path, hflip):
    own, old, intermediate = models()
    labels = split_step(read(make_scenes(tmp_path / "scenes", 4)), ["star"], 1, "all")[1]
    cache.write(tmp_path, Teachers(old, intermediate), images.listed(tmp_path / "scenes"))
    batches = Batches(labels, ["star"], own.recipe.overridden({"augment": {"crop": 1}}), 0)
    regions, (width, height) = cache.CachedRegions([tmp_path], batches, old.recipe), batches.sizes[0]
    whole, left = (
        regions(np.array([0]), [Drawn((0, 0, right, height), (right, height), hflip)])
        for right in (width, width // 2)
    )
    expected = (whole.boxes - torch.tensor([1, 0, 1, 0]) * hflip * (width - width // 2)).clamp(min=0)
    expected[..., ::2].clamp_(max=width // 2)
    assert 0 < left.present.sum() < whole.present.sum()
    assert torch.allclose(left.boxes[left.present], expected[left.present], atol=1e-3)
