"""Reading and changing the settings of a model of mmdet's, at any depth."""

import ast
from collections.abc import Callable, Iterator
from typing import Any

from iodpipe.messages.errors import UserError

_FILE_KEYS = ("checkpoint", "pretrained", "teacher_config", "teacher_ckpt")


def parts(config: Any) -> Iterator[dict[str, Any]]:
    """Every mapping in it, outermost first. A mapping may be changed before its own are visited."""
    if isinstance(config, dict):
        yield config
    if isinstance(config, dict | list | tuple):
        for value in list(config.values() if isinstance(config, dict) else config):
            yield from parts(value)


def set_everywhere(config: Any, key: str, value: Callable[[Any], Any]) -> None:
    for part in parts(config):
        if key in part:
            part[key] = value(part[key])


def parsed(network: str) -> dict[str, Any]:
    """mmengine would import and call any dotted `type`, so a stranger's model folder could run code."""
    try:
        config = ast.literal_eval(network)
    except (ValueError, SyntaxError):
        raise UserError("its `model` holds more than plain numbers, texts, lists and mappings") from None
    for part in parts(config):
        part.pop("_scope_", None)
        if "." in str(part.get("type")).removeprefix("mmdet.").removeprefix("mmengine."):
            raise UserError(f"it needs {part['type']}, which is no part of mmdet")
    return config


def require_no_files(config: dict[str, Any]) -> None:
    """mmdet would fetch and unpickle them, or run them, while it builds the model."""
    for part in parts(config):
        if named := [key for key in _FILE_KEYS if part.get(key)]:
            raise UserError(f"its model loads another file, through `{named[0]}`")
