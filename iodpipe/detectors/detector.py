"""What training and inference ask of a detector."""

from abc import abstractmethod
from importlib import import_module
from typing import Any, ClassVar, NamedTuple, Self

import torch
from mmdet.registry import MODELS
from mmengine.logging import MMLogger
from mmengine.model import BaseModel
from mmengine.registry import init_default_scope
from torch import Tensor

from iodpipe import hardware
from iodpipe.config.detectors import AssignerName
from iodpipe.config.recipes import Recipe
from iodpipe.errors import UserError


class Targets(NamedTuple):
    """All the boxes of a batch in one flat list, image by image, so that a crowded image pads no other."""

    boxes: Tensor  # [T, 4], in the pixels of the resized image
    classes: Tensor  # [T]
    quality: Tensor  # [T]
    real: Tensor  # [T]; false for a pseudo-label
    proposal_only: Tensor  # [T]; true for the role `proposal`
    image: Tensor  # [T], the index in the batch


class Detections(NamedTuple):
    """Before any threshold, clipping or NMS."""

    boxes: Tensor  # [B, K, 4], in the pixels of the resized image
    scores: Tensor  # [B, K]
    classes: Tensor  # [B, K]


class Learner(BaseModel):
    """What mmengine's Runner trains: `loss` takes a batch's fields by name."""

    def __init__(self) -> None:
        super().__init__(data_preprocessor={"type": "mmengine.BaseDataPreprocessor", "non_blocking": True})

    def forward(self, mode: str, **batch: Any) -> dict[str, Tensor]:
        return self.loss(**batch)

    def init_weights(self) -> None:
        """The Runner calls this, by when the weights are the previous model's."""


class Detector(Learner):
    """A stock mmdet model, as `model`, with our batched loss and decoding around it.

    Images come as `pixels`, uint8 RGB [B, H, W, 3], with their unpadded (width, height) in `sizes`, [B, 2].
    """

    class_outputs: ClassVar[tuple[str, ...]]
    """The weights whose rows belong to classes."""
    nms_iou: ClassVar[float]
    """Of the detector's usual output."""

    def __init__(self, recipe: Recipe, num_classes: int, assigner: AssignerName) -> None:
        super().__init__()
        self.recipe, self.assigner = recipe, assigner
        init_default_scope("mmdet")
        MMLogger.get_current_instance().setLevel("WARNING")  # It would list every weight's initialisation.
        self.model = MODELS.build(self.mmdet_config(num_classes))
        self.model.init_weights()
        self.bf16 = False

    @staticmethod
    def build(name: str, recipe: Recipe, num_classes: int, assigner: AssignerName) -> "Detector":
        import_module(f"iodpipe.detectors.{name}")
        return MODELS.get(f"iodpipe_{name}")(recipe, num_classes, assigner)

    @abstractmethod
    def mmdet_config(self, num_classes: int) -> dict[str, Any]: ...

    @abstractmethod
    def loss(self, pixels: Tensor, sizes: Tensor, targets: Targets) -> dict[str, Tensor]: ...

    @abstractmethod
    def detect(self, pixels: Tensor, sizes: Tensor) -> Detections: ...

    def place(self, device: torch.device) -> Self:
        self.bf16 = self.recipe.precision == "auto" and hardware.has_bf16(device)
        return self.to(device=device, memory_format=torch.channels_last)

    def autocast(self, like: Tensor) -> torch.autocast:
        return torch.autocast(like.device.type, torch.bfloat16, enabled=self.bf16)

    def pyramid(self, pixels: Tensor, sizes: Tensor) -> tuple[Tensor, ...]:
        """The neck's feature maps, of input that is normalised and padded as by mmdet's preprocessor."""
        stock = self.model.data_preprocessor
        rows, columns = (torch.arange(side, device=pixels.device) for side in pixels.shape[1:3])
        inside = (rows[:, None] < sizes[:, 1, None, None]) & (columns < sizes[:, 0, None, None])
        images = pixels.permute(0, 3, 1, 2).sub(stock.mean).div_(stock.std).mul_(inside[:, None])
        with self.autocast(images):
            return self.model.extract_feat(images)

    def inherit(self, old: dict[str, Tensor], *, keep_classes: bool = True) -> None:
        """Start from the weights of a model with fewer classes, or, if they aren't kept, with other ones."""
        fresh = self.model.state_dict()
        outputs = {
            key: self.grown(key, old[key], fresh[key]) if keep_classes else fresh[key]
            for key in self.class_outputs
            if key in old and old[key].shape[1:] == fresh[key].shape[1:]
        }
        load_exactly(self.model, old | outputs, "The previous model")

    def grown(self, key: str, old: Tensor, fresh: Tensor) -> Tensor:
        """One of the `class_outputs`, in which the new classes keep their fresh rows."""
        return torch.cat([old, fresh[len(old) :]])


def load_exactly(module: torch.nn.Module, weights: dict[str, Tensor], origin: str) -> None:
    """A weight that is missing, left over or of another shape is an error, never skipped."""
    try:
        module.load_state_dict(weights, strict=True)
    except RuntimeError as error:
        first = str(error).splitlines()[1].strip()[:300]
        raise UserError(f"{origin} doesn't fit this detector and recipe: {first}") from None
