"""Joining a branch's boxes to those of the model before it, by what the frozen backbone sees in each box.

Exports carry a copy, so this imports nothing of ours. B is the batch, and K its boxes for each image, padded
with a score of 0. `stages` are the backbone's four maps.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Boxes = tuple[Tensor, Tensor, Tensor]
"""Corners [B, K, 4], scores [B, K] and classes [B, K]."""

SAME_OBJECT_IOU = 0.5
GATE_SLOPE = 16.0  # A box 10% past the gate's limit keeps a fifth of its score.
FAR = 1e6
LEAST_SHARE = 0.5  # Of a box's score, however sure the arbiter is of its rival.
FULL_CLAIM = 0.3  # A rival with a lower score has that much less to say.
OUTSCORED = (1.5, 2.0)  # A rival counts against an old box from 1.5 times its score, and fully from 2.


def box_means(cells: Tensor, stride: int, boxes: Tensor) -> Tensor:
    """The mean of a map [B, C, H, W] inside each of [B, K, 4] boxes, counting parts of cells: [B, K, C]."""

    def shares(start: Tensor, stop: Tensor, count: int) -> Tensor:
        edges = torch.arange(count, device=start.device)
        covered = (stop[..., None] - edges).clamp(0, 1) - (start[..., None] - edges).clamp(0, 1)
        return covered / covered.sum(-1, keepdim=True).clamp(min=1e-6)

    x1, y1, x2, y2 = (boxes / stride).unbind(-1)
    weights = shares(y1, y2, cells.shape[2])[..., None] * shares(x1, x2, cells.shape[3])[..., None, :]
    return weights.flatten(2) @ cells.permute(0, 2, 3, 1).flatten(1, 2).float()


def appearance(stages: Sequence[Tensor], boxes: Tensor) -> Tensor:
    """Colours and textures, from the first stage. Deeper ones also see the scene around the box."""
    return box_means(F.avg_pool2d(stages[0], 2), 8, boxes)


def semantics(stages: Sequence[Tensor], boxes: Tensor, projection: Tensor | None = None) -> Tensor:
    """The kind of object, from the last stage. A `projection` [N, C] is cheapest before the mean."""
    cells, stride = stages[3].float(), 4 * stages[0].shape[3] // stages[3].shape[3]
    cells = cells.sign() * cells.abs().sqrt()
    return box_means(
        cells if projection is None else F.conv2d(cells, projection[..., None, None]), stride, boxes
    )


def pairwise_iou(first: Tensor, second: Tensor) -> Tensor:
    """[B, K, 4] and [B, L, 4] → [B, K, L]."""
    a, b = first[:, :, None], second[:, None]
    overlap = (torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])).clamp(min=0)
    shared, own, other = (sides[..., 0] * sides[..., 1] for sides in (overlap, _sides(a), _sides(b)))
    return shared / (own + other - shared).clamp(min=1e-6)


def _sides(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def side_by_side(old: Boxes, new: Boxes) -> Boxes:
    boxes, scores, classes = (torch.cat(pair, dim=1) for pair in zip(old, new, strict=True))
    return boxes, scores, classes


def renumbered(found: Boxes, indices: Sequence[int]) -> Boxes:
    """A class gets its new index, and −1 drops it. Of merged classes' boxes on one object, the best stays."""
    if not indices:
        return found
    boxes, scores, old = found
    classes = torch.tensor(indices, device=old.device)[old]
    merged = (classes[..., None] == classes[:, None]) & (old[..., None] != old[:, None])
    outscored = (
        merged & (scores[..., None] < scores[:, None]) & (pairwise_iou(boxes, boxes) > SAME_OBJECT_IOU)
    )
    return boxes, scores * (classes >= 0) * (1 - outscored.float().amax(2)), classes.clamp(min=0)


def within(values: Tensor, limits: Tensor | float) -> Tensor:
    """1 up to the limit, and falling to 0 past it."""
    return (-GATE_SLOPE * (values / limits - 1).clamp(min=0)).exp()


