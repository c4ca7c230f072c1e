"""Running a stage so that its output appears whole, is made once, and replaces nothing by accident."""

import os
import shutil
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from iodpipe.messages.errors import UserError
from iodpipe.messages.progress import log
from iodpipe.runtime import gpus
from iodpipe.stages.parameters import given
from iodpipe.stages.record import Stage
from iodpipe.storage import files, state

TRAINING_OPTIONS = ("images_per_pass", "checkpoint_minutes", "tensorboard")
"""What a training's command takes in place of `execution`."""


@dataclass
class JobOptions:
    once: bool = False
    revision: int = 0
    gpus: int | None = None


def run(stage: Stage, arguments: dict[str, Any], options: JobOptions) -> None:
    assert stage.run
    if not (out := arguments["out"]):
        return stage.run(**arguments)
    is_file = bool(suffix := Path(stage.output).suffix)
    with files.sole_writer(out) if options.once else nullcontext():
        if (exists := options.once and out.exists()) and state.revision(out) >= options.revision:
            return log.info(f"{out} is already complete")
        if is_file:
            _require_replaceable(out, suffix, [value for name, value in arguments.items() if name != "out"])
        elif not exists:
            files.require_new(out)
        checkpoints = out.absolute().with_name(f".{out.absolute().name}.checkpoints")
        if stage.trains:
            arguments = _with_execution(arguments, checkpoints, options)
        lease = gpus.leased(options.gpus) if options.gpus else nullcontext()
        with lease, files.atomic(out, over_folder=exists and not is_file) as draft:
            if not is_file:
                draft.mkdir()
            with state.recorded(out, options.revision) if options.once else nullcontext():
                stage.run(**arguments | {"out": draft})
    if stage.trains:
        shutil.rmtree(checkpoints, ignore_errors=True)
    return None


def _with_execution(arguments: dict[str, Any], checkpoints: Path, options: JobOptions) -> dict[str, Any]:
    from iodpipe.config.execution import Execution

    if "TORCHELASTIC_RUN_ID" in os.environ:
        raise UserError("iodpipe starts torchrun's processes itself: use `iodpipe --gpus N train`.")
    own = given(processes=options.gpus, **{name: arguments.pop(name) for name in TRAINING_OPTIONS})
    return arguments | {"execution": Execution(checkpoints=checkpoints, **own)}


def _require_replaceable(out: Path, suffix: str, arguments: list[Any]) -> None:
    """An output file may replace an earlier one, and nothing else."""
    values = (value for entry in arguments for value in (entry if isinstance(entry, list) else [entry]))
    if out.exists() and any(isinstance(at, Path) and at.exists() and out.samefile(at) for at in values):
        raise UserError(f"--out would replace the input {out}. Choose another name.")
    if out.is_symlink() or out.is_dir():
        raise UserError(f"--out would replace the link or folder {out}. Choose another name.")
    if out.suffix.lower() != suffix and (out.suffix or out.exists()):
        raise UserError(f"--out is {out}, but this writes a {suffix} file. Name it so.")
