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
from iodpipe.config.recipes import AssignerName, Recipe
from iodpipe.errors import UserError


class Targets(NamedTuple):
    """All the boxes of a batch in one flat list, so that a crowded image pads no other."""

    boxes: Tensor  # [T, 4], in the pixels of the resized image
    classes: Tensor  # [T]
    quality: Tensor  # [T]
    image: Tensor  # [T], the index in the batch


class Detections(NamedTuple):
    """Before any threshold, clipping or NMS."""

    boxes: Tensor  # [B, K, 4], in the pixels of the resized image
    scores: Tensor  # [B, K]
    classes: Tensor  # [B, K]


class Detector(BaseModel):
    """A stock mmdet model, as `model`, with our batched loss and decoding around it.

    Images come as `pixels`, uint8 RGB [B, H, W, 3], with their unpadded (width, height) in `sizes`, [B, 2].
    """

    class_outputs: ClassVar[tuple[str, ...]]
    """The weights that have one row per class."""

    def __init__(self, recipe: Recipe, num_classes: int, assigner: AssignerName) -> None:
        super().__init__(data_preprocessor={"type": "mmengine.BaseDataPreprocessor", "non_blocking": True})
        self.recipe, self.assigner = recipe, assigner
        init_default_scope("mmdet")
        MMLogger.get_current_instance().setLevel("WARNING")  # It would list every weight's initialisation.
        self.model = MODELS.build(self.mmdet_config(recipe, num_classes))
        self.model.init_weights()
        self.bf16 = False

    @staticmethod
    def build(name: str, recipe: Recipe, num_classes: int, assigner: AssignerName) -> "Detector":
        import_module(f"iodpipe.detectors.{name}")
        return MODELS.get(f"iodpipe_{name}")(recipe, num_classes, assigner)

    @staticmethod
    @abstractmethod
    def mmdet_config(recipe: Recipe, num_classes: int) -> dict[str, Any]: ...

    @abstractmethod
    def loss(self, pixels: Tensor, sizes: Tensor, targets: Targets) -> dict[str, Tensor]: ...

    @abstractmethod
    def detect(self, pixels: Tensor, sizes: Tensor) -> Detections: ...

    def forward(self, pixels: Tensor, sizes: Tensor, targets: Targets, mode: str) -> dict[str, Tensor]:
        return self.loss(pixels, sizes, targets)

    def init_weights(self) -> None:
        """mmengine's Runner calls this, by when the weights are the previous model's."""

    def place(self, device: torch.device) -> Self:
        self.bf16 = self.recipe.precision == "auto" and hardware.has_bf16(device)
        return self.to(device=device, memory_format=torch.channels_last)

    def autocast(self, like: Tensor) -> torch.autocast:
        return torch.autocast(like.device.type, torch.bfloat16, enabled=self.bf16)

    def normalised(self, pixels: Tensor, sizes: Tensor) -> Tensor:
        """[B, 3, H, W], channels last, with zeros as padding: what mmdet's preprocessor gives."""
        stock = self.model.data_preprocessor
        rows, columns = (torch.arange(side, device=pixels.device) for side in pixels.shape[1:3])
        inside = (rows[:, None] < sizes[:, 1, None, None]) & (columns < sizes[:, 0, None, None])
        return pixels.permute(0, 3, 1, 2).sub(stock.mean).div_(stock.std).mul_(inside[:, None])

    def inherit(self, old: dict[str, Tensor]) -> None:
        """Start from the weights of a model with fewer classes. The new classes keep their fresh rows."""
        state = self.model.state_dict()
        grown = {
            key: torch.cat([old[key], state[key][len(old[key]) :]])
            for key in self.class_outputs
            if key in old and old[key].shape[1:] == state[key].shape[1:]
        }
        load_exactly(self.model, old | grown, "The previous model")


def load_exactly(module: torch.nn.Module, weights: dict[str, Tensor], origin: str) -> None:
    """A weight that is missing, left over or of another shape is an error, never skipped."""
    try:
        module.load_state_dict(weights, strict=True)
    except RuntimeError as error:
        first = str(error).splitlines()[1].strip()[:300]
        raise UserError(f"{origin} doesn't fit this detector and recipe: {first}") from None
