"""Loss terms, element by element."""

import torch.nn.functional as F
from torch import Tensor

FOCAL_ALPHA = 0.25


def focal_cost(logits: Tensor) -> Tensor:
    """What the focal loss (γ = 2) gains when a score's target turns from 0 to 1."""
    p = logits.sigmoid()
    as_object, as_background = (1 - p).square() * F.softplus(-logits), p.square() * F.softplus(logits)
    return FOCAL_ALPHA * as_object - (1 - FOCAL_ALPHA) * as_background


def quality_focal_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """PseDet's equation 8 with β = 2: |target − p|² times the cross-entropy of p against the target."""
    entropy = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return (targets - logits.sigmoid()).square() * entropy


def distribution_focal_loss(logits: Tensor, distances: Tensor) -> Tensor:
    """Cross-entropy of [..., bins] logits against the two bins around a distance, [...], by nearness.

    A distance of 2.25 asks for 0.75 on bin 2 and 0.25 on bin 3.
    """
    below = distances.long()[..., None]
    log_p = logits.log_softmax(-1)
    return -log_p.gather(-1, below).lerp(log_p.gather(-1, below + 1), distances.frac()[..., None])[..., 0]


def softened_cross_entropy(logits: Tensor, classes: Tensor, quality: Tensor) -> Tensor:
    """The target puts q on the label's class and 1 − q on the background, the last of [..., classes + 1]."""
    log_p = logits.log_softmax(-1)
    return -log_p[..., -1].lerp(log_p.gather(-1, classes[..., None])[..., 0], quality)
