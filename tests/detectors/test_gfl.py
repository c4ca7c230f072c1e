import math

import pytest
import torch
from torch.testing import assert_close

from iodpipe.detectors.detector import Detector, Targets
from iodpipe.detectors.gfl.assigners import Grid
from iodpipe.detectors.gfl.model import BINS, GFL, dense_loss
from iodpipe.detectors.registry import DETECTORS
from iodpipe.messages.errors import UserError
from tests.detectors import stock
from tests.samples import tiny_recipe


@pytest.mark.parametrize(
    ("seed", "counts"), [(0, (6, 0, 3)), (1, (25, 9, 14)), (2, (1, 1, 1)), (3, (0, 0, 0))]
)
def test_loss_and_gradients_equal_stock_gfls_when_q_is_1(seed, counts):
    detector = stock.ours(seed=seed)
    stock.assert_same_loss_and_gradients(detector, stock.twin(detector), seed, counts)


def test_detections_equal_stock_gfls():
    detector = stock.ours().eval()
    detector.model.bbox_head.gfl_cls.bias.data += 2
    stock.assert_same_detections(detector, stock.twin(detector))


@pytest.mark.parametrize("q", [1, 0.5, 0.1])
def test_equation_5_by_hand(q):
    # One point, at (16, 16), predicts the box 8, 8, 24, 24 with p = 0.75. Its label is twice as wide.
    grid = Grid(torch.tensor([[16.0, 16.0]]), torch.tensor([8.0]), [1], torch.tensor([[True]]))
    side_logits = torch.zeros(1, 1, 4, BINS).index_fill(3, torch.tensor(1), 30)
    targets = stock.real_targets(torch.tensor([[0.0, 8, 32, 24]]), torch.tensor([0]), torch.tensor([0]))
    targets = targets._replace(quality=torch.tensor([q]))
    losses = dense_loss(torch.full((1, 1, 1), math.log(3)), side_logits, grid, targets, "dynamic")
    losses = {name: term.total / term.count.clamp(min=1) for name, term in losses.items()}

    target = q * 0.5
    entropy = -(target * math.log(0.75) + (1 - target) * math.log(0.25))
    assert losses["loss_cls"].item() == pytest.approx((0.75 - target) ** 2 * entropy)
    # Neither box term knows of q. Two of the four sides put e^−30 on the right bin.
    assert losses["loss_bbox"].item() == pytest.approx(2 * 0.75 * (1 - 0.5))
    assert losses["loss_dfl"].item() == pytest.approx(0.25 * 0.75 * (30 + 0 + 30 + 0) / 4)


@pytest.mark.parametrize("assigner", ["atss", "dynamic"])
def test_loss_and_decoding_never_read_a_value_on_the_host(assigner):
    """The meta device has shapes but no values, so a host sync, or a tensor on the wrong device, fails."""
    detector = stock.ours(assigner)
    _, pixels, sizes, targets = stock.batch(0)
    logits, side_logits, grid = detector.outputs(pixels, sizes)
    grid = Grid(grid.points.to("meta"), grid.strides.to("meta"), grid.per_level, grid.valid.to("meta"))
    targets = Targets(*(column.to("meta") for column in targets))
    losses = dense_loss(logits.to("meta"), side_logits.to("meta"), grid, targets, assigner)
    assert [(part.shape, part.is_meta) for term in losses.values() for part in term] == [((), True)] * 6


def test_growing_the_head_leaves_the_old_outputs_unchanged():
    old, grown = stock.ours(classes=3).eval(), Detector.build("gfl", tiny_recipe(), 8, "atss").eval()
    grown.inherit(old.model.state_dict())
    _, pixels, sizes, _ = stock.batch(0)
    (old_logits, old_sides, _), (logits, sides, _) = old.outputs(pixels, sizes), grown.outputs(pixels, sizes)
    assert_close(logits[..., :3], old_logits)
    assert torch.equal(sides, old_sides)

    layer = grown.model.bbox_head.gfl_cls
    assert layer.weight[3:].std().item() == pytest.approx(0.01, rel=0.1)
    assert layer.bias[3:].sigmoid().tolist() == pytest.approx([0.01] * 5)


@pytest.mark.parametrize(
    "damage",
    [
        lambda state: state.pop("bbox_head.gfl_cls.bias"),
        lambda state: state.update({"bbox_head.unknown.weight": torch.zeros(1)}),
        lambda state: state.update({"bbox_head.gfl_cls.weight": torch.zeros(3, 5, 3, 3)}),
    ],
)
def test_a_head_that_does_not_fit_is_an_error(damage):
    state = stock.ours().model.state_dict()
    damage(state)
    with pytest.raises(UserError, match="bbox_head"):
        stock.ours(classes=5).inherit(state)


def test_the_paper_recipe_is_the_model_that_mmdet_ships():
    from mmdet.registry import MODELS

    ours = GFL(DETECTORS["gfl"].recipes["paper"], 80, "atss").model
    assert stock.layout(ours) == stock.layout(MODELS.build(stock.shipped_config().model))


def test_an_op_without_a_stand_in_names_itself():
    from mmcv.ops import soft_nms

    with pytest.raises(NotImplementedError, match="softnms"):
        soft_nms(torch.tensor([[0.0, 0, 1, 1]]), torch.ones(1))


def test_a_narrow_image_gives_no_gradient_to_weights_that_see_only_padding():
    detector = Detector.build("gfl", tiny_recipe(), stock.CLASSES, "atss").place(torch.device("cpu"))
    _, *batch = stock.batch(0, [(60, 200)] * 8, [2] * 8)
    for _ in range(3):
        sum(detector.loss(*batch).values()).backward()
    assert not detector.model.neck.fpn_convs[-1].conv.weight.grad[..., [0, 2]].any()
