"""Commands for FaCHD's own stages, which need a two-stage detector."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from iodpipe.cli.parameters import (
    Images,
    Model,
    OutFile,
    OutFolder,
    Shard,
    mapping,
    part_of,
    require_replaceable,
)
from iodpipe.files import new_folder

Labels = Annotated[Path, Argument(help="The labels that the model trained on.")]
Overrides = Annotated[str, Option("--set", help="Overrides of the settings under `replay`.")]


def teacher_targets(
    previous: Annotated[Path, Argument(help="The previous step's model.")],
    intermediate: Annotated[Path, Argument(help="A model of this step's classes alone.")],
    images: Images,
    out: OutFolder,
    shard: Shard = (0, 1),
) -> None:
    """Cache the old model's proposals and both teachers' probabilities, for `train`."""
    from iodpipe.data.images import listed

    with new_folder(out) as draft:
        paths = part_of(listed(images), shard)
        from iodpipe.distillation import cache, teachers
        from iodpipe.hardware import prepare_device

        cache.write(draft, teachers.Teachers.load(previous, intermediate, prepare_device()), paths)


def prototypes(model: Model, labels: Labels, out: OutFile, overrides: Overrides = "{}") -> None:
    """Find the global and local prototypes of the classes that a model has just learned."""
    from iodpipe.config.methods import Replay
    from iodpipe.data import tables

    require_replaceable(out, labels, suffix=".safetensors")
    settings, rows = (
        Replay.parse(mapping(overrides, "--set"), "--set"),
        tables.read(labels, tables.LABELS).rows,
    )
    from iodpipe.replay.extraction import extract

    found, classes = extract(model, rows, settings)
    found.write(out, classes, settings.layer)


def drift(
    previous: Annotated[Path, Argument(help="The previous step's model, with its prototypes.")],
    model: Model,
    labels: Labels,
    out: OutFile,
    overrides: Overrides = "{}",
) -> None:
    """Move the previous model's prototypes by the drift of features between it and its student."""
    from iodpipe.config.methods import Replay
    from iodpipe.data import tables

    require_replaceable(out, labels, suffix=".safetensors")
    settings, rows = (
        Replay.parse(mapping(overrides, "--set"), "--set"),
        tables.read(labels, tables.LABELS).rows,
    )
    from iodpipe.replay.drift import compensate

    moved, classes = compensate(previous, model, rows, settings)
    moved.write(out, classes, settings.layer)


def replay(
    model: Model,
    out: OutFolder,
    new: Annotated[Path | None, Option(help="The file from `prototypes`.")] = None,
    old: Annotated[Path | None, Option(help="The file from `drift`, or the previous model's own.")] = None,
    overrides: Overrides = "{}",
) -> None:
    """Retrain a model's classifier on prototypes, and store them with it."""
    from iodpipe.config.methods import Replay

    settings = Replay.parse(mapping(overrides, "--set"), "--set")
    with new_folder(out) as draft:
        from iodpipe.replay.retrain import replay

        replay(model, new, old, settings, draft)
