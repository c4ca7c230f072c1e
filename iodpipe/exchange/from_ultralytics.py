"""A .pt file of Ultralytics, in our terms. It is a pickle, and nothing that it names is run."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from iodpipe.detectors.extras import require_extra
from iodpipe.exchange import torch_file
from iodpipe.exchange.imported import Imported
from iodpipe.messages.errors import UserError

ALLOWED = (
    *("ultralytics.", "torch.", "numpy.", "pathlib.", "collections.", "_codecs.encode"),
    *(
        "__builtin__.set",
        "builtins.set",
        "__builtin__.getattr",
        "types.SimpleNamespace",
        "argparse.Namespace",
    ),
)
"""What such a file may name. With anything else, the model has code that can't be built again."""


def read(file: Path) -> Imported:
    require_extra("ultralytics")
    try:
        with torch_file.opened(file) as saved:
            refused = sorted(name for name in saved.named if not name.startswith(ALLOWED))
            model = None if refused else _model(saved)
    except Exception:  # A damaged pickle may raise any.
        raise UserError(
            f"{file} is damaged, or holds no model of Ultralytics. Give a training's best.pt."
        ) from None
    if not model:
        hint = " It may be from the YOLOv5 repository, which isn't read." * refused[0].startswith("models.")
        raise UserError(f"{file} names {refused[0]}, which no model of Ultralytics needs.{hint}")
    if repeated := sorted(name for name in set(model.classes) if model.classes.count(name) > 1):
        raise UserError(f"{file} has several classes named '{repeated[0]}'. Give each a name of its own.")
    return model


def _model(saved: torch_file.TorchFile) -> Imported:
    """The averaged weights if it has them, as Ultralytics chooses."""
    content = saved.content
    model = content["model"] if content.get("ema") is None else content["ema"]
    names, size = model.state["names"], (content.get("train_args") or {}).get("imgsz") or 640
    recipe = {
        "network": json.dumps(model.state["yaml"] | {"yaml_file": None}),
        "image_size": -(-(size if isinstance(size, int) else max(size)) // 32) * 32,
    }
    weights: dict[str, Any] = {name: saved.tensor(weight) for name, weight in _weights(model.state)}
    return Imported("ultralytics", recipe, [str(names[index]) for index in range(len(names))], weights)


def _weights(layer: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """What `state_dict` would give."""
    for name, weight in (layer["_parameters"] | layer["_buffers"]).items():
        if weight is not None:
            yield prefix + name, weight
    for name, child in layer["_modules"].items():
        if child is not None and name != "criterion":  # A training may leave its loss in the model.
            yield from _weights(child.state, f"{prefix}{name}.")
