"""A detector that its own library runs, one image at a time."""

from abc import abstractmethod
from typing import Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import nms

from iodpipe.detectors.detector import Detections, Detector
from iodpipe.detectors.resizing import as_batch

_APART = 8192  # Pixels between the classes in NMS.


class Foreign(Detector):
    nms_iou = 1.0  # It has suppressed what it would.
    class_outputs = ()
    traceable = True

    @abstractmethod
    def find(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """uint8 RGB [H, W, 3] → boxes [n, 4] in its pixels, scores [n] and classes [n]."""

    def place(self, device: torch.device) -> Self:
        """In fp32, and by default with channels first, which every model can take."""
        self.model.to(device)
        return self

    def batch_of(self, image: Tensor) -> tuple[Tensor, Tensor]:
        return as_batch(image, padded=False)

    def detect(self, pixels: Tensor, sizes: Tensor) -> Detections:
        if not self.input_recipe or torch.compiler.is_exporting():  # One image, with no padding.
            return Detections(*(column[None] for column in self.find(pixels[0])))
        found = map(self.find, unpadded(pixels, sizes))
        return Detections(
            *(pad_sequence(list(column), batch_first=True) for column in zip(*found, strict=True))
        )


def class_wise_nms(boxes: Tensor, scores: Tensor, classes: Tensor, iou: float) -> Tensor:
    """The indices that are kept, best first. The boxes needn't be clipped, and it can be traced."""
    return nms(boxes + (classes * _APART)[:, None], scores, iou)


def unpadded(pixels: Tensor, sizes: Tensor) -> list[Tensor]:
    return [image[:height, :width] for image, (width, height) in zip(pixels, sizes.tolist(), strict=True)]
