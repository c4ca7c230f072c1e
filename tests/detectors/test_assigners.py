import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_iou, generalized_box_iou

from iodpipe.detectors.boxes import from_sides, giou, iou
from iodpipe.detectors.detector import Targets
from iodpipe.detectors.gfl import assigners
from iodpipe.detectors.gfl.assigners import assign, dynamic_cost
from iodpipe.detectors.gfl.model import STRIDES, _grid
from tests.detectors import stock


def problem(seed):
    _, _, sizes, targets = stock.batch(seed, sizes=[(96, 64), (60, 64)], counts=(5, 3))
    grid = _grid(
        [torch.empty(2, 1, math.ceil(64 / stride), math.ceil(96 / stride)) for stride in STRIDES], sizes
    )
    rng = torch.Generator().manual_seed(seed)
    logits = torch.randn(2, len(grid.points), stock.CLASSES, generator=rng)
    return (
        grid,
        targets,
        logits,
        from_sides(grid.points, 30 * torch.rand(2, len(grid.points), 4, generator=rng)),
    )


def owners(targets, points, won):
    pairs = [((int(targets.image[box]), int(points[box, k])), box) for box, k in won.nonzero().tolist()]
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


def dynamic_by_loops(grid, targets, logits, predicted):
    claims = {}
    for index, (box, kind, *_, image) in enumerate(zip(*targets, strict=True)):
        x1, y1, x2, y2 = box.tolist()
        overlaps, options = box_iou(predicted[image], box[None])[:, 0].tolist(), []
        for point, (x, y) in enumerate(grid.points.tolist()):
            if x1 < x < x2 and y1 < y < y2:
                p = logits[image, point, kind].sigmoid().item()
                focal = -0.25 * (1 - p) ** 2 * math.log(p) + 0.75 * p**2 * math.log(1 - p)
                d = math.dist((x, y), ((x1 + x2) / 2, (y1 + y2) / 2)) / (4 * grid.strides[point].item())
                options.append((focal - 2 * math.log(overlaps[point]) + 0.001 * 10**d, point))
        k = max(1, int(sum(sorted(overlaps[point] for _, point in options)[-13:])))
        for cost, point in sorted(options)[:k]:
            claims.setdefault((int(image), point), []).append((cost, index))
    return {slot: min(bids)[1] for slot, bids in claims.items()}


def test_the_dynamic_cost_by_hand():
    # p = 0.5 gives (0.25 − 0.75) × 0.25 × ln 2; IoU 0.5 gives 2 ln 2; eight strides give 0.001 × 10².
    cost = dynamic_cost(torch.tensor(0.0), torch.tensor(0.5), torch.tensor(8.0))
    assert cost.item() == pytest.approx(-0.125 * math.log(2) + 2 * math.log(2) + 0.1)


@given(st.integers(0, 10_000))
def test_the_dynamic_assigner_equals_plain_loops(seed):
    grid, targets, logits, predicted = problem(seed)
    found = owners(targets, *assign("dynamic", grid, targets, logits, predicted))
    assert found == dynamic_by_loops(grid, targets, logits, predicted)


@pytest.mark.parametrize("name", ["atss", "dynamic"])
def test_chunks_change_nothing_and_a_repeated_box_wins_nothing(name, monkeypatch):
    grid, targets, logits, predicted = problem(0)
    expected = owners(targets, *assign(name, grid, targets, logits, predicted))
    monkeypatch.setattr(assigners, "_PAIRS_AT_ONCE", 3 * len(grid.points))
    doubled = Targets(*(torch.cat([column, column]) for column in targets))
    assert owners(doubled, *assign(name, grid, doubled, logits, predicted)) == expected != {}


@given(st.integers(0, 10_000))
def test_overlaps_equal_torchvisions(seed):
    boxes = stock.batch(seed)[-1].boxes
    torch.testing.assert_close(iou(boxes[:, None], boxes), box_iou(boxes, boxes))
    torch.testing.assert_close(giou(boxes[:, None], boxes), generalized_box_iou(boxes, boxes))
