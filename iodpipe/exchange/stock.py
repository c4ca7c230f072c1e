"""A stock mmdet config and checkpoint, in our terms."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine import Config, ConfigDict
from torch import Tensor

from iodpipe.config.detectors import DETECTORS
from iodpipe.detectors import resnet
from iodpipe.detectors.detector import Detector
from iodpipe.errors import UserError
from iodpipe.exchange.checkpoint import read_checkpoint


@dataclass(frozen=True)
class Stock:
    detector: str
    recipe: dict[str, Any]
    """The keys that the config decides."""
    classes: list[str]
    model: ConfigDict
    weights: dict[str, Tensor]
    config_files: list[Path]

    @staticmethod
    def read(file: Path, checkpoint: Path, classes: list[str] | None) -> "Stock":
        config = _read_config(file)
        kinds = {kind.mmdet_type: name for name, kind in DETECTORS.items()}
        kind = str(config.get("model", {}).get("type")).removeprefix("mmdet.")
        if kind not in kinds:
            raise UserError(f"{file}: model.type is {kind}. iodpipe can start from {', '.join(kinds)}.")
        try:
            model, test_data = config.model, _innermost(config.get("test_dataloader") or {})
            recipe = resnet.recipe_of(model) | Detector.named(kinds[kind]).recipe_of(model)
            recipe |= _image_size(test_data.get("pipeline") or config.get("test_pipeline") or [])
            count = (model.get("roi_head") or model).bbox_head.num_classes
        except (AttributeError, KeyError, TypeError, ValueError, UserError) as error:
            raise UserError(f"{file} is not a {kind} on a ResNet, as iodpipe knows it: {error}") from None
        small = DETECTORS[kinds[kind]].recipes["small"]
        checked = small.parse(small.model_dump() | recipe, str(file)).model_dump(mode="json")

        weights, saved = read_checkpoint(checkpoint)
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
        own = {key: checked.get(key) for key in recipe}
        return Stock(kinds[kind], own, classes, model, weights, [file, *bases])


def _read_config(file: Path) -> Config:
    """A config is a program of the user's, so any error may come of it."""
    if not file.is_file():
        raise UserError(f"{file} doesn't exist (looked from {Path.cwd()}).")
    try:
        return Config.fromfile(file, import_custom_modules=False, lazy_import=False)
    except Exception as error:
        raise UserError(
            f"mmengine can't read {file}: {type(error).__name__}: {error}. "
            "The copy that mmdet leaves in its work_dir stands alone, and works."
        ) from None


def _innermost(loader: dict[str, Any]) -> dict[str, Any]:
    return _innermost(loader["dataset"]) if "dataset" in loader else loader


def _image_size(pipeline: list[dict[str, Any]]) -> dict[str, int]:
    """As the model is tested, or else as mmdet's own configs have it."""
    scale = next((step["scale"] for step in pipeline if "Resize" in str(step["type"])), (1333, 800))
    sides = [scale] if isinstance(scale, int) else scale
    return {"image_size": max(sides), "short_side": min(sides)}
