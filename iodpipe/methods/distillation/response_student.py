"""A GFL student of ERD or LwF, with the previous model as its live teacher."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl
import torch
from torch import Tensor

from iodpipe.data.tables import Table
from iodpipe.detectors import folder
from iodpipe.detectors.card import Card
from iodpipe.detectors.detector import Detector, Learner, LossTerm, Targets
from iodpipe.detectors.gfl.model import GFL, decode, dense_loss
from iodpipe.messages.errors import UserError
from iodpipe.messages.progress import log
from iodpipe.methods.distillation.responses import after_nms, box_loss, class_loss, outstanding
from iodpipe.training.batches import Batches


class ResponseStudent(Learner):
    def __init__(self, student: GFL, teacher: GFL, *, elastic: bool, weight: float) -> None:
        super().__init__()
        self.student, self.elastic, self.weight = student, elastic, weight
        # Not as a module, so that neither `train()` nor the exchange between devices reaches the teacher.
        self._teacher_outputs = teacher.eval().requires_grad_(False).outputs

    def losses(self, pixels: Tensor, sizes: Tensor, targets: Targets) -> dict[str, LossTerm]:
        """The `targets` are all of new classes."""
        with torch.no_grad():
            taught, taught_sides, _ = self._teacher_outputs(pixels, sizes)
        logits, side_logits, grid = self.student.outputs(pixels, sizes)
        count = taught.shape[-1]
        old, new = logits[..., :count], logits[..., count:]
        targets = targets._replace(classes=(targets.classes - count).clamp(min=0))  # Padding may have 0.
        terms = dense_loss(new, side_logits, grid, targets, self.student.assigner)

        chosen = outstanding(taught.amax(-1).sigmoid(), grid.valid) if self.elastic else grid.valid
        terms["loss_distill_cls"] = self._summed(class_loss(old, taught, chosen))
        if self.elastic:
            sharp = outstanding(taught_sides.amax((-2, -1)), grid.valid)
            kept = after_nms(sharp, decode(taught_sides, grid.points, grid.strides), taught)
            terms["loss_distill_bbox"] = self._summed(
                box_loss(side_logits[kept], taught_sides[kept], old[kept])
            )
        return terms

    def _summed(self, losses: Tensor) -> LossTerm:
        """A count of 0 stays 0 over any number of passes and devices, and then nothing divides the sum."""
        return LossTerm(self.weight * losses.sum(), losses.new_zeros(()))


@dataclass(frozen=True)
class ResponseTeaching:
    elastic: bool
    weight: float

    def learner(self, card: Card, student: Detector, batches: Batches, previous: Path | None) -> Learner:
        assert previous  # The stage requires it.
        old_card, teacher = folder.load(previous)
        if not (isinstance(student, GFL) and isinstance(teacher, GFL) and old_card.is_plain):
            raise UserError(
                f"ERD and LwF need a GFL without branches or edited classes. {previous} isn't one."
            )
        teacher.place(next(student.parameters()).device)
        return ResponseStudent(student, teacher, elastic=self.elastic, weight=self.weight)

    def identity(self) -> tuple[str, bool, float]:
        return "responses", self.elastic, self.weight


def of_new_classes(labels: Table, old_classes: list[str]) -> Table:
    """The detection loss covers no old class."""
    rows = labels.rows.filter(~pl.col("class_name").is_in(old_classes))
    if rows.is_empty():
        raise UserError("ERD and LwF learn only new classes, and the labels have no box of one.")
    if unused := labels.rows.height - rows.height:
        log.warning(
            f"{unused} box(es) of old classes are left out: ERD and LwF learn those from the teacher."
        )
    return Table(rows, labels.classes)
