"""A base model with its branches, which runs the shared backbone once."""

from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import nms

from iodpipe.config.recipes import Recipe
from iodpipe.config.views import USUAL_OUTPUT
from iodpipe.detectors import branch_backbone, folder, resizing
from iodpipe.detectors.backbones import stage_channels
from iodpipe.detectors.boxes import clip
from iodpipe.detectors.card import BRANCH_BACKBONE, BRANCHES, BranchCard, Card
from iodpipe.detectors.detector import Detections, Detector
from iodpipe.detectors.foreign import Foreign
from iodpipe.detectors.junction import Boxes, Junction, renumbered, side_by_side
from iodpipe.detectors.own_stages import OwnStages
from iodpipe.detectors.registry import DETECTORS
from iodpipe.detectors.weights import load_exactly


class Branch(nn.Module):
    classes: Tensor

    def __init__(self, card: BranchCard) -> None:
        super().__init__()
        self.card, assigner = card, DETECTORS[card.detector].assigners[0]
        self.detector = Detector.build(card.detector, card.recipe, len(card.classes), assigner)
        if card.shared_stages:
            self.detector.model.backbone = OwnStages(self.detector.model.backbone, card.shared_stages)
        self.junction = (
            Junction(card.old_classes, card.classes, stage_channels(card.recipe)[::3]) if card.gated else None
        )
        self.register_buffer("classes", torch.tensor(card.classes), persistent=False)

    def forward(self, stages: tuple[Tensor, ...], pixels: Tensor, sizes: Tensor, old: Boxes) -> Boxes:
        own = self.detector
        if self.card.shared_stages:
            with own.autocast(pixels):
                found = own.detect_on(own.model.backbone(stages), pixels, sizes)
        else:
            found = own.detect(pixels, sizes)
        boxes, scores, outputs = usual_output(found, sizes, own.nms_iou)
        new = boxes, scores, self.classes[outputs]
        return self.junction(stages, old, new) if self.junction else side_by_side(old, new)


class Branched(nn.Module):
    """It answers `detect` like a `Detector`, but each of its parts has had its own NMS."""

    def __init__(
        self, base: Detector, branches: list[Branch], card: Card, backbone: Detector | None = None
    ) -> None:
        """The branches share the `backbone`, or else the base model's."""
        super().__init__()
        self.base, self.backbone = base, backbone
        self.renumbering = [card.renumbered_after(count) for count in range(len(branches) + 1)]
        self.branches: Any = nn.ModuleList(branches)
        parts = [base, *(branch.detector for branch in branches)]
        self.nms_iou = max(part.nms_iou for part in parts)
        self.traceable = all(part.traceable for part in parts)

    def place(self, device: torch.device) -> Self:
        for part in self.modules():
            if isinstance(part, Detector):
                part.place(device)
        return self.to(device)

    @property
    def input_recipe(self) -> Recipe | None:
        return None if self.backbone else self.base.input_recipe

    def batch_of(self, image: Tensor) -> tuple[Tensor, Tensor]:
        return resizing.as_batch(image, padded=False) if self.backbone else self.base.batch_of(image)

    def detect(self, pixels: Tensor, sizes: Tensor) -> Detections:
        seen = for_branches(self, pixels, sizes)
        shared = self.backbone or (None if isinstance(self.base, Foreign) else self.base)
        return self.detect_on(shared.stages(*seen) if shared else (), pixels, sizes, seen)

    def detect_on(
        self,
        stages: tuple[Tensor, ...],
        pixels: Tensor,
        sizes: Tensor,
        seen: tuple[Tensor, Tensor] | None = None,
    ) -> Detections:
        """`seen` are the pixels and sizes `for_branches`, if they are at hand."""
        seen, base, own = seen or for_branches(self, pixels, sizes), self.base, (pixels, sizes)
        if self.backbone and base.input_recipe:
            own = base.batch_of(resizing.fitted(pixels[0], base.input_recipe))
        raw = base.detect(*own) if self.backbone else base.detect_on(stages, *own)
        found = renumbered(
            _rescaled(usual_output(raw, own[1], base.nms_iou), own[1], seen[1]), self.renumbering[0]
        )
        for branch, indices in zip(self.branches, self.renumbering[1:], strict=True):
            found = renumbered(branch(stages, *seen, found), indices)
        return Detections(*_rescaled(found, seen[1], sizes))


Model = Detector | Branched


def base_of(whole: Model) -> Detector:
    return whole.base if isinstance(whole, Branched) else whole


def backbone_of(whole: Model) -> Detector:
    """The one whose `stages` the branches share."""
    return (whole.backbone or whole.base) if isinstance(whole, Branched) else whole


def for_branches(whole: Model, pixels: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """The model's input as its branches see it."""
    if (backbone := backbone_of(whole)) is base_of(whole):
        return pixels, sizes
    return resizing.as_batch(resizing.fitted(pixels[0], backbone.recipe))


def _rescaled(found: Boxes, old: Tensor, new: Tensor) -> Boxes:
    """From images of the sizes `old` to the sizes `new`."""
    return found if old is new else (found[0] * (new / old).repeat(1, 2)[:, None], *found[1:])


def after_nms(boxes: Tensor, scores: Tensor, classes: Tensor, size: Tensor, iou: float) -> Boxes:
    """One image's boxes over the usual threshold, clipped, after class-wise NMS, and best first."""
    boxes = clip(boxes, size.float())
    good = (scores > USUAL_OUTPUT.min_score) & (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
    boxes, scores, classes = boxes[good], scores[good], classes[good]
    kept = nms(boxes + (classes * size.sum())[:, None], scores, iou)  # Apart, classes don't meet.
    return boxes[kept], scores[kept], classes[kept]


def usual_output(found: Detections, sizes: Tensor, iou: float) -> Boxes:
    """Each image's best boxes after NMS, padded to their limit with a score of 0."""
    most, images = USUAL_OUTPUT.max_boxes or 0, []
    for boxes, scores, classes, size in zip(*found, sizes, strict=True):
        boxes, scores, classes = after_nms(boxes, scores, classes, size, iou)
        rows = F.pad(torch.cat([boxes, scores[:, None], classes[:, None].float()], dim=1), (0, 0, 0, most))
        images.append(rows.index_select(0, torch.arange(most, device=rows.device)))
    rows = torch.stack(images)
    return rows[..., :4], rows[..., 4], rows[..., 5].long()


def load(model: Path) -> tuple[Card, Model]:
    card, base = folder.load(model)
    if card.is_plain and not card.branch_backbone:
        return card, base
    whole = Branched(base, [Branch(one) for one in card.branches], card, branch_backbone.load(model, card))
    if card.branches:
        load_exactly(whole.branches, folder.read_weights(model / BRANCHES), str(model / BRANCHES))
    return card, whole


def save(out: Path, card: Card, model: Model) -> None:
    folder.save(out, card, base_of(model))
    if card.branch_backbone:
        folder.write_weights(out / BRANCH_BACKBONE, backbone_of(model).model.state_dict())
    if isinstance(model, Branched) and card.branches:
        folder.write_weights(out / BRANCHES, model.branches.state_dict())
