from math import log

import pytest
import torch

from iodpipe.detectors.losses import distribution_focal_loss, quality_focal_loss


@pytest.mark.parametrize(
    ("p", "target", "expected"),
    [(0.5, 0, 0.25 * log(2)), (0.8, 0.3, -0.25 * (0.3 * log(0.8) + 0.7 * log(0.2))), (0.4, 0.4, 0)],
)
def test_equation_8(p, target, expected):
    loss = quality_focal_loss(torch.tensor(p).logit(), torch.tensor(float(target)))
    assert loss.item() == pytest.approx(expected, abs=1e-6)


def test_distribution_focal_loss():
    loss = distribution_focal_loss(torch.tensor([0.1, 0.2, 0.3, 0.4]).log(), torch.tensor(2.25))
    assert loss.item() == pytest.approx(-0.75 * log(0.3) - 0.25 * log(0.4))
