"""An mmdet config file, as the recipe of a detector that mmdet itself runs."""

import sys
from pathlib import Path
from typing import Any

import torch
from mmengine import Config

from iodpipe.config.recipes import imagenet_name
from iodpipe.detectors.detector import Detector, Targets
from iodpipe.detectors.mmdet import KIND, configs
from iodpipe.messages.errors import UserError

_NO_GEOMETRY = ("LoadImageFromFile", "LoadImageFromNDArray", "LoadAnnotations", "PackDetInputs")
_PROBE_SIZE, _PROBE_SIZE_WITH_QUERIES = 128, 256  # A DETR may need a point for each query.
_PROBE_BOXES, _PROBE_CLASSES = 16, 80


def read_config(file: Path) -> Config:
    """A config is a program of the user's, so any error may come of it."""
    if not file.is_file():
        raise UserError(f"{file} doesn't exist (looked from {Path.cwd()}).")
    paths = sys.path.copy()  # An export's config adds its own folder.
    try:
        return Config.fromfile(file, import_custom_modules=False, lazy_import=False)
    except Exception as error:
        raise UserError(
            f"mmengine can't read {file}: {type(error).__name__}: {error}. "
            "The copy that mmdet leaves in its work_dir stands alone, and works."
        ) from None
    finally:
        sys.path[:] = paths


def files_of(file: Path, config: Config) -> list[Path]:
    """With its bases. mmengine puts each one's name on a line of its own, above its text."""
    named = [Path(line) for line in config.text.splitlines() if line.startswith("/")]
    return [file, *filter(Path.is_file, named)]


def tested_on(config: Config) -> dict[str, Any]:
    """The test data's `pipeline` and `metainfo`."""
    data = config.get("test_dataloader") or {}
    while "dataset" in data:
        data = data["dataset"]
    return {
        "pipeline": data.get("pipeline") or config.get("test_pipeline") or [],
        "metainfo": data.get("metainfo") or config.get("metainfo") or {},
    }


def image_size(pipeline: list[dict[str, Any]]) -> dict[str, int]:
    """As the model is tested, or else as mmdet's own configs have it."""
    scale = next((step["scale"] for step in pipeline if "Resize" in str(step["type"])), (1333, 800))
    sides = [scale] if isinstance(scale, int) else scale
    return {"image_size": max(sides), "short_side": min(sides)}


def recipe_of(file: Path, config: Config) -> tuple[dict[str, Any], int, str]:
    """The keys that the config decides, its number of classes, and why it can't be trained, if so."""
    try:
        model = configs.parsed(repr(config.to_dict()["model"]))
        counts = [part["num_classes"] for part in configs.parts(model) if "num_classes" in part]
        if not (counts and "backbone" in model):
            raise UserError("its `model` is no detector with a `backbone` and `num_classes`")
        recipe = _pretrained(model) | _preprocessing(tested_on(config)["pipeline"]) | _optimizer(config)
        recipe["network"] = repr(_for_boxes_alone(model))
        untrainable = _probe(recipe, min(counts[-1], _PROBE_CLASSES))
    except Exception as error:
        raise UserError(f"{file} can't be run: {_cause(error)}.") from None
    return recipe, counts[-1], untrainable


def _cause(error: Exception) -> str:
    first = " ".join((str(error).strip() or repr(error)).splitlines()[0].split()).rstrip(".")[:300]
    return first if isinstance(error, UserError | NotImplementedError) else f"{type(error).__name__}: {first}"


def _pretrained(model: dict[str, Any]) -> dict[str, Any]:
    """torchvision's first weights for a ResNet are on Hugging Face too."""
    start = model["backbone"].get("init_cfg")
    start = start if isinstance(start, dict) else {}
    weights = start.get("checkpoint") or model["backbone"].get("pretrained")
    resnets = {f"torchvision://resnet{depth}": imagenet_name(depth) for depth in (18, 34, 50, 101, 152)}
    return {"weights": resnets.get(str(weights), weights), "weights_prefix": start.get("prefix")}


