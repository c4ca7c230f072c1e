"""A stage's record, from which its command, its rule's resources and its digest all follow."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from iodpipe.messages.errors import UserError, suggestion

_SHORT_FLAGS = {"classes": "class", "overrides": "set", "as_json": "json"}


@dataclass(frozen=True)
class Stage:
    """Its function takes arguments by position and options by keyword, and writes to the option `out`."""

    name: str
    run: Callable[..., None] | None
    """None for a stage of an earlier release, whose stored outputs still serve."""
    output: str
    """The output's name in the store. With a suffix `out` is a file to write, and without an empty folder."""
    version: int = 1
    """Raise it when the same call would give another result. What follows from it is then made again."""
    memory_mb: int = 2000
    """For each GPU."""
    minutes: int = 10
    gpu: bool = False
    """Whether it runs a model on images."""
    trains: bool = False
    """If so, it takes the option `execution`, and continues from a checkpoint in its next attempt."""
    reads_source: bool = False
    """Whether it opens the user's data files, although it runs no model."""

    @property
    def names_images(self) -> bool:
        """Whether its output may hold images' paths, and so depends on where the data lies."""
        return self.output != "model" and not self.output.endswith(".safetensors")

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.run).parameters if self.run else {}

    def require_parameter(self, name: str) -> None:
        if self.run and name not in self.parameters:
            raise UserError(
                f"The stage {self.name} has no parameter '{name}'. {suggestion(name, self.parameters)}"
            )


STAGES: dict[str, Stage] = {}


def stage[Function: Callable[..., None]](output: str, **record: Any) -> Callable[[Function], Function]:
    """Register a function as a stage. `fit_thresholds` becomes the command `fit-thresholds`."""

    def register(function: Function) -> Function:
        name = function.__name__.replace("_", "-")
        STAGES[name] = Stage(name, function, output, **record)
        return function

    return register


def stage_named(name: str) -> Stage:
    """By its command, or by its function, which has `_` for `-`."""
    if not (found := STAGES.get(name.replace("_", "-"))):
        raise UserError(f"There is no stage '{name}' in iodpipe/stages. {suggestion(name, STAGES)}")
    return found


def flag(parameter: str) -> str:
    return f"--{_SHORT_FLAGS.get(parameter, parameter).replace('_', '-')}"
