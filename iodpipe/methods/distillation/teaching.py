"""Distillation from the previous model and an intermediate one, as training takes it."""

from dataclasses import dataclass
from pathlib import Path

from iodpipe.detectors.card import WEIGHTS, Card
from iodpipe.detectors.detector import Detector, Learner
from iodpipe.messages.errors import UserError
from iodpipe.methods.distillation.cache import CachedRegions
from iodpipe.methods.distillation.student import DistilledStudent
from iodpipe.methods.distillation.teachers import Teachers
from iodpipe.storage.digests import file_hash
from iodpipe.training.batches import Batches


@dataclass(frozen=True)
class Teaching:
    intermediate: Path
    alpha: float
    targets: list[Path] | None = None
    """Without them, the teachers run live."""

    def learner(self, card: Card, student: Detector, batches: Batches, previous: Path | None) -> Learner:
        if not previous:
            raise UserError("Distillation needs two teachers: give --previous as well as --intermediate.")
        if (known := Card.read(self.intermediate).classes) != card.groups[-1]:
            raise UserError(f"{self.intermediate} knows {known}, not this step's classes, {card.groups[-1]}.")
        teachers = Teachers.load(previous, self.intermediate, next(student.parameters()).device)
        batches.regions = CachedRegions(self.targets, batches, teachers.old.recipe) if self.targets else None
        return DistilledStudent(student, teachers, self.alpha)

    def identity(self) -> tuple[str, float]:
        return file_hash(self.intermediate / WEIGHTS), self.alpha
