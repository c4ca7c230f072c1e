"""What training and inference ask of a detector."""

from abc import abstractmethod
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import torch
from mmdet.registry import MODELS
from mmengine import ConfigDict
from mmengine.dist import get_world_size
from mmengine.logging import MMLogger
from mmengine.registry import init_default_scope
from torch import Tensor

from iodpipe.config.recipes import Recipe
from iodpipe.config.views import USUAL_OUTPUT
from iodpipe.detectors import backbones, fusion, precision, resizing, winograd
from iodpipe.detectors.feature_cache import FrozenFeatures
from iodpipe.detectors.pyramids import inside
from iodpipe.detectors.weights import load_exactly
from iodpipe.runtime import distributed, hardware


class Targets(NamedTuple):
    """All the boxes of a batch in one flat list, image by image, so that a crowded image pads no other.

    A box with no area is padding, and teaches nothing.
    """

    boxes: Tensor  # [T, 4], in the pixels of the resized image
    classes: Tensor  # [T]
    quality: Tensor  # [T]
    real: Tensor  # [T]; false for a pseudo-label
    proposal_only: Tensor  # [T]; true for the role `proposal`
    image: Tensor  # [T], the index in the batch

    @property
    def present(self) -> Tensor:
        return (self.boxes[:, 2:] > self.boxes[:, :2]).all(-1)

    def most(self) -> int:
        """The rows of the image that has most, and at least 1."""
        return max(1, int(torch.bincount(self.image, minlength=1).max()))

    def pad(self, images: int, rows: int) -> "Targets":
        """Padded to as many `rows` for each image."""
        slots = torch.arange(images * rows, device=self.image.device)
        place = slots[: len(self.image)] - torch.searchsorted(self.image, self.image) + rows * self.image
        columns = (
            column.new_zeros(len(slots), *column.shape[1:]).index_put_((place,), column)
            for column in self[:-1]
        )
        return Targets._make([*columns, slots // rows])


class Detections(NamedTuple):
    """Before any threshold, clipping or NMS."""

    boxes: Tensor  # [B, K, 4], in the pixels of the resized image
    scores: Tensor  # [B, K]
    classes: Tensor  # [B, K]


class LossTerm(NamedTuple):
    """A term of the loss, before its division: the count must first be summed over all devices."""

    total: Tensor
    count: Tensor  # type: ignore[assignment]


class Learner(torch.nn.Module):
    """What is trained."""

    @abstractmethod
    def losses(self, pixels: Tensor, sizes: Tensor, targets: Targets) -> dict[str, LossTerm]: ...

    def loss(self, *batch: Any, idle: bool = False, counts: Tensor | None = None) -> dict[str, Tensor]:
        """This device's part: the mean over the devices is the loss of all their images together.

        A device that has no image of its own is `idle`, and runs another's for the sake of the exchange.
        If these are only some of the batch's images, `counts` are those of the whole.
        """
        terms = self.losses(*batch)
        totals, own = (torch.stack(part) * float(not idle) for part in zip(*terms.values(), strict=True))
        counts = distributed.summed(own) if counts is None else counts
        return dict(zip(terms, get_world_size() * totals / counts.clamp(min=1), strict=True))

    forward = loss


class Detector(Learner):
    """An mmdet model, as `model`, with our batched loss and decoding around it.

    Images come as `pixels`, uint8 RGB [B, H, W, 3], with their unpadded (width, height) in `sizes`, [B, 2].
    """

    class_outputs: tuple[str, ...]
    """The weights whose rows belong to classes."""
    nms_iou: float
    """Of the detector's usual output."""
    traceable: ClassVar[bool] = False
    """Whether a trace of `detect` holds for every image size, which ONNX needs."""
    fp16_safe: ClassVar[bool] = True
    """Whether its activations stay within fp16's range."""
    bytes_per_pixel: ClassVar[int] = 1200
    """About the memory that training takes, on ResNet-50."""
    slow_weights: ClassVar[tuple[str, ...]] = ()
    """Parts of the names of weights that learn at a tenth of the rate."""

    def __init__(self, recipe: Recipe, num_classes: int, assigner: str) -> None:
        super().__init__()
        self.recipe, self.assigner = recipe, assigner
        init_default_scope("mmdet")
        MMLogger.get_current_instance().setLevel("WARNING")  # It would list every weight's initialisation.
        self.dtype = torch.float32
        self._shared: tuple[Tensor, ...] = ()
        self._build(num_classes)
        winograd.speed_up(self)

    def _build(self, num_classes: int) -> None:
        recipe = self.recipe
        self.model: Any = MODELS.build(ConfigDict(self.mmdet_config(num_classes)))
        self.model.init_weights()
        self._frozen = FrozenFeatures(self.model.backbone) if recipe.timm_name else None
        if type(self.model.backbone).__name__ in fusion.RESNETS:
            self.model.backbone.forward = fusion.FusedResNet(self.model.backbone, recipe.augment.is_random)
        for layer in self.model.modules():
            if isinstance(layer, torch.nn.GroupNorm):
                precision.take_quickest_kernel(layer)
            elif isinstance(layer, torch.nn.Conv2d) and layer.stride == (2, 2):
                precision.widen_single_columns(layer)

    @staticmethod
    def named(name: str) -> type["Detector"]:
        import_module(f"iodpipe.detectors.{name}.model")
        return MODELS.get(f"iodpipe_{name}")

    @staticmethod
    def build(name: str, recipe: Recipe, num_classes: int, assigner: str) -> "Detector":
        return Detector.named(name)(recipe, num_classes, assigner)

    @abstractmethod
    def mmdet_config(self, num_classes: int) -> dict[str, Any]:
        """Of `model`. Its `test_cfg` makes mmdet find what we find."""

    @staticmethod
    @abstractmethod
    def recipe_of(config: ConfigDict) -> dict[str, Any]:
        """The reverse, for the keys of this detector's own recipe."""

    @abstractmethod
    def detect(self, pixels: Tensor, sizes: Tensor) -> Detections: ...

    def can_learn(self, boxes: Tensor) -> Tensor:
        """Whether each of [T, 4] boxes, in the resized image, can be any prediction's target."""
        return (boxes[:, 2:] - boxes[:, :2] >= 1).all(-1)

    @property
    def input_recipe(self) -> Recipe | None:
        """The one that its images are fitted to. With None it takes one image at a time, as it is."""
        return self.recipe

    def batch_of(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """The arguments of `detect` for one image that has been fitted."""
        return resizing.as_batch(image)

    def test_pipeline(self) -> list[dict[str, Any]]:
        """The same, in mmdet's terms."""
        return [{"type": "Resize", "scale": self.recipe.size_limits, "keep_ratio": True}]

    def load_pretrained(self, file: Path) -> None:
        backbones.load_imagenet(self.model.backbone, file)

    def usual_output(self) -> dict[str, Any]:
        """For a `test_cfg`."""
        nms = {"type": "nms", "iou_threshold": self.nms_iou}
        return {"score_thr": USUAL_OUTPUT.min_score, "nms": nms, "max_per_img": USUAL_OUTPUT.max_boxes}

    def place(self, device: torch.device) -> Self:
        half = hardware.half_precision(device) if self.recipe.precision == "auto" else None
        self.dtype = half if half and (self.fp16_safe or half != torch.float16) else torch.float32
        return self.to(device).to(memory_format=torch.channels_last)

    def autocast(self, like: Tensor) -> torch.autocast:
        mixed = self.dtype != torch.float32
        return torch.autocast(like.device.type, self.dtype if mixed else None, enabled=mixed)

    def pyramid(self, pixels: Tensor, sizes: Tensor) -> tuple[Tensor, ...]:
        """The neck's feature maps."""
        with self.autocast(pixels):
            if self._shared:
                return self.model.neck([self._shared[index] for index in self.model.backbone.out_indices])
            return self.model.neck(self._backbone(pixels, sizes))

    def stages(self, pixels: Tensor, sizes: Tensor, count: int = 4) -> tuple[Tensor, ...]:
        """The maps of the backbone's first `count` stages."""
        backbone = self.model.backbone
        usual = backbone.res_layers, backbone.out_indices
        backbone.res_layers, backbone.out_indices = backbone.res_layers[:count], range(count)
        try:
            with self.autocast(pixels):
                return self._backbone(pixels, sizes)
        finally:
            backbone.res_layers, backbone.out_indices = usual

    def detect_on(self, stages: tuple[Tensor, ...], pixels: Tensor, sizes: Tensor) -> Detections:
        """`detect`, with the `stages` of a backbone that has run already."""
        self._shared = stages
        try:
            return self.detect(pixels, sizes)
        finally:
            self._shared = ()

    def _backbone(self, pixels: Tensor, sizes: Tensor) -> tuple[Tensor, ...]:
        images, backbone = self._normalised(pixels, sizes), self.model.backbone
        if not (self._frozen and max(backbone.out_indices)) or torch.compiler.is_exporting():
            return backbone(images)
        return backbone(images, self._frozen(images, sizes))

    def _normalised(self, pixels: Tensor, sizes: Tensor) -> Tensor:
        """And padded, as by mmdet's preprocessor."""
        preprocessor = self.model.data_preprocessor
        pixels = pixels.flip(-1) if self.recipe.pixels and self.recipe.pixels.bgr else pixels
        return (
            pixels.permute(0, 3, 1, 2)
            .sub(preprocessor.mean)
            .div_(preprocessor.std)
            .mul_(inside(pixels, sizes)[:, None])
        )

    def branch_from(self, old: dict[str, Tensor], shared_stages: int) -> None:
        """Take any detector's backbone, and freeze its first stages. Other weights are taken if they fit."""
        fresh, backbone = self.model.state_dict(), self.model.backbone
        fitting = {
            key: weight
            for key, weight in old.items()
            if key in fresh and key not in self.class_outputs and weight.shape == fresh[key].shape
        }
        rest = {key: weight for key, weight in fresh.items() if not key.startswith("backbone.")}
        load_exactly(self.model, rest | fitting, "The previous model")
        backbone.frozen_stages = shared_stages
        backbone.train()  # mmdet freezes in this call.

    def inherit(
        self, old: dict[str, Tensor], *, keep_classes: bool = True, rows: list[int] | None = None
    ) -> None:
        """Start from the weights of a model with fewer classes, or, if they aren't kept, with other ones.

        `rows` are the outputs to keep, if not all.
        """
        fresh = self.model.state_dict()
        if rows is not None:
            old = old | {key: self.rows_of(key, old[key], rows) for key in self.class_outputs if key in old}
        outputs = {
            key: self.grown(key, old[key], fresh[key]) if keep_classes else fresh[key]
            for key in self.class_outputs
            if key in old and old[key].shape[1:] == fresh[key].shape[1:]
        }
        load_exactly(self.model, old | outputs, "The previous model")

    def rows_of(self, key: str, weight: Tensor, outputs: list[int]) -> Tensor:
        """One of the `class_outputs`, for only these classes."""
        return weight[outputs]

    def grown(self, key: str, old: Tensor, fresh: Tensor) -> Tensor:
        """One of the `class_outputs`, in which the new classes keep their fresh rows."""
        return torch.cat([old, fresh[len(old) :]])
