import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import mahalanobis
from torch.testing import assert_close
from torchvision.ops import box_iou

from iodpipe.detectors.junction import Junction, box_means, pairwise_iou
from iodpipe.methods.branches import fitting
from iodpipe.methods.branches.statistics import EXPOSURES, Described, Statistics, whitening

HERE, THERE = [0, 0, 32, 32], [32, 32, 64, 64]


def found(*rows):
    """Of (box, score, class) rows."""
    boxes, scores, classes = zip(*rows, strict=True)
    return torch.tensor([boxes]).float(), torch.tensor([scores]).float(), torch.tensor([classes])


def stages(here=1.0, there=1.0):
    """One channel on 64 × 64 pixels, with one value in HERE and another elsewhere."""
    maps = [torch.full((1, 1, side, side), there) for side in (16, 8, 4, 2)]
    for cells in maps:
        cells[..., : cells.shape[2] // 2, : cells.shape[3] // 2] = here
    return maps


def junction(classes=(2,)):
    """After two old classes. Its gate passes an appearance from 0 to 2, and its arbiter knows nothing."""
    made = Junction(2, list(classes), (1, 1))
    made.centres += 1
    made.whitening += 1
    made.limits[list(classes)], made.ratio_limit[:], made.surest[:] = 1, 1, 1
    return made


@given(st.integers(0, 1000))
def test_a_boxs_mean_is_that_of_its_pixels(seed):
    rng = torch.Generator().manual_seed(seed)
    cells = torch.randn(2, 3, 5, 6, generator=rng)
    start = torch.randint(10, (2, 4, 2), generator=rng)
    boxes = torch.cat([start, start + torch.randint(1, 11, start.shape, generator=rng)], dim=-1)
    pixels = cells.repeat_interleave(4, 2).repeat_interleave(4, 3)
    expected = [
        torch.stack([image[:, y1:y2, x1:x2].mean((1, 2)) for x1, y1, x2, y2 in own])
        for image, own in zip(pixels, boxes, strict=True)
    ]
    assert_close(box_means(cells, 4, boxes.float()), torch.stack(expected))
    assert_close(pairwise_iou(boxes[:1].float(), boxes[1:].float())[0], box_iou(*boxes.float()))


def test_the_gate_judges_each_box_by_its_own_region_and_never_an_old_one():
    old, new = found((THERE, 0.9, 0)), found((HERE, 0.8, 2), (THERE, 0.8, 2))
    assert junction()(stages(there=9.0), old, new)[1][0].tolist() == pytest.approx([0.9, 0.8, 0])


def test_the_gate_drops_a_box_that_is_nearer_to_an_old_class():
    own, new = junction(), found((HERE, 0.8, 2), (THERE, 0.8, 2))
    own.old_centres[0], own.old_whitening[0], own.known[0] = 2, 1, 1
    scores = own(stages(here=1.4, there=1.8), found((HERE, 0, 0)), new)[1]
    assert scores[0].tolist() == pytest.approx([0, 0.8, 0], abs=1e-6)


@pytest.mark.parametrize(("score", "kept"), [(0.6, 0.8), (0.9, 0)])
def test_an_unusually_sure_old_box_stands_in_for_its_class(score, kept):
    own, new = junction(), found((HERE, 0.8, 2), ([40, 40, 56, 56], 0.8, 2))
    own.surest[0] = 0.7
    scores = own(stages(here=1.2, there=1.8), found((THERE, score, 0)), new)[1]
    assert scores[0].tolist() == pytest.approx([score, 0.8, kept], abs=1e-6)


def test_the_arbiter_settles_only_rival_claims_of_classes_that_it_knows():
    old, new = found((HERE, 0.3, 0), (HERE, 0.3, 1), (THERE, 0.3, 0)), found((HERE, 0.6, 2))
    own = junction()
    own.known[[0, 2]] = 1
    own.weight[2] = math.log(3)  # The odds are 3 to 1 for the new class.
    assert own(stages(), old, new)[1][0].tolist() == pytest.approx([0.3 * (1 - 0.5 / 2), 0.3, 0.3, 0.6])
    own.weight *= -1
    assert own(stages(), old, new)[1][0].tolist() == pytest.approx([0.3, 0.3, 0.3, 0.6 * (1 - 0.5 / 2)])
    own.bars[0, 2] = 1.1
    assert own(stages(), old, new)[1][0].tolist() == pytest.approx([0.3, 0.3, 0.3, 0.6])


@pytest.mark.parametrize(
    ("score", "rival", "share"),
    [(0.4, 0.6, 1), (0.4, 0.7, 0.75), (0.4, 0.8, 0.5), (0.67, 1, 1), (0.06, 0.15, 0.75)],
)
def test_an_old_box_yields_only_to_a_much_surer_rival(score, rival, share):
    own = junction()
    own.known[:], own.weight[2] = 1, 100
    scores = own(stages(), found((HERE, score, 0)), found((HERE, rival, 2)))[1]
    assert scores[0].tolist() == pytest.approx([score * share, rival])


@pytest.mark.parametrize(("apart", "overruled"), [(1, 0), (5, 0.84), (10, 1)])
def test_the_arbiter_hardly_ever_overrules_a_true_box_however_alike_the_classes(apart, overruled):
    """Of the other class's boxes, it overrules those that lie over four deviations from this class."""
    torch.manual_seed(0)
    classes = torch.arange(4000) % 2
    features = torch.randn(4000, 3) + apart * classes[:, None] * torch.tensor([1, 0, 0])
    boxes = Described(classes, classes, torch.randn(4000, 1 + len(EXPOSURES), 1), features, classes)
    fitting.fit_arbiter(own := Junction(1, [1], (1, 3)), Statistics.of(boxes, 2))
    passes = (features @ own.weight.T + own.bias).diff()[:, 0] > own.bars[0, 1]
    assert passes[classes == 0].float().mean() < 0.005
    assert passes[classes == 1].float().mean() == pytest.approx(overruled, abs=0.03)


def test_a_relearned_class_is_averaged_where_the_branch_knows_the_look():
    old = found((HERE, 0.9, 0), (THERE, 0.9, 0), (HERE, 0.5, 1))
    boxes, scores, _ = junction([0])(stages(there=9.0), old, found(([0, 0, 32, 28], 0.3, 0)))
    assert scores[0].tolist() == pytest.approx([0.6, 0.9, 0.5, 0])
    assert boxes[0, :2].tolist() == [[0, 0, 32, 31], THERE]


def test_whitening_gives_the_mahalanobis_distance():
    rows = torch.randn(50, 4, generator=torch.Generator().manual_seed(0)) @ torch.ones(4, 4).triu()
    covariance = (rows.T @ rows / 50).numpy()
    shrunk = 0.9 * covariance + 0.1 * np.eye(4) * covariance.trace() / 4
    expected = mahalanobis(rows[0], np.zeros(4), np.linalg.inv(shrunk))
    assert (rows[0] @ whitening(rows.T @ rows / 50, 0.1)).norm().item() == pytest.approx(expected, rel=1e-4)


def described(index, looks):
    """One box in each image."""
    count = len(looks)
    return Described(
        torch.full((count,), index), torch.arange(count), looks, torch.ones(count, 1), torch.zeros(count, 2)
    )


def fitted(old, new):
    """Gives the share of its score that the gate leaves a box of each appearance."""
    own, boxes = Junction(1, [1], (64, 1)), described(1, new)
    statistics = Statistics.of(described(0, old), 1).completed(boxes, 2)
    fitting.fit_gate(own, boxes, statistics, statistics.known)

    def passed(looks):
        classes = torch.ones(looks.shape[:2]).long()
        others = None, torch.zeros(classes.shape), classes - 1
        return (own.familiarity(looks, classes) * own.novelty(looks, classes, looks, others)).mean()

    return passed


@pytest.mark.parametrize("count", [1, 2, 5, 300])
def test_the_gate_passes_unseen_boxes_however_few_it_was_fitted_to(count):
    torch.manual_seed(0)
    old, new, unseen = torch.randn(3, 500, 1 + len(EXPOSURES), 64) * torch.linspace(0.1, 2, 64)
    passed = fitted(old, new[:count])
    assert passed(unseen) > 0.98
    assert count < 5 or passed(unseen + 5) < 0.01


def test_the_gate_tells_a_narrow_old_class_from_a_broad_new_one_around_it():
    torch.manual_seed(0)
    old, unseen_old, new, unseen_new = torch.randn(4, 300, 1 + len(EXPOSURES), 64)
    passed = fitted(old / 3 + 0.5, new)
    assert passed(unseen_old / 3 + 0.5) < 0.01 < 0.98 < passed(unseen_new)


def test_a_classs_statistics_stay_as_they_were_first_measured(tmp_path):
    first, second = torch.randn(2, 20, 1 + len(EXPOSURES), 4, generator=torch.Generator().manual_seed(0))
    Statistics.read(tmp_path).completed(described(1, first), 2).write(tmp_path)
    later = Statistics.read(tmp_path).completed(described(1, second), 3).completed(described(2, second), 3)
    assert later.known.tolist() == [1, 2]
    assert_close(later.centres, torch.stack([torch.zeros(4), first.mean((0, 1)), second.mean((0, 1))]))