class Junction(nn.Module):
    """Its rows are the classes that the model has with this branch, or had before. `fitting.py` fills it."""

    centres: Tensor
    whitening: Tensor
    limits: Tensor
    old_centres: Tensor
    old_whitening: Tensor
    ratio_limit: Tensor
    surest: Tensor
    weight: Tensor
    bias: Tensor
    bars: Tensor
    known: Tensor

    def __init__(self, old_classes: int, classes: list[int], channels: Sequence[int]) -> None:
        """The branch has these `classes`. `channels` are those of the backbone's first and last stage."""
        super().__init__()
        self.old_classes, self.relearns = old_classes, min(classes) < old_classes
        num_classes, (first, last) = max(old_classes, max(classes) + 1), channels
        shapes = {
            # The gate: a Gaussian of each class's appearance, with a limit of 0 if the branch lacks it.
            "centres": (num_classes, first),
            "whitening": (first, first),
            "limits": (num_classes,),
            # The same of the old classes that are `known`, and the score that makes a box an example.
            "old_centres": (old_classes, first),
            "old_whitening": (old_classes, first, first),
            "ratio_limit": (1,),
            "surest": (old_classes,),
            # The arbiter: a linear discriminant of the semantics, for the classes that are `known`.
            "weight": (num_classes, last),
            "bias": (num_classes,),
            "bars": (old_classes, num_classes),
            "known": (num_classes,),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))

    def forward(self, stages: Sequence[Tensor], old: Boxes, new: Boxes) -> Boxes:
        """`old` are the boxes of the model before, and `new` the branch's."""
        both = appearance(stages, torch.cat([old[0], new[0]], dim=1))
        old_looks, new_looks = both[:, : old[0].shape[1]], both[:, old[0].shape[1] :]
        passed = self.familiarity(new_looks, new[2]) * self.novelty(new_looks, new[2], old_looks, old)
        new = new[0], new[1] * passed, new[2]
        if self.relearns:
            old, new = self.averaged(self.familiarity(old_looks, old[2]), old, new)
        old_share, new_share = self.arbitrate(stages, old, new)
        return side_by_side((old[0], old[1] * old_share, old[2]), (new[0], new[1] * new_share, new[2]))

    def distance(self, looks: Tensor, classes: Tensor) -> Tensor:
        """From each of [..., C] appearances to its class's Gaussian."""
        return ((looks - self.centres[classes]) @ self.whitening).norm(dim=-1)

    def old_distance(self, looks: Tensor) -> Tensor:
        """From each of [B, K, C] appearances to the nearest old class's Gaussian: [B, K]."""
        distances = ((looks[:, None] - self.old_centres[:, None]) @ self.old_whitening).norm(dim=-1)
        return (distances + FAR * (1 - self.known[: self.old_classes, None])).amin(1).clamp(min=1e-6)

    def familiarity(self, looks: Tensor, classes: Tensor) -> Tensor:
        """1 for a box that looks like its class's training boxes, and otherwise down to 0: [B, K]."""
        limits = self.limits[classes]
        return within(self.distance(looks, classes), limits.clamp(min=1e-6)) * (limits > 0)

    def novelty(self, looks: Tensor, classes: Tensor, old_looks: Tensor, old: Boxes) -> Tensor:
        """1 for a box that looks more like its new class than like anything old, and otherwise down to 0.

        A bare checkpoint brings no Gaussians. Its boxes in the same image stand in for them, if they are
        surer than their class ever was in the step's images. A class whose gate is open passes here too.
        """
        _, old_scores, old_classes = old
        own = self.distance(looks, classes)
        examples = old_scores > self.surest[old_classes]
        apart = ((looks @ self.whitening)[:, :, None] - (old_looks @ self.whitening)[:, None]).norm(dim=-1)
        nearest = (apart + FAR * ~examples[:, None]).amin(2).clamp(min=1e-6)
        passed = within(own / self.old_distance(looks), self.ratio_limit) * within(own, nearest)
        return torch.where((classes < self.old_classes) | (self.limits[classes] > FAR), 1, passed)

    def averaged(self, familiar: Tensor, old: Boxes, new: Boxes) -> tuple[Boxes, Boxes]:
        """For a class that both have, the mean of their boxes and scores, where the old box is `familiar`.

        Scores of 0.8 and 0.6 on one object give 0.7, and a box that only one of them finds keeps half.
        """
        (old_boxes, old_scores, old_classes), (new_boxes, new_scores, new_classes) = old, new
        old_scores = old_scores * (1 - familiar / 2)
        new_scores = new_scores * (1 - (new_classes < self.old_classes) / 2)
        same = pairwise_iou(old_boxes, new_boxes) > SAME_OBJECT_IOU
        same = same & (old_classes[..., None] == new_classes[:, None])
        strength = same * old_scores[..., None] * new_scores[:, None]
        pairs = (strength > 0) & (strength == strength.amax(1, keepdim=True))
        pairs = (pairs & (strength == strength.amax(2, keepdim=True))).float()
        added = pairs @ new_scores[..., None]
        total = old_scores[..., None] + added
        mean = old_boxes + (pairs @ new_boxes - old_boxes) * added / total.clamp(min=1e-6)
        return (mean, total[..., 0], old_classes), (new_boxes, new_scores * (1 - pairs.amax(1)), new_classes)

    def arbitrate(self, stages: Sequence[Tensor], old: Boxes, new: Boxes) -> tuple[Tensor, Tensor]:
        """The share of its score that each box keeps, where an old and a new class claim one object.

        A box keeps all, unless the discriminant prefers a rival's class by more than the pair's bar. An old
        box must be outscored too: the statistics know nothing of an old object in a new setting.
        """
        (old_boxes, old_scores, old_classes), (new_boxes, new_scores, new_classes) = old, new
        logits = semantics(stages, new_boxes, self.weight) + self.bias
        of_old = logits.mT.gather(1, old_classes[..., None].expand(-1, -1, logits.shape[1]))
        lead = logits.gather(2, new_classes[..., None]).mT - of_old
        old_claims = (old_scores * self.known[old_classes] / FULL_CLAIM).clamp(max=1)[..., None]
        new_claims = (new_scores * self.known[new_classes] / FULL_CLAIM).clamp(max=1)[:, None]
        new_claims = new_claims * (new_classes >= self.old_classes)[:, None]
        rivals = (pairwise_iou(old_boxes, new_boxes) > SAME_OBJECT_IOU) & (old_claims * new_claims > 0)
        bar = self.bars[old_classes[..., None], new_classes[:, None]]
        start, full = OUTSCORED
        ratios = new_scores[:, None] / old_scores[..., None].clamp(min=1e-6)
        new_claims = new_claims * ((ratios - start) / (full - start)).clamp(0, 1)
        old_loss = (rivals * new_claims * ((lead - bar) / 2).tanh().clamp(min=0)).amax(2)
        new_loss = (rivals * old_claims * ((-lead - bar) / 2).tanh().clamp(min=0)).amax(1)
        return 1 - (1 - LEAST_SHARE) * old_loss, 1 - (1 - LEAST_SHARE) * new_loss
