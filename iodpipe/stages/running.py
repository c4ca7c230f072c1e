"""Running a stage so that its output appears whole, is made once, and replaces nothing by accident."""

import os
import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from iodpipe.messages.errors import IncompleteError, UserError
from iodpipe.messages.progress import log
from iodpipe.runtime import gpus
from iodpipe.stages.parameters import given
from iodpipe.stages.record import Stage
from iodpipe.storage import files, snapshots, state
from iodpipe.storage.manifest import STORE

TRAINING_OPTIONS = ("images_per_pass", "checkpoint_minutes", "tensorboard")
"""What a training's command takes in place of `execution`."""


@dataclass
class JobOptions:
    once: bool = False
    revision: int = 0
    gpus: int | None = None
    unchanged: Sequence[Path] = ()


def run(stage: Stage, arguments: dict[str, Any], options: JobOptions) -> None:
    assert stage.run
    if not (out := arguments["out"]):
        return stage.run(**arguments)
    is_file, incomplete = bool(Path(stage.output).suffix), None
    with files.sole_writer(out) if options.once else nullcontext():
        exists = options.once and out.exists()
        if exists and state.revision(out) >= options.revision and not state.damage(out):
            return log.info(f"{out} is already complete")
        if not (exists and (state.was_made(out) or STORE.name in out.parts)):
            _require_replaceable(stage, out, arguments) if is_file else files.require_new(out)
        checkpoints = out.absolute().with_name(f".{out.absolute().name}.checkpoints")
        if stage.trains:
            arguments = _with_execution(arguments, checkpoints, options)
        lease = nullcontext() if options.gpus is None else gpus.leased(options.gpus)
        with lease, files.atomic(out, over_folder=exists and not is_file) as draft:
            if not is_file:
                draft.mkdir()
            snapshots.require_unchanged(options.unchanged)
            with state.recorded(out, draft, options.revision) if options.once else nullcontext():
                try:
                    stage.run(**arguments | {"out": draft})
                except IncompleteError as error:
                    if options.once:  # The store takes only what is whole.
                        raise
                    incomplete = UserError(f"{error}\nThe rest is in {out}.")
                snapshots.require_unchanged(options.unchanged)
    if stage.trains:
        shutil.rmtree(checkpoints, ignore_errors=True)
    if incomplete:
        raise incomplete
    return None


def _with_execution(arguments: dict[str, Any], checkpoints: Path, options: JobOptions) -> dict[str, Any]:
    from iodpipe.config.execution import Execution

    if "TORCHELASTIC_RUN_ID" in os.environ:
        raise UserError("iodpipe starts torchrun's processes itself: use `iodpipe --gpus N train`.")
    own = given(processes=options.gpus or None, **{name: arguments.pop(name) for name in TRAINING_OPTIONS})
    return arguments | {"execution": Execution(checkpoints=checkpoints, **own)}


def _require_replaceable(stage: Stage, out: Path, arguments: dict[str, Any]) -> None:
    """An output file may replace one that the same command wrote by hand, and nothing else."""
    inputs = (entry for name, entry in arguments.items() if name != "out")
    values = (value for entry in inputs for value in (entry if isinstance(entry, list) else [entry]))
    if out.exists() and any(isinstance(at, Path) and at.exists() and out.samefile(at) for at in values):
        raise UserError(f"--out would replace the input {out}. Choose another name.")
    if out.is_symlink() or out.is_dir():
        raise UserError(f"--out would replace the link or folder {out}. Choose another name.")
    if out.suffix.lower() != (suffix := Path(stage.output).suffix) and (out.suffix or out.exists()):
        raise UserError(f"--out is {out}, but this writes a {suffix} file. Name it so.")
    if out.exists() and (stage.name not in (words := _command_of(out)) or "--once" in words):
        raise UserError(f"--out would replace {out}, which this command didn't make. Choose another name.")


def _command_of(file: Path) -> list[str]:
    from iodpipe.data import tables

    try:
        return tables.scan(file)[1].get("command", [])
    except UserError:
        return []
