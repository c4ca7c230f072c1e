"""Retraining the classifier alone, on the prototypes of all classes."""

import shutil
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from iodpipe.config.methods import Replay
from iodpipe.detectors import folder
from iodpipe.detectors.card import HISTORY, PROTOTYPES
from iodpipe.detectors.faster_rcnn.model import load_two_stage
from iodpipe.errors import UserError
from iodpipe.formats import provenance
from iodpipe.replay.prototypes import BACKGROUND, Prototypes


def replay_loss(classifier: nn.Module, old: Prototypes, new: Prototypes, settings: Replay) -> Tensor:
    """The paper's CE(old) + 0.4 CE(new), and a term that keeps background from becoming objects."""
    empty = new.classes == BACKGROUND
    terms = [(1, old), (settings.new_weight, new.only(~empty)), (settings.background_weight, new.only(empty))]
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


def replay(model: Path, new_file: Path, old_file: Path | None, settings: Replay, out: Path) -> None:
    """Write the model, with the prototypes of all its classes. A base model has no old ones to retrain on."""
    card, detector = load_two_stage(model)
    new = Prototypes.read(new_file, card.classes, settings.layer)
    carried = new.only(new.classes != BACKGROUND)
    if old_file:
        old = Prototypes.read(old_file, card.classes, settings.layer)
        carried = Prototypes.joined([old, carried])
        if settings.layer == "roi":
            old, new = (part._replace(vectors=detector.embed(part.vectors).detach()) for part in (old, new))
        retrain(detector.head.fc_cls, old, new, settings)
    folder.save(
        out, card.model_copy(update={"provenance": card.provenance | {"replay": provenance()}}), detector
    )
    carried.write(out / PROTOTYPES, card.classes, settings.layer)
    if (model / HISTORY).exists():
        shutil.copyfile(model / HISTORY, out / HISTORY)
