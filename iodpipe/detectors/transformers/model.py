"""A detector of Transformers, with its own image processor."""

import json
import os
from typing import Any, Self

import torch
from mmdet.registry import MODELS
from torch import Tensor

from iodpipe.detectors import resizing
from iodpipe.detectors.extras import require_extra
from iodpipe.detectors.foreign import Foreign
from iodpipe.detectors.transformers import TransformersRecipe


@MODELS.register_module("iodpipe_transformers")
class Transformers(Foreign):
    recipe: TransformersRecipe
    input_recipe = None

    def _build(self, num_classes: int) -> None:
        require_extra("transformers")
        import transformers

        config, settings = json.loads(self.recipe.network), json.loads(self.recipe.processor)
        self.model = transformers.AutoModelForObjectDetection.from_config(
            transformers.CONFIG_MAPPING[config["model_type"]].from_dict(config), trust_remote_code=False
        )
        self._processor: Any = getattr(transformers, settings["image_processor_type"]).from_dict(settings)

    def place(self, device: torch.device) -> Self:
        """Transformers' detectors can take channels last, which is faster."""
        return super().place(device).to(memory_format=torch.channels_last)

    def find(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if torch.compiler.is_exporting():
            os.environ["TRANSFORMERS_DISABLE_TORCH_CHECK"] = "1"  # ONNX has no assertions.
            inputs = {"pixel_values": self._for_export(image)}
        else:
            planes = image.permute(2, 0, 1)
            inputs = self._processor(planes, input_data_format="channels_first", return_tensors="pt")
        outputs = self.model(**{name: value.to(image.device) for name, value in inputs.items()})
        (found,) = self._processor.post_process_object_detection(outputs, threshold=-1)
        classes = torch.tensor(self.recipe.outputs, device=image.device)[found["labels"]]
        boxes = found["boxes"] * resizing.size_of(image).repeat(2)
        return boxes, found["scores"] * (classes >= 0), classes.clamp(min=0)

    def _for_export(self, image: Tensor) -> Tensor:
        """What the processor does, which can't be traced."""
        settings, wanted = self._processor, self._processor.size
        size = wanted.get("width"), wanted.get("height")
        if not all(size):
            limits = wanted.get("longest_edge") or 2**15, wanted["shortest_edge"]
            size = resizing.within(image.shape[1::-1], *limits, floor=True)
        pixels = resizing.interpolated(image, size, antialias=True) if settings.do_resize else image.float()
        pixels = pixels * settings.rescale_factor if settings.do_rescale else pixels
        if settings.do_normalize:
            pixels = (pixels - torch.tensor(settings.image_mean)) / torch.tensor(settings.image_std)
        return pixels.permute(2, 0, 1)[None]
