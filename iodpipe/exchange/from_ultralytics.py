"""A .pt file of Ultralytics, in our terms. It is a pickle, and nothing that it names is run."""

import json
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from iodpipe.detectors.extras import require_extra
from iodpipe.exchange.imported import Imported
from iodpipe.messages.errors import UserError

ALLOWED = ("ultralytics.", "torch.nn.", "numpy.", "pathlib.", "types.SimpleNamespace", "argparse.Namespace")
"""The names that such a file may hold. Each is read as a `_Record`."""


class _Record:
    """Keeps an object's attributes, and has none of its behaviour."""

    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {})


def read(file: Path) -> Imported:
    require_extra("ultralytics")
    content = _unpickle(file)
    try:
        model = content.get("ema") or content["model"]  # As Ultralytics chooses.
        names = model.names if isinstance(model.names, dict) else dict(enumerate(model.names))
        size = (content.get("train_args") or {}).get("imgsz") or 640
        size = -(-(size if isinstance(size, int) else max(size)) // 32) * 32
        recipe = {"network": json.dumps(model.yaml | {"yaml_file": None}), "image_size": size}
        classes, weights = [str(names[index]) for index in range(len(names))], dict(_weights(model))
    except (AttributeError, KeyError, TypeError):
        raise UserError(f"{file} holds no model of Ultralytics. Give the best.pt of a training.") from None
    if repeated := sorted(name for name in set(classes) if classes.count(name) > 1):
        raise UserError(f"{file} has several classes named '{repeated[0]}'. Give each a name of its own.")
    return Imported("ultralytics", recipe, classes, weights)


def _unpickle(file: Path) -> Any:
    try:
        named = torch.serialization.get_unsafe_globals_in_checkpoint(file)
        if refused := sorted(name for name in named if not name.startswith(ALLOWED)):
            remedy = " It may be from the YOLOv5 repository, which isn't read." * refused[0].startswith(
                "models."
            )
            raise UserError(f"{file} names {refused[0]}, which no model of Ultralytics needs.{remedy}")
        with torch.serialization.safe_globals([(type("Record", (_Record,), {}), name) for name in named]):
            return torch.load(file, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, ValueError, IndexError, KeyError):
        raise UserError(f"{file} is damaged, or is no .pt file of Ultralytics.") from None


def _weights(layer: Any, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """What `state_dict` would give."""
    for name, weight in (layer._parameters | layer._buffers).items():
        if weight is not None and name not in layer._non_persistent_buffers_set:
            yield prefix + name, weight.data
    for name, child in layer._modules.items():
        yield from _weights(child, f"{prefix}{name}.") if child else ()
