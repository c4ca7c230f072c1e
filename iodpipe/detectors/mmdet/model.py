"""Any detector of mmdet's, with the preprocessing of its config."""

import tempfile
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from mmcv.ops import RoIAlign
from mmdet.models.dense_heads import SSDHead
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine import ConfigDict
from mmengine.structures import InstanceData
from torch import Tensor

from iodpipe.detectors import backbones, resizing
from iodpipe.detectors.detector import LossTerm, Targets
from iodpipe.detectors.foreign import Foreign, unpadded
from iodpipe.detectors.mmdet import MMDetRecipe, configs, ops, tracing
from iodpipe.messages.errors import UserError

YOLO_EXTRAS = 5  # A box and its objectness come before each anchor's classes.
PIXELS_PER_CELL = 49  # Of four levels from a stride of 8, rounded up.


@MODELS.register_module("iodpipe_mmdet")
class MMDet(Foreign):
    recipe: MMDetRecipe
    bytes_per_pixel = 3200

    def _build(self, num_classes: int) -> None:
        ops.route()
        self.model, self._num_classes = MODELS.build(ConfigDict(self.mmdet_config(num_classes))), num_classes
        self.model.init_weights()
        for layer in self.model.modules():
            if isinstance(layer, RoIAlign):
                layer.use_torchvision = True  # It has a backward pass.
            elif isinstance(layer, SSDHead):
                layer.loss_cls = None  # mmdet 3.3's `predict` asks for it, and this head has none.

    def mmdet_config(self, num_classes: int) -> dict[str, Any]:
        config = configs.parsed(self.recipe.network)
        configs.require_no_files(config)
        configs.set_everywhere(config, "num_classes", lambda _: num_classes)
        if not self.recipe.weights:  # There is nothing worth freezing.
            for key, value in {"frozen_stages": -1, "norm_eval": False, "requires_grad": True}.items():
                configs.set_everywhere(config["backbone"], key, lambda _, value=value: value)  # type: ignore[misc]
        return config

    def test_pipeline(self) -> list[dict[str, Any]]:
        recipe, padding = self.recipe, {"type": "Pad", "pad_val": {"img": (self.recipe.pad_value,) * 3}}
        steps = [{"type": "Resize", "scale": recipe.size_limits, "keep_ratio": not recipe.stretch}]
        if recipe.pad_to_size:
            return [*steps, padding | {"size": (recipe.image_size,) * 2}]
        return steps + [padding | {"size_divisor": recipe.pad_to_multiple}] * (recipe.pad_to_multiple > 1)

    def load_pretrained(self, file: Path) -> None:
        """By the backbone's own code, which knows its files' keys. It skips any misfit, so count."""
        weights, config = backbones.read_pretrained(file), self.mmdet_config(1)["backbone"]
        with tempfile.NamedTemporaryFile(suffix=".pth") as copy:
            torch.save({"state_dict": weights}, copy.name)
            start = {"type": "Pretrained", "checkpoint": copy.name, "prefix": self.recipe.weights_prefix}
            backbone = MODELS.build(ConfigDict(config | {"init_cfg": start}))
            backbone.init_weights()
        peaks = {weight.float().abs().max().item() for weight in weights.values() if weight.ndim > 1}
        loaded = [weight.abs().max().item() in peaks for weight in backbone.parameters() if weight.ndim > 1]
        if sum(loaded) < len(loaded) / 2:
            raise UserError(
                f"{file} has only {sum(loaded)} of the {len(loaded)} layers of the config's backbone."
            )
        self.model.backbone.load_state_dict(backbone.state_dict())

    def find(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        with tracing.static_shapes() if torch.compiler.is_exporting() else nullcontext():
            found = self.model(**self._batch([image]), mode="predict")[0].pred_instances
        return found.bboxes, found.scores, found.labels.long()

    def losses(self, pixels: Tensor, sizes: Tensor, targets: Targets) -> dict[str, LossTerm]:
        """mmdet gives means, so each counts once for every image. It has no place for a label's quality."""
        batch = self._batch(unpadded(pixels, sizes))
        for index, sample in enumerate(batch["data_samples"]):
            own = (targets.image == index) & targets.present
            sample.gt_instances = InstanceData(bboxes=targets.boxes[own], labels=targets.classes[own])
            sample.ignored_instances = sample.gt_instances[:0]
        count = torch.tensor(float(len(sizes)), device=sizes.device)
        terms = self.model.parse_losses(self.model(**batch, mode="loss"))[1]
        return {
            name: LossTerm(count * mean, count)
            for name, mean in terms.items()
            if "loss" in name and name != "loss"
        }

    def _batch(self, images: list[Tensor]) -> dict[str, Any]:
        inputs = [self._padded(image).flip(-1).permute(2, 0, 1) for image in images]  # BGR, as mmdet loads.
        samples = [DetDataSample() for _ in inputs]
        for sample, image in zip(samples, inputs, strict=True):
            shape = tuple(image.shape[1:])
            sample.set_metainfo({"img_shape": shape, "ori_shape": shape, "scale_factor": (1.0, 1.0)})
        if torch.compiler.is_exporting():
            return tracing.preprocessed(self.model.data_preprocessor, inputs[0], samples[0])
        return self.model.data_preprocessor({"inputs": inputs, "data_samples": samples}, False)

    def _padded(self, image: Tensor) -> Tensor:
        recipe = self.recipe
        # A view of PseDet's may be larger.
        side_limit = (
            recipe.image_size if torch.compiler.is_exporting() else max(recipe.image_size, *image.shape[:2])
        )
        below, right = (
            side_limit - side if recipe.pad_to_size else resizing.lacking(side, recipe.pad_to_multiple)
            for side in image.shape[:2]
        )
        if getattr(self.model, "as_two_stage", False):  # Such as DINO, which picks a cell for each query.
            rows = PIXELS_PER_CELL * self.model.num_queries // image.shape[1] + 1
            below = torch.sym_max(below, rows - image.shape[0])
        return F.pad(image, (0, 0, 0, right, 0, below), value=recipe.pad_value)

    @property
    def class_outputs(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(self._rows_per_class)

    @cached_property
    def _rows_per_class(self) -> dict[str, int]:
        """Of the weights that a model with one more class has more of."""
        with torch.random.fork_rng([]):
            larger = MODELS.build(ConfigDict(self.mmdet_config(self._num_classes + 1))).state_dict()
        own = self.model.state_dict()
        return {key: len(larger[key]) - len(own[key]) for key in own if larger[key].shape != own[key].shape}

    def rows_of(self, key: str, weight: Tensor, outputs: list[int]) -> Tensor:
        before, classes, after = self._split(key, weight)
        return torch.cat([before, classes[:, outputs], after], dim=1).flatten(0, 2)

    def grown(self, key: str, old: Tensor, fresh: Tensor) -> Tensor:
        (before, known, after), (_, classes, _) = self._split(key, old), self._split(key, fresh)
        return torch.cat([before, known, classes[:, known.shape[1] :], after], dim=1).flatten(0, 2)

    def _split(self, key: str, weight: Tensor) -> tuple[Tensor, ...]:
        """[anchors, entries, rows of an entry, ...], as what is before the classes, those, and the rest.

        A box regressor has four rows for each class. Any other layer has each anchor's classes together.
        """
        rows = self._rows_per_class[key]
        extras, rest = divmod(len(self.model.state_dict()[key]) - rows * self._num_classes, max(1, rows))
        if rest or not rows or extras not in (0, 1, YOLO_EXTRAS):
            raise UserError(
                f"iodpipe can't tell which rows of {key} are which class's. Use the method `best`."
            )
        entries = weight.unflatten(0, (1, -1, rows) if "reg" in key.rpartition("head.")[2] else (rows, -1, 1))
        before, after = (extras, 0) if extras == YOLO_EXTRAS else (0, extras)
        return entries.split([before, entries.shape[1] - extras, after], dim=1)
