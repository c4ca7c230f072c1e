"""A stage's command, made from its function's signature."""

from collections.abc import Callable, Iterator
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from typer import Argument, Option

from iodpipe.cli.parameters import mapping
from iodpipe.stages.parameters import Overrides, Range
from iodpipe.stages.record import Stage, flag
from iodpipe.stages.running import TRAINING_OPTIONS, JobOptions, run

SHARED = JobOptions()
"""The options that come before a command's name."""

_FOR_TRAINING = (
    Annotated[int | None, "On one device; a larger batch is accumulated.", Range(1)],
    Annotated[float | None, "Between checkpoints. [default: 10]", Range(0)],
    Annotated[Path | None, "Log the losses to this folder for TensorBoard."],
)


def command(stage: Stage) -> Callable[..., None]:
    own = list(_parameters(stage))
    mappings = [parameter.name for parameter in own if _parts(parameter)[0] == Overrides]

    def call(**arguments: Any) -> None:
        run(stage, arguments | {name: mapping(arguments[name], flag(name)) for name in mappings}, SHARED)

    parameters = list(map(_for_typer, own))
    call.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    call.__name__, call.__doc__ = stage.name, stage.run.__doc__
    return call


def _parameters(stage: Stage) -> Iterator[Parameter]:
    for name, parameter in stage.parameters.items():
        if name == "out":
            text = "The file to write." if Path(stage.output).suffix else "The folder to create."
            yield parameter.replace(annotation=Annotated[parameter.annotation, text])
        elif name == "execution":
            for option, kind in zip(TRAINING_OPTIONS, _FOR_TRAINING, strict=True):
                yield parameter.replace(name=option, annotation=kind)
        else:
            yield parameter


def _parts(parameter: Parameter) -> tuple[Any, ...]:
    """Its type, and then any help and range."""
    given = parameter.annotation
    return get_args(given) if get_origin(given) is Annotated else (given,)


def _for_typer(parameter: Parameter) -> Parameter:
    kind, *notes = _parts(parameter)
    details: dict[str, Any] = {}
    for note in notes:
        details |= note._asdict() if isinstance(note, Range) else {"help": note}
    if kind == Overrides:
        kind, parameter = str, parameter.replace(default="{}")
    is_option = parameter.kind is Parameter.KEYWORD_ONLY
    info = Option(flag(parameter.name), **details) if is_option else Argument(**details)
    return parameter.replace(annotation=Annotated[kind, info])