def _for_boxes_alone(model: dict[str, Any]) -> dict[str, Any]:
    """And for any number of devices, with nothing to download while it is built."""
    for part in configs.parts(model):
        if isinstance(start := part.get("init_cfg"), dict) and "checkpoint" in start:
            del part["init_cfg"]
        if part.get("type") in ("SyncBN", "MMSyncBN"):
            part["type"] = "BN"
        for key in ("pretrained", "batch_augments", "pad_mask"):
            part.pop(key, None)
    for key in ("mask_head", "mask_roi_extractor"):
        (model.get("roi_head") or {}).pop(key, None)
    return model


def _preprocessing(pipeline: list[dict[str, Any]]) -> dict[str, Any]:
    steps = {str(step["type"]).removeprefix("mmdet."): step for step in pipeline}
    if unknown := steps.keys() - {*_NO_GEOMETRY, "Resize", "Pad"}:
        raise UserError(f"its test pipeline has {min(unknown)}, and iodpipe knows only Resize and Pad")
    padding = steps.get("Pad", {})
    value = padding.get("pad_val", 0)
    value = value.get("img", 0) if isinstance(value, dict) else value
    return image_size(pipeline) | {
        "stretch": not steps.get("Resize", {"keep_ratio": True}).get("keep_ratio"),
        "pad_to_size": bool(padding.get("size") or padding.get("pad_to_square")),
        "pad_to_multiple": padding.get("size_divisor") or 1,
        "pad_value": int(value[0] if isinstance(value, tuple | list) else value),
    }


def _optimizer(config: Config) -> dict[str, Any]:
    """The recipe's, but no bolder than the config's: a DETR diverges at the usual rate."""
    wrapper, usual = config.get("optim_wrapper") or {}, KIND.recipes["small"]
    optimizer, limit = wrapper.get("optimizer") or {}, (wrapper.get("clip_grad") or {}).get("max_norm")
    rate = optimizer.get("lr", usual.lr) if "Adam" in str(optimizer.get("type")) else usual.lr
    return {"lr": min(rate, usual.lr), "max_grad_norm": limit or usual.max_grad_norm}


def _probe(own: dict[str, Any], classes: int) -> str:
    """Predict and then train, once. Gives the training's fault, and raises any other.

    An op that is lacking fails only when it is called, so no threshold may leave NMS without a box.
    """
    model = configs.parsed(own["network"])
    configs.set_everywhere(model, "score_thr", lambda _: 0.0)
    if "roi_head" in model:  # Regions are slow.
        settings = [model.get("train_cfg"), model.get("test_cfg")]
        configs.set_everywhere(settings, "max_per_img", lambda _: 2 * _PROBE_BOXES)
        configs.set_everywhere(settings, "num", lambda _: _PROBE_BOXES)
    side = _PROBE_SIZE_WITH_QUERIES if "num_queries" in model else _PROBE_SIZE
    size = {} if own["stretch"] else {"image_size": side}
    recipe = KIND.recipes["small"].overridden(own | {"network": repr(model)} | size)
    sizes = torch.tensor([recipe.fixed_size or (side, side)] * 2)
    owners, real = torch.arange(2), torch.ones(2, dtype=torch.bool)
    boxes = torch.tensor([0.15, 0.2, 0.6, 0.8]) * sizes.repeat(1, 2)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        pixels = torch.randint(256, (2, *sizes[0].flip(0), 3), dtype=torch.uint8)
        detector = Detector.build("mmdet", recipe, classes, KIND.assigners[0])
        with torch.no_grad():
            detector.eval().detect(pixels[:1], sizes[:1])
        try:
            losses = detector.train().loss(
                pixels, sizes, Targets(boxes, 0 * owners, real.float(), real, ~real, owners)
            )
            torch.stack(list(losses.values())).sum().backward()
        except Exception as error:
            return _cause(error)
    return ""
