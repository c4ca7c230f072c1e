"""A mean of a student's weights and its teacher's, which wins back more of the old classes than it costs."""

import shutil
from pathlib import Path

from torch import Tensor

from iodpipe.detectors import folder
from iodpipe.detectors.card import HISTORY
from iodpipe.detectors.detector import Detector, load_exactly
from iodpipe.errors import UserError
from iodpipe.formats import provenance


def blended(student: Detector, old: dict[str, Tensor], share: float) -> dict[str, Tensor]:
    """(1 − share) × the student + share × the old model. The new classes' own rows stay the student's."""
    weights = {key: weight.clone() for key, weight in student.model.state_dict().items()}
    for key, weight in weights.items():
        if key in student.class_outputs:
            rows = student.old_rows(key, len(old[key]), len(weight))
            weight[rows] = weight[rows].lerp(old[key], share)
        elif weight.is_floating_point():
            weight.lerp_(old[key], share)
    return weights


def blend(previous: Path, model: Path, share: float, out: Path) -> None:
    (old_card, old), (card, student) = folder.read(previous), folder.load(model)
    if (old_card.detector, old_card.groups) != (card.detector, card.groups[:-1]):
        raise UserError(f"{model} is not a student of {previous}: it must know that model's classes first.")
    folder.untrained(card).inherit(old)  # It refuses the weights of another recipe.
    load_exactly(student.model, blended(student, old, share), str(model))
    facts = card.provenance | {"blend": provenance()}
    folder.save(out, card.model_copy(update={"provenance": facts}), student)
    if (model / HISTORY).exists():
        shutil.copyfile(model / HISTORY, out / HISTORY)
