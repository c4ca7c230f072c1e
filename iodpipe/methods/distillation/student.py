"""A student's own loss, plus the distillation of its features through the teachers' heads."""

import torch
from torch import Tensor

from iodpipe.detectors.detector import Detector, Learner, LossTerm, Targets
from iodpipe.detectors.faster_rcnn.matching import Padded, match, sample
from iodpipe.detectors.faster_rcnn.model import FasterRCNN, Pyramid
from iodpipe.methods.distillation.cross_head import OVERLAP_OF_R2, combine, cross_head_loss
from iodpipe.methods.distillation.teachers import Regions, Teachers

DRAWN_REGIONS = 64


class DistilledStudent(Learner):
    def __init__(self, student: Detector, teachers: Teachers, alpha: float) -> None:
        super().__init__()
        assert isinstance(student, FasterRCNN)  # It has inherited the weights of one.
        self.student, self.teachers, self.alpha = student, teachers, alpha

    def losses(
        self, pixels: Tensor, sizes: Tensor, targets: Targets, regions: Regions | None = None
    ) -> dict[str, LossTerm]:
        """Without cached `regions`, the teachers run live."""
        pyramid, truth = self.student.pyramid(pixels, sizes), Padded.of(targets, len(sizes))
        distilled = self.distillation(pyramid, truth, regions or self.teachers.regions(pixels, sizes))
        weighted = LossTerm(self.alpha * distilled.total, distilled.count)
        return self.student.losses_on(pyramid, sizes, truth) | {"loss_distill": weighted}

    def distillation(self, pyramid: Pyramid, truth: Padded, regions: Regions) -> LossTerm:
        index, present = sample(regions.present, torch.zeros_like(regions.present), DRAWN_REGIONS, 1)
        boxes, old, intermediate = (
            column.take_along_dim(index[..., None], dim=1).float()
            for column in (regions.boxes, regions.old, regions.intermediate)
        )
        in_r2 = match(boxes, truth.boxes * truth.real[..., None])[0] > OVERLAP_OF_R2
        pooled = self.student.pool(pyramid, boxes)
        crossed = combine(
            self.teachers.old.classify(pooled), self.teachers.intermediate.classify(pooled), in_r2
        )
        # The cache's half precision leaves a sum that is 1 only to three digits.
        return cross_head_loss(combine(old, intermediate, in_r2).log_softmax(-1), crossed, present)
