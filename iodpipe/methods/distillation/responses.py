"""The losses of ERD (Feng et al., 2022) and LwF. B is the batch, N the points and O the old classes."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import batched_nms

DEVIATIONS = 2
NMS_IOU = 0.005
TEMPERATURE = 10
BOX_WEIGHT = 0.25


def outstanding(values: Tensor, valid: Tensor) -> Tensor:
    """ERD's elastic selection, [B, N]: the `valid` points over their image's mean + 2 sample deviations."""
    count = valid.sum(1, keepdim=True)
    centred = (values - (values * valid).sum(1, keepdim=True) / count) * valid
    deviation = (centred.square().sum(1, keepdim=True) / (count - 1).clamp(min=1)).sqrt()
    return centred > DEVIATIONS * deviation


def after_nms(chosen: Tensor, boxes: Tensor, logits: Tensor) -> Tensor:
    """Those of the `chosen` points, [B, N], whose boxes survive NMS within their best class."""
    kept = torch.zeros_like(chosen)
    for image, own in enumerate(chosen):
        points = own.nonzero()[:, 0]
        scores, classes = logits[image, points].max(-1)
        # torchvision parts the classes by an offset, which is too short for negative corners.
        corners = boxes[image, points] - boxes[image].min()
        kept[image, points[batched_nms(corners, scores, classes, NMS_IOU)]] = True
    return kept


def class_loss(student: Tensor, teacher: Tensor, chosen: Tensor) -> Tensor:
    """Each image's mean squared error of [B, N, O] logits at its `chosen` points, or 0 without any: [B]."""
    errors = (student - teacher).square().mean(-1)
    return (errors * chosen).sum(1) / chosen.sum(1).clamp(min=1)


def side_divergence(student: Tensor, teacher: Tensor) -> Tensor:
    """T² × KL(teacher ‖ student) at the temperature T, averaged over the bins: [..., bins] → [...]."""
    log_q, log_p = ((logits / TEMPERATURE).log_softmax(-1) for logits in (student, teacher))
    return TEMPERATURE**2 * F.kl_div(log_q, log_p, reduction="none", log_target=True).mean(-1)


def box_loss(student: Tensor, teacher: Tensor, student_logits: Tensor) -> Tensor:
    """ERD's box term of K points' side logits, [K, 4, bins]. Each weighs as its best old class, [K, O]."""
    weights = student_logits.detach().amax(-1).sigmoid()
    return BOX_WEIGHT * (weights * side_divergence(student, teacher).mean(-1)).sum()
