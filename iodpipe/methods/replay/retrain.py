"""Retraining the classifier alone, on the prototypes of all classes."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from iodpipe.detectors import folder
from iodpipe.detectors.card import PROTOTYPES
from iodpipe.detectors.faster_rcnn.model import load_two_stage
from iodpipe.messages.errors import UserError
from iodpipe.methods.parts.replay import Replay
from iodpipe.methods.replay.prototypes import BACKGROUND, Prototypes


def replay_loss(classifier: nn.Module, old: Prototypes, new: Prototypes, settings: Replay) -> Tensor:
    """The paper's CE(old) + 0.4 CE(new), and a term that keeps background from becoming objects."""
    empty = new.classes == BACKGROUND
    terms = [
        (1, old.only(old.classes != BACKGROUND)),
        (settings.new_weight, new.only(~empty)),
        (settings.background_weight, new.only(empty)),
    ]
    losses = []
    for weight, part in terms:
        if len(part.classes):
            logits = classifier(part.vectors)
            losses.append(weight * F.cross_entropy(logits, part.classes % logits.shape[1]))
    return torch.stack(losses).sum()


def retrain(classifier: nn.Module, old: Prototypes, new: Prototypes, settings: Replay) -> None:
    optimiser = torch.optim.SGD(classifier.parameters(), settings.lr, momentum=0.9)
    for _ in range(settings.iterations):
        optimiser.zero_grad()
        replay_loss(classifier, old, new, settings).backward()
        optimiser.step()
    if not all(weight.isfinite().all() for weight in classifier.parameters()):
        raise UserError("Retraining the classifier diverged. Lower `replay.lr`.")


def replay(model: Path, new_file: Path | None, old_file: Path | None, settings: Replay, out: Path) -> None:
    """Write the model, with the prototypes of all its classes. Retraining takes both old and new ones."""
    card, detector = load_two_stage(model)
    parts = [Prototypes.read(file, card.classes, settings.layer) for file in (old_file, new_file) if file]
    if not parts:
        raise UserError("There are no prototypes to store with the model. Give --new, --old or both.")
    carried = Prototypes.joined(parts)
    if old_file and new_file:
        if settings.layer == "roi":
            parts = [part._replace(vectors=detector.embed(part.vectors).detach()) for part in parts]
        retrain(detector.head.fc_cls, parts[0], parts[1], settings)
    folder.save_changed(out, model, detector, "replay")
    carried.only(carried.classes != BACKGROUND).write(out / PROTOTYPES, card.classes, settings.layer)
