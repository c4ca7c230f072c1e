"""The config and the weights of a model with branches, in mmdet's terms, and back."""

from typing import Any

from mmdet.registry import MODELS
from mmengine import ConfigDict
from torch import Tensor

from iodpipe.config.views import USUAL_OUTPUT
from iodpipe.detectors.backbones import stage_channels
from iodpipe.detectors.branched import Branched, backbone_of
from iodpipe.detectors.card import Card
from iodpipe.exchange.in_mmdet import BESIDE, TYPE, BranchImage

Weights = dict[str, Tensor]
_BASE, _BRANCHES = "base.model.", "branches."


def to_mmdet(card: Card, whole: Branched) -> tuple[dict[str, Any], Weights]:
    base, branches = whole.base.mmdet_config(card.base_outputs), []
    shared = backbone_of(whole)
    for entry, branch in zip(card.branches, whole.branches, strict=True):
        junction = {"old_classes": entry.old_classes, "channels": stage_channels(shared.recipe)[::3]}
        branches.append(
            {
                "model": branch.detector.mmdet_config(len(entry.classes)),
                "classes": entry.classes,
                "shared_stages": entry.shared_stages,
                "junction": junction if entry.gated else None,
            }
        )
    own = shared.mmdet_config(1)
    if whole.backbone:
        parts = {"type": BESIDE, "branch_preprocessor": own["data_preprocessor"]}
    else:
        parts = {"type": TYPE}
        del base["backbone"]
    config = {
        **parts,
        "data_preprocessor": base.pop("data_preprocessor"),
        "backbone": own["backbone"],
        "base": {"model": base, "classes": list(range(card.base_outputs))},
        "branches": branches,
        "renumbering": whole.renumbering if card.renumbering else [],
        "test_cfg": {"score_thr": USUAL_OUTPUT.min_score, "nms_iou": whole.nms_iou},
    }
    values = {_BASE + key: weight for key, weight in whole.base.model.state_dict().items()}
    values |= {
        key: weight for key, weight in shared.model.state_dict().items() if key.startswith("backbone.")
    }
    values |= {
        _BRANCHES + key.replace(".detector.", ".", 1): one for key, one in whole.branches.state_dict().items()
    }
    weights = MODELS.build(ConfigDict(config)).state_dict()  # It has the layers' versions.
    weights.update({key: values[key] for key in weights})
    return config, weights


def base_config(model: ConfigDict) -> ConfigDict:
    shared = ["data_preprocessor", *["backbone"] * (model.type == TYPE)]
    return ConfigDict(model.base.model | {key: model[key] for key in shared})


def split_weights(model: ConfigDict, weights: Weights) -> tuple[Weights, Weights, Weights]:
    """Those of the base model, of `Branched.branches`, and of the branches' own backbone."""
    base = {key.removeprefix(_BASE): one for key, one in weights.items() if key.startswith(_BASE)}
    branches = {
        key.removeprefix(_BRANCHES).replace(".model.", ".detector.model.", 1): one
        for key, one in weights.items()
        if key.startswith(_BRANCHES)
    }
    backbone = {key: one for key, one in weights.items() if not key.startswith((_BASE, _BRANCHES))}
    return (base | backbone, branches, {}) if model.type == TYPE else (base, branches, backbone)


def split_pipeline(pipeline: list[Any]) -> tuple[list[Any], list[Any]]:
    """The base model's and the branches'."""
    own = [step for step in pipeline if step["type"] == BranchImage.__name__]
    resizing = [{"type": "Resize", "scale": step["scale"], "keep_ratio": True} for step in own]
    return [step for step in pipeline if step not in own], resizing or pipeline
