"""A mean of a student's weights and the previous model's, to win back classes that the step hardly shows."""

from pathlib import Path

import polars as pl
from torch import Tensor

from iodpipe.detectors import folder
from iodpipe.detectors.detector import Detector, load_exactly
from iodpipe.labels.risk import scarce
from iodpipe.progress import log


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


def blend(previous: Path, model: Path, labels: pl.DataFrame, most: float, out: Path) -> None:
    """The share is `most` if all old classes are scarce. If none is, a blend would only cost the new ones."""
    (old_card, old), (card, student) = folder.read_previous(model, previous), folder.load(model)
    rare = scarce(labels, old_card.classes, card.groups[-1])
    share = most * len(rare) / len(old_card.classes)
    log.info(
        f"{len(rare)} of {len(old_card.classes)} old classes are scarce: {share:.0%} of the previous model"
    )
    load_exactly(student.model, blended(student, old, share), str(model))
    folder.save_changed(out, model, student, "blend")
