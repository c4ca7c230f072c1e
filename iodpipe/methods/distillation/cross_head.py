"""The FaCHD loss (Algorithm 1). A distribution is log-probabilities of its classes, then the background."""

import torch
import torch.nn.functional as F
from torch import Tensor

from iodpipe.detectors.detector import LossTerm

OVERLAP_OF_R2 = 0.5


def combine(old: Tensor, intermediate: Tensor, on_new_object: Tensor) -> Tensor:
    """One distribution over both teachers' classes: [..., O + 1], [..., N + 1] → [..., O + N + 1].

    To each teacher the other's classes are background. In R1, away from the step's real boxes, the old
    teacher's word stands and the other only divides its background; in R2 it is the other way round.
    """
    old_background, new_background = old[..., -1:], intermediate[..., -1:]
    in_r2 = on_new_object[..., None]
    old_classes = old[..., :-1] + new_background.where(in_r2, 0)
    new_classes = intermediate[..., :-1] + old_background.where(~in_r2, 0)
    return torch.cat([old_classes, new_classes, old_background + new_background], dim=-1)


def cross_head_loss(targets: Tensor, predictions: Tensor, present: Tensor) -> LossTerm:
    """The mean of KL(target ‖ prediction) over the regions that are `present`."""
    divergence = F.kl_div(predictions, targets, reduction="none", log_target=True).sum(-1)
    return LossTerm((divergence * present).sum(), present.sum())
