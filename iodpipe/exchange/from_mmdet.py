"""An mmdet config and checkpoint, in our terms."""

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
    """One of our own detectors runs it if it can, and otherwise mmdet does."""
    config = mmdet_configs.read_config(file)
    whole, test_data = config.get("model", {}), mmdet_configs.tested_on(config)
    ours = whole.get("type") in (branched.TYPE, branched.BESIDE)
    model, parts = (branched.base_config(whole), whole.branches) if ours else (whole, [])
    pipeline, branch_pipeline = branched.split_pipeline(test_data["pipeline"])
    weights, saved = read_checkpoint(checkpoint)
    weights = {key: weight for key, weight in weights.items() if not key.startswith(_NOT_FOR_BOXES)}
    weights, branch_weights, backbone = branched.split_weights(whole, weights) if ours else (weights, {}, {})

    network, untrainable = fast_paths.network_of(model, pipeline), ""
    if not (network and fast_paths.runs_alike(network, model, weights)):
        if whole.get("type") == branched.TYPE:
            raise _changed(file)
        plain = Config({"model": model, "test_pipeline": pipeline}) if ours else config
        recipe, count, untrainable = mmdet_configs.recipe_of(file, plain)
        network = "mmdet", recipe, count
    detector, recipe, count = network

    renumbering = whole.get("renumbering", []) if ours else []
    counts = [max(indices, default=-1) + 1 for indices in renumbering or [[]] * (len(parts) + 1)]
    branches, count = [], counts[0] or count
    for part, edited in zip(parts, counts[1:], strict=True):
        branches.append(_branch(file, part, count, branch_pipeline))
        count = edited or max(count, max(part.classes) + 1)

    declared = test_data["metainfo"].get("classes")
    classes = list(classes or saved or ([declared] if isinstance(declared, str) else declared) or [])
    if len(classes) != count or len(set(classes)) < count:
        raise UserError(
            f"{file} has {count} classes, but {len(set(classes))} names were found for them. "
            "List them in order, as in `start: {config: …, checkpoint: …, classes: [cat, dog]}`."
        )
    tuned = {
        name: one for name, one in zip(classes, config.get("score_thresholds") or [], strict=False) if one
    }
    files = mmdet_configs.files_of(file, config)
    return Imported(
        detector,
        recipe,
        classes,
        weights,
        model,
        files,
        tuned,
        branches,
        branch_weights,
        renumbering,
        untrainable,
        backbone,
    )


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
