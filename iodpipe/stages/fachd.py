"""FaCHD's own stages, which need a two-stage detector."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from iodpipe.stages.parameters import Images, Model, Overrides, Shard, part_of
from iodpipe.stages.record import stage

if TYPE_CHECKING:
    from iodpipe.methods.parts.replay import Replay

Labels = Annotated[Path, "The labels that the model trained on."]
ReplayOverrides = Annotated[Overrides, "Overrides of the settings under `replay`."]


@stage("targets", memory_mb=12000, minutes=240, gpu=True)
def teacher_targets(
    previous: Annotated[Path, "The previous step's model."],
    intermediate: Annotated[Path, "A model of this step's classes alone."],
    images: Images,
    *,
    out: Path,
    shard: Shard = (0, 1),
) -> None:
    """Cache the old model's proposals and both teachers' probabilities, for `train`."""
    from iodpipe.data.images import listed

    paths = part_of(listed(images), shard)
    from iodpipe.methods.distillation import cache, teachers
    from iodpipe.runtime.hardware import prepare_device

    cache.write(out, teachers.Teachers.load(previous, intermediate, prepare_device()), paths)


@stage("prototypes.safetensors", memory_mb=16000, minutes=240, gpu=True)
def prototypes(model: Model, labels: Labels, *, out: Path, overrides: ReplayOverrides = {}) -> None:
    """Find the global and local prototypes of the classes that a model has just learned."""
    from iodpipe.data import tables

    settings, rows = _settings(overrides), tables.read(labels, tables.LABELS).rows
    from iodpipe.methods.replay.extraction import extract

    found, classes = extract(model, rows, settings)
    found.write(out, classes, settings.layer)


@stage("prototypes.safetensors", memory_mb=16000, minutes=240, gpu=True)
def drift(
    previous: Annotated[Path, "The previous step's model, with its prototypes."],
    model: Model,
    labels: Labels,
    *,
    out: Path,
    overrides: ReplayOverrides = {},
) -> None:
    """Move the previous model's prototypes by the drift of features between it and its student."""
    from iodpipe.data import tables

    settings, rows = _settings(overrides), tables.read(labels, tables.LABELS).rows
    from iodpipe.methods.replay.drift import compensate

    moved, classes = compensate(previous, model, rows, settings)
    moved.write(out, classes, settings.layer)


@stage("model", memory_mb=8000, minutes=30)
def replay(
    model: Model,
    *,
    out: Path,
    new: Annotated[Path | None, "The file from `prototypes`."] = None,
    old: Annotated[Path | None, "The file from `drift`, or the previous model's own."] = None,
    overrides: ReplayOverrides = {},
) -> None:
    """Retrain a model's classifier on prototypes, and store them with it."""
    settings = _settings(overrides)
    from iodpipe.methods.replay.retrain import replay

    replay(model, new, old, settings, out)


def _settings(overrides: Overrides) -> "Replay":
    from iodpipe.methods.parts.replay import Replay

    return Replay.parse(overrides, "--set")
