"""An mmdet config and checkpoint, in our terms."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from mmengine import Config

from iodpipe.detectors.card import BranchCard
from iodpipe.detectors.registry import DETECTORS
from iodpipe.exchange import branched, fast_paths, mmdet_configs
from iodpipe.exchange.checkpoint import read_checkpoint
from iodpipe.exchange.imported import Imported
from iodpipe.messages.errors import UserError

_NOT_FOR_BOXES = ("data_preprocessor.", "roi_head.mask_head.")


def read(file: Path, checkpoint: Path, classes: list[str] | None) -> Imported:
    config = mmdet_configs.read_config(file)
    weights, saved = read_checkpoint(checkpoint)
    weights = {key: weight for key, weight in weights.items() if not key.startswith(_NOT_FOR_BOXES)}
    has_branches = config.get("model", {}).get("type") in (branched.TYPE, branched.BESIDE)
    model, count = (_with_branches if has_branches else _plain)(file, config, weights)

    declared = mmdet_configs.tested_on(config)["metainfo"].get("classes")
    classes = list(classes or saved or ([declared] if isinstance(declared, str) else declared) or [])
    if len(classes) != count or len(set(classes)) < count:
        raise UserError(
            f"{file} has {count} classes, but {len(set(classes))} names were found for them. "
            "List them in order, as in `start: {config: …, checkpoint: …, classes: [cat, dog]}`."
        )
    tuned = {
        name: one for name, one in zip(classes, config.get("score_thresholds") or [], strict=False) if one
    }
    return replace(
        model, classes=classes, thresholds=tuned, config_files=mmdet_configs.files_of(file, config)
    )


def _plain(file: Path, config: Config, weights: branched.Weights) -> tuple[Imported, int]:
    """The model and its number of classes. One of our own detectors runs it if it can, or else mmdet."""
    model, untrainable = config.get("model", {}), ""
    network = fast_paths.network_of(model, mmdet_configs.tested_on(config)["pipeline"])
    if network and fast_paths.runs_alike(network, model, weights):
        detector, recipe, count = network
    else:
        detector, (recipe, count, untrainable) = "mmdet", mmdet_configs.recipe_of(file, config)
    return Imported(detector, recipe, [], weights, model, untrainable=untrainable), count


def _with_branches(file: Path, config: Config, weights: branched.Weights) -> tuple[Imported, int]:
    """The same for an export of ours."""
    whole = config.model
    pipeline, branch_pipeline = branched.split_pipeline(mmdet_configs.tested_on(config)["pipeline"])
    weights, branch_weights, backbone = branched.split_weights(whole, weights)
    plain = Config({"model": branched.base_config(whole), "test_pipeline": pipeline})
    base, count = _plain(file, plain, weights)
    if whole.type == branched.TYPE and base.detector == "mmdet":  # Only a fast path shares its backbone.
        raise _changed(file)

    renumbering = whole.get("renumbering", [])
    counts = [max(indices, default=-1) + 1 for indices in renumbering or [[]] * (len(whole.branches) + 1)]
    branches, count = [], counts[0] or count
    for part, edited in zip(whole.branches, counts[1:], strict=True):
        branches.append(_branch(file, part, count, branch_pipeline))
        count = edited or max(count, max(part.classes) + 1)
    model = replace(
        base,
        branches=branches,
        branch_weights=branch_weights,
        backbone_weights=backbone,
        renumbering=renumbering,
    )
    return model, count


def _branch(file: Path, part: Any, old_classes: int, pipeline: list[dict[str, Any]]) -> BranchCard:
    if not (network := fast_paths.network_of(part.model, pipeline)):
        raise _changed(file)
    name, own, _ = network
    return BranchCard(
        detector=name,
        recipe=DETECTORS[name].recipes["small"].overridden(own),
        old_classes=old_classes,
        classes=part.classes,
        shared_stages=part.shared_stages,
        gated=bool(part.junction),
    )


def _changed(file: Path) -> UserError:
    return UserError(
        f"{file} or its checkpoint has changed since iodpipe exported it. Export the model again."
    )
