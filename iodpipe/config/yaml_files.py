"""Reading YAML that a user wrote."""

import re
from pathlib import Path
from typing import Any

import yaml

from iodpipe.messages.errors import UserError
from iodpipe.storage.files import MIB, read_text

MOST_VALUES = 200_000
"""With every anchor written out."""


def read_config(file: Path) -> dict[str, Any]:
    if not isinstance(content := load(read_text(file, 16 * MIB), file), dict):
        raise UserError(f"{file} must hold keys and values, such as `steps: 10+10`.")
    return content


def load(text: str, origin: Path | str, *, as_text: bool = False) -> Any:
    """With `as_text`, every value is a string."""
    loader: Any = yaml.BaseLoader if as_text else yaml.SafeLoader
    try:
        _check(yaml.compose(text, loader), origin, as_text)
        return yaml.load(text, loader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise UserError(f"{origin} is not valid YAML: {error}") from None


def _check(root: yaml.Node | None, origin: Path | str, as_text: bool) -> None:
    pending, count = [root], 0
    while pending:
        if isinstance(node := pending.pop(), yaml.MappingNode):
            _refuse_repeated_keys(node, origin)
        if (
            isinstance(node, yaml.ScalarNode)
            and not as_text
            and node.tag.endswith(":int")
            and re.fullmatch(r"0\d+", node.value)
        ):
            raise UserError(
                f"{origin}, line {node.start_mark.line + 1}: YAML reads {node.value} as a number. "
                "Put a name in quotes, and write a number without the leading zero."
            )
        if isinstance(node, yaml.CollectionNode):
            pending += [part for item in node.value for part in (item if isinstance(item, tuple) else [item])]
            if (count := count + len(node.value)) > MOST_VALUES:
                raise UserError(
                    f"{origin} has over {MOST_VALUES:,} values once its anchors are written out. "
                    "Nest fewer of them, and none within itself."
                )


def _refuse_repeated_keys(node: yaml.MappingNode, origin: Path | str) -> None:
    """YAML lets a key's last value win in silence, which would drop settings that the user can see."""
    seen = set()
    for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
        if key.value in seen:
            raise UserError(
                f"{origin}, line {key.start_mark.line + 1}: `{key.value}` is set twice. Keep one."
            )
        seen.add(key.value)
