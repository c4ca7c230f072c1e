"""A config that lists alternatives is several experiments, which share a results folder."""

from itertools import product
from pathlib import PurePath
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from iodpipe.config import scenario
from iodpipe.config.settings import FolderName
from iodpipe.messages.errors import UserError, suggestion

_PER_DETECTOR = (
    "name",
    "detector",
    "config",
    "recipe",
    "train",
    "increment",
    "assigner",
    "base_assigner",
    "methods",
)


class Alternative(NamedTuple):
    detector: str | None
    """Its name among the detectors, if there are several."""
    scenario: str | None
    config: dict[str, Any]


def alternatives(config: dict[str, Any], origin: str) -> list[Alternative]:
    try:
        detectors = _named("detector", _detectors(config))
        scenarios = _named("steps", _scenarios(config.get("steps")))
    except ValueError as error:
        raise UserError(f"{origin}: {error}") from None
    return [
        Alternative(detector, name, config | own | steps)
        for (detector, own), (name, steps) in product(detectors, scenarios)
    ]


def _detectors(config: dict[str, Any]) -> list[tuple[Any, dict[str, Any]]]:
    given = config.get("detector")
    if not isinstance(given, list | dict):
        return [(None, {})]
    found = []
    for entry in given if isinstance(given, list) else [given]:
        own = dict(entry) if isinstance(entry, dict) else {"detector": entry}
        for key, value in own.items():
            if key not in _PER_DETECTOR:
                raise ValueError(f"detector: unknown key '{key}'. {suggestion(str(key), _PER_DETECTOR)}")
            if isinstance(value, dict) and isinstance(config.get(key), dict):
                own[key] = config[key] | value
        if "config" in own and "detector" not in own:
            file = own.pop("config")
            own = {
                "name": PurePath(str(file).removeprefix("mmdet::")).stem,
                "detector": {"config": file},
            } | own
        if "detector" not in own or "config" in own:
            raise ValueError(f"detector: {entry!r} must say which, as in {{detector: gfl, recipe: paper}}.")
        found.append((own.pop("name", own["detector"]), own))
    return found


def _scenarios(given: Any) -> list[tuple[Any, dict[str, Any]]]:
    if isinstance(given, dict) and "train" not in given:
        return [(name, {"steps": steps}) for name, steps in given.items()]
    if isinstance(given, list) and all(isinstance(steps, str | int) for steps in given):
        try:
            return [(scenario.parse_steps(steps), {"steps": steps}) for steps in given]
        except ValueError as error:
            raise ValueError(f"steps: {error}") from None
    return [(None, {})]


def _named(key: str, options: list[tuple[Any, dict[str, Any]]]) -> list[tuple[str | None, dict[str, Any]]]:
    if not options:
        raise ValueError(f"`{key}` is empty.")
    if len(options) == 1:
        return [(None, options[0][1])]
    names = [str(name) for name, _ in options]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"{key}: '{name}' is there twice. Each needs a name, and a folder, of its own.")
        try:
            TypeAdapter(FolderName).validate_python(name)
        except ValidationError:
            raise ValueError(f"{key}: {name!r} names a folder: use letters, digits and _ . + -") from None
    return [(name, own) for name, (_, own) in zip(names, options, strict=True)]
