"""A base model with its branches, which runs the shared backbone once."""

from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import nms

from iodpipe.config.views import USUAL_OUTPUT
from iodpipe.detectors import folder
from iodpipe.detectors.boxes import clip
from iodpipe.detectors.card import BRANCHES, BranchCard, Card
from iodpipe.detectors.detector import Detections, Detector, load_exactly
from iodpipe.detectors.junction import Boxes, Junction, renumbered, side_by_side
from iodpipe.detectors.own_stages import OwnStages
from iodpipe.detectors.registry import DETECTORS
from iodpipe.detectors.resnet import stage_channels


class Branch(nn.Module):
    classes: Tensor

    def __init__(self, card: BranchCard) -> None:
        super().__init__()
        self.card, assigner = card, DETECTORS[card.detector].assigners[0]
        self.detector = Detector.build(card.detector, card.recipe, len(card.classes), assigner)
        if card.shared_stages:
            self.detector.model.backbone = OwnStages(self.detector.model.backbone, card.shared_stages)
        first, *_, last = stage_channels(card.recipe)
        self.junction = Junction(card.old_classes, card.classes, (first, last)) if card.gated else None
        self.register_buffer("classes", torch.tensor(card.classes), persistent=False)

    def forward(self, stages: tuple[Tensor, ...], pixels: Tensor, sizes: Tensor, old: Boxes) -> Boxes:
        own = self.detector
        with own.autocast(pixels):
            maps = own.model.backbone(stages) if self.card.shared_stages else own.stages(pixels, sizes)
        boxes, scores, outputs = usual_output(own.detect_on(maps, pixels, sizes), sizes, own.nms_iou)
        new = boxes, scores, self.classes[outputs]
        return self.junction(stages, old, new) if self.junction else side_by_side(old, new)


class Branched(nn.Module):
    """It answers `detect` like a `Detector`, but each of its parts has had its own NMS."""

    def __init__(self, base: Detector, branches: list[Branch], card: Card) -> None:
        super().__init__()
        self.base = base
        self.renumbering = [card.renumbered_after(count) for count in range(len(branches) + 1)]
        self.branches: Any = nn.ModuleList(branches)
        self.recipe = base.recipe
        parts = [base, *(branch.detector for branch in branches)]
        self.nms_iou = max(part.nms_iou for part in parts)
        self.traceable = all(part.traceable for part in parts)

    def place(self, device: torch.device) -> Self:
        for part in self.modules():
            if isinstance(part, Detector):
                part.place(device)
        return self.to(device)

    def detect(self, pixels: Tensor, sizes: Tensor) -> Detections:
        return self.detect_on(self.base.stages(pixels, sizes), pixels, sizes)

    def detect_on(self, stages: tuple[Tensor, ...], pixels: Tensor, sizes: Tensor) -> Detections:
        found = usual_output(self.base.detect_on(stages, pixels, sizes), sizes, self.base.nms_iou)
        found = renumbered(found, self.renumbering[0])
        for branch, indices in zip(self.branches, self.renumbering[1:], strict=True):
            found = renumbered(branch(stages, pixels, sizes, found), indices)
        return Detections(*found)


Model = Detector | Branched


def base_of(whole: Model) -> Detector:
    return whole.base if isinstance(whole, Branched) else whole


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
    if card.is_plain:
        return card, base
    whole = Branched(base, [Branch(one) for one in card.branches], card)
    if card.branches:
        load_exactly(whole.branches, folder.read_weights(model / BRANCHES), str(model / BRANCHES))
    return card, whole


def save(out: Path, card: Card, model: Model) -> None:
    folder.save(out, card, base_of(model))
    if isinstance(model, Branched) and card.branches:
        folder.write_weights(out / BRANCHES, model.branches.state_dict())
