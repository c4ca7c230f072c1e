"""Reading mmengine's checkpoints without running anything that they hold."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from iodpipe.messages.errors import UserError


class _Inert:
    """Stands in for each class and function that the file names, such as those of a training's logs."""

    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        pass

    def __setstate__(self, _state: Any) -> None:
        pass


def read_checkpoint(file: Path) -> tuple[dict[str, Tensor], list[str] | None]:
    """The weights, and the classes if it names them."""
    try:
        content = safetensors.torch.load_file(file) if file.suffix == ".safetensors" else _unpickle(file)
    except (
        pickle.UnpicklingError,
        SafetensorError,
        RuntimeError,
        EOFError,
        ValueError,
        IndexError,
        KeyError,
    ):
        raise UserError(
            f"{file} is damaged, or can't be read without running pickled code. "
            "If you trust it, save its `state_dict` alone with torch.save."
        ) from None
    weights = content.get("state_dict", content) if isinstance(content, dict) else None
    if (
        not weights
        or not isinstance(weights, dict)
        or not all(isinstance(value, Tensor) for value in weights.values())
    ):
        raise UserError(f"{file} has no `state_dict` of weights. Give a checkpoint that mmdet wrote.")
    classes = _within(content, "meta", "dataset_meta", "classes") or _within(content, "meta", "CLASSES")
    classes = [classes] if isinstance(classes, str) else classes
    return (
        {key.removeprefix("module."): value for key, value in weights.items()},
        list(map(str, classes)) if isinstance(classes, list | tuple) else None,
    )


def _unpickle(file: Path) -> Any:
    named = torch.serialization.get_unsafe_globals_in_checkpoint(file) if zipfile.is_zipfile(file) else []
    # torch keeps these in a set, by class.
    with torch.serialization.safe_globals([(type("Inert", (_Inert,), {}), name) for name in named]):
        return torch.load(file, map_location="cpu", weights_only=True)


def _within(content: Any, *keys: str) -> Any:
    for key in keys:
        content = content.get(key) if isinstance(content, dict) else None
    return content
