"""Reading mmdet's checkpoints, old and new, without running anything that they hold."""

from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from iodpipe.exchange import torch_file
from iodpipe.messages.errors import UserError


def read_checkpoint(file: Path) -> tuple[dict[str, Tensor], list[str] | None]:
    """The weights, and the classes if it names them."""
    try:
        weights, meta = _weights_and_meta(file)
    except Exception as error:  # A damaged pickle may raise any.
        if isinstance(error, FileNotFoundError | PermissionError | IsADirectoryError):
            raise
        raise UserError(
            f"{file} is damaged, or can't be read without running pickled code. "
            "If you trust it, save its `state_dict` alone with torch.save."
        ) from None
    if not weights or not all(
        isinstance(key, str) and isinstance(value, Tensor) for key, value in weights.items()
    ):
        raise UserError(f"{file} has no `state_dict` of weights. Give a checkpoint that mmdet wrote.")
    return {key.removeprefix("module."): value for key, value in weights.items()}, _classes(meta)


def _weights_and_meta(file: Path) -> tuple[dict[Any, Any], dict[Any, Any]]:
    if file.suffix == ".safetensors":
        return safetensors.torch.load_file(file), {}
    with torch_file.opened(file) as saved:
        content = _as_dict(saved.content)
        weights = _as_dict(content.get("state_dict", content))
        return {key: saved.tensor(value) for key, value in weights.items()}, _as_dict(content.get("meta"))


def _classes(meta: dict[Any, Any]) -> list[str] | None:
    """mmdet 3 has them in `dataset_meta`, in capitals before 2023. mmdet 2 has them in `meta` itself."""
    data = _as_dict(meta.get("dataset_meta"))
    names = data.get("classes") or data.get("CLASSES") or meta.get("CLASSES")
    names = [names] if isinstance(names, str) else names
    if isinstance(names, list | tuple) and all(isinstance(name, str | int) for name in names):
        return list(map(str, names))
    return None


def _as_dict(value: Any) -> dict[Any, Any]:
    return value if isinstance(value, dict) else {}
