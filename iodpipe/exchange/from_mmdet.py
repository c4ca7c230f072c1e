"""An mmdet config and checkpoint, in our terms."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine import Config, ConfigDict
from torch import Tensor

from iodpipe.detectors import resnet
from iodpipe.detectors.card import BranchCard
from iodpipe.detectors.detector import Detector
from iodpipe.detectors.registry import DETECTORS
from iodpipe.exchange import branched
from iodpipe.exchange.checkpoint import read_checkpoint
from iodpipe.messages.errors import UserError


@dataclass(frozen=True)
class MMDetModel:
    detector: str
    recipe: dict[str, Any]
    """The keys that the config decides."""
    classes: list[str]
    model: ConfigDict
    weights: dict[str, Tensor]
    config_files: list[Path]
    branches: list[BranchCard]
    """Of an export of ours. `model` and `weights` are then its base model's."""
    branch_weights: dict[str, Tensor]
    renumbering: list[list[int]]
    thresholds: dict[str, float]

    @staticmethod
    def read(file: Path, checkpoint: Path, classes: list[str] | None) -> "MMDetModel":
        config = _read_config(file)
        whole, test_data = config.get("model", {}), _innermost(config.get("test_dataloader") or {})
        ours = whole.get("type") == branched.TYPE
        model, parts = (branched.base_config(whole), whole.branches) if ours else (whole, [])
        renumbering = whole.get("renumbering", []) if ours else []
        counts = [max(indices, default=-1) + 1 for indices in renumbering or [[]] * (len(parts) + 1)]
        pipeline = test_data.get("pipeline") or config.get("test_pipeline") or []
        detector, recipe, count = _network(file, model, pipeline)
        branches = []
        count = counts[0] or count
        for part, edited in zip(parts, counts[1:], strict=True):
            name, own, _ = _network(file, part.model, pipeline)
            entry = {"old_classes": count, "classes": part.classes, "shared_stages": part.shared_stages}
            whole_recipe = DETECTORS[name].recipes["small"].overridden(own)
            branches.append(
                BranchCard(detector=name, recipe=whole_recipe, gated=bool(part.junction), **entry)
            )
            count = edited or max(count, max(part.classes) + 1)

        weights, saved = read_checkpoint(checkpoint)
        weights, branch_weights = branched.split_weights(weights) if ours else (weights, {})
        declared = (test_data.get("metainfo") or config.get("metainfo") or {}).get("classes")
        declared = [declared] if isinstance(declared, str) else declared
        classes = list(classes or saved or declared or [])
        if len(classes) != count or len(set(classes)) < count:
            raise UserError(
                f"{file} has {count} classes, but {len(set(classes))} names were found for them. "
                "List them in order, as in `start: {config: …, checkpoint: …, classes: [cat, dog]}`."
            )
        # mmengine puts each file's name on a line of its own, above its text.
        bases = [
            Path(line) for line in config.text.splitlines() if line.startswith("/") and Path(line).is_file()
        ]
        tuned = dict(zip(classes, config.get("score_thresholds") or [], strict=False))
        own_parts = branches, branch_weights, renumbering, {name: one for name, one in tuned.items() if one}
        return MMDetModel(detector, recipe, classes, model, weights, [file, *bases], *own_parts)


def _network(
    file: Path, model: ConfigDict, pipeline: list[dict[str, Any]]
) -> tuple[str, dict[str, Any], int]:
    """The detector's name, the keys of its recipe that the config decides, and its number of classes."""
    kinds = {kind.mmdet_type: name for name, kind in DETECTORS.items()}
    kind = str(model.get("type")).removeprefix("mmdet.")
    if kind not in kinds:
        raise UserError(f"{file}: model.type is {kind}. iodpipe can start from {', '.join(kinds)}.")
    try:
        recipe = (
            resnet.recipe_of(model) | Detector.named(kinds[kind]).recipe_of(model) | _image_size(pipeline)
        )
        count = (model.get("roi_head") or model).bbox_head.num_classes
    except (AttributeError, KeyError, TypeError, ValueError, UserError) as error:
        raise UserError(f"{file} is not a {kind} on a ResNet, as iodpipe knows it: {error}") from None
    small = DETECTORS[kinds[kind]].recipes["small"]
    checked = small.parse(small.model_dump() | recipe, str(file)).model_dump(mode="json")
    return kinds[kind], {key: checked.get(key) for key in recipe}, count


def _read_config(file: Path) -> Config:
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


def _innermost(loader: dict[str, Any]) -> dict[str, Any]:
    return _innermost(loader["dataset"]) if "dataset" in loader else loader


def _image_size(pipeline: list[dict[str, Any]]) -> dict[str, int]:
    """As the model is tested, or else as mmdet's own configs have it."""
    scale = next((step["scale"] for step in pipeline if "Resize" in str(step["type"])), (1333, 800))
    sides = [scale] if isinstance(scale, int) else scale
    return {"image_size": max(sides), "short_side": min(sides)}
