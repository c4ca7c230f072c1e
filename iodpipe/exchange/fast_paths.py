"""Whether one of our own detectors runs a model of mmdet's just as mmdet does."""

from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine import ConfigDict
from torch import Tensor

from iodpipe.detectors import backbones
from iodpipe.detectors.detector import Detector
from iodpipe.detectors.registry import DETECTORS
from iodpipe.exchange.mmdet_configs import image_size
from iodpipe.messages.errors import UserError

Network = tuple[str, dict[str, Any], int]
"""The detector's name, the keys of its recipe that the config decides, and its number of classes."""


def network_of(model: ConfigDict, pipeline: list[dict[str, Any]]) -> Network | None:
    """By the config alone."""
    kinds = {kind.mmdet_type: name for name, kind in DETECTORS.items()}
    try:
        name = kinds[str(model.get("type")).removeprefix("mmdet.")]
        recipe = backbones.recipe_of(model) | Detector.named(name).recipe_of(model) | image_size(pipeline)
        count = (model.get("roi_head") or model).bbox_head.num_classes
        small = DETECTORS[name].recipes["small"]
        checked = small.model_validate(small.model_dump() | recipe).model_dump(mode="json")
    except (AttributeError, KeyError, TypeError, ValueError, UserError):
        return None
    return name, {key: checked.get(key) for key in recipe}, count


def runs_alike(network: Network, model: ConfigDict, weights: dict[str, Tensor]) -> bool:
    """Weights can fit a model that reads them differently, as through other anchors. So run both."""
    name, recipe, count = network
    kind = DETECTORS[name]
    detector = Detector.build(name, kind.recipes["small"].overridden(recipe), count, kind.assigners[-1])
    ours = ConfigDict(detector.mmdet_config(count))
    theirs = ConfigDict(model | {"train_cfg": None, "test_cfg": ours.test_cfg})
    try:
        return torch.allclose(_probe(ours, weights), _probe(theirs, weights), atol=1e-2)
    except (KeyError, TypeError, RuntimeError, AssertionError):
        return False


@torch.no_grad()
def _probe(config: ConfigDict, weights: dict[str, Tensor]) -> Tensor:
    """mmdet's boxes and scores on an image of noise, however low the scores."""
    from mmdet.structures import DetDataSample

    config = config.copy()
    config.test_cfg.get("rcnn", config.test_cfg)["score_thr"] = 0
    model = MODELS.build(config).eval()
    model.load_state_dict(weights)
    image = torch.randint(256, (3, 256, 320), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    sample = DetDataSample(
        metainfo={"img_shape": (256, 320), "ori_shape": (256, 320), "scale_factor": (1, 1)}
    )
    found = model.test_step({"inputs": [image], "data_samples": [sample]})[0].pred_instances
    return torch.cat([found.bboxes, 100 * found.scores[:, None]], dim=1)
