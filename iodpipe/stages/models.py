"""Stages that train models, and that join a branch to a model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from iodpipe.messages.errors import UserError
from iodpipe.stages.parameters import Model, Overrides, Range, given
from iodpipe.stages.record import stage

if TYPE_CHECKING:
    from iodpipe.config.execution import Execution
    from iodpipe.training.settings import Training

Labels = Annotated[Path, "The labels to train on, from `split` or `union`."]
Imagenet = Annotated[Path | None, "The recipe's ImageNet weights, already fetched."]
Negatives = Annotated[list[Path] | None, "Images to train on as background, if they have no box."]
Detector = Annotated[str, "gfl, faster_rcnn or deformable_detr."]
Recipe = Annotated[str, "small, foundation or paper."]
RecipeOverrides = Annotated[Overrides, "Overrides of the recipe: '{epochs: 4}'."]
Assigner = Annotated[str | None, "For GFL, dynamic (the default) or atss."]
Seed = Annotated[int, Range(0, 2**32 - 1)]

TRAINING: dict[str, Any] = {"memory_mb": 16000, "minutes": 1440, "gpu": True, "trains": True}


@stage("model", **TRAINING)
def train(
    labels: Labels,
    *,
    out: Path,
    previous: Annotated[Path | None, "The model to start from, and add classes to."] = None,
    imagenet: Imagenet = None,
    intermediate: Annotated[Path | None, "Distil from this model and the previous one."] = None,
    teacher_targets: Annotated[list[Path] | None, "Their cached targets; else they run live."] = None,
    alpha: Annotated[float | None, "The weight of the distillation loss."] = None,
    negatives: Negatives = None,
    detector: Detector = "gfl",
    recipe: Recipe = "small",
    overrides: RecipeOverrides = {},
    assigner: Assigner = None,
    seed: Seed = 0,
    execution: "Execution | None" = None,
) -> None:
    """Train a model on a table of labels."""
    from iodpipe.methods.parts.distillation import Distillation

    settings = training_settings(detector, recipe, overrides, assigner)
    if not intermediate and (teacher_targets or alpha is not None):
        raise UserError("--teacher-targets and --alpha are for distillation, which needs --intermediate.")
    alpha = Distillation.parse(given(alpha=alpha), "train").alpha

    from iodpipe.methods.distillation.teaching import Teaching
    from iodpipe.training.train import Start, train

    teaching = Teaching(intermediate, alpha, teacher_targets) if intermediate else None
    train(labels, out, settings, seed, Start(previous, imagenet), teaching, execution, negatives or [])


@stage("model", **TRAINING)
def train_intermediate(
    labels: Labels,
    *,
    out: Path,
    previous: Annotated[Path | None, "Start from this model, less its classes."] = None,
    imagenet: Imagenet = None,
    negatives: Negatives = None,
    detector: Detector = "faster_rcnn",
    recipe: Recipe = "small",
    overrides: RecipeOverrides = {},
    assigner: Assigner = None,
    seed: Seed = 0,
    execution: "Execution | None" = None,
) -> None:
    """Train a model of one step's classes alone, such as FaCHD's second teacher."""
    settings = training_settings(detector, recipe, overrides, assigner)
    from iodpipe.training.train import Start, train

    start = Start(previous, imagenet, keep_classes=False)
    train(labels, out, settings, seed, start, None, execution, negatives or [])


@stage("model", **TRAINING)
def train_branch(
    labels: Labels,
    *,
    previous: Annotated[Path, "The model whose backbone it shares."],
    out: Path,
    negatives: Negatives = None,
    shared_stages: Annotated[int, "The backbone's stages that stay frozen.", Range(1, 4)] = 3,
    overrides: Annotated[Overrides, "Overrides of GFL's recipe `small`."] = {},
    seed: Seed = 0,
    execution: "Execution | None" = None,
) -> None:
    """Train a small GFL on a model's backbone, for the classes that have real boxes, for `join`."""
    settings = training_settings("gfl", "small", overrides, None)
    from iodpipe.methods.branches.evidence import branch_labels
    from iodpipe.training.train import Start, train

    start = Start(previous, keep_classes=False, shared_stages=shared_stages, select=branch_labels)
    train(labels, out, settings, seed, start, None, execution, negatives or [])


@stage("model", memory_mb=12000, minutes=120, gpu=True)
def join(
    previous: Model,
    added: Annotated[Path, "A model from `train-branch` or `train-intermediate`."],
    *,
    out: Path,
    labels: Annotated[Path | None, "Those that it trained on, to fit a gate and an arbiter."] = None,
    candidates: Annotated[Path | None, "The model's own boxes in those images, if at hand."] = None,
) -> None:
    """Add a detector to a model as a branch. The model's own weights stay as they are."""
    from iodpipe.data import tables
    from iodpipe.methods.branches.joining import join

    found = tables.read(candidates, tables.BOXES).rows if candidates else None
    join(previous, added, tables.read(labels, tables.LABELS).rows if labels else None, out, found)


@stage("model", memory_mb=12000, minutes=120, gpu=True)
def class_statistics(model: Model, labels: Labels, *, out: Path) -> None:
    """Store what each class looks like with a model, so that later branches can tell theirs from it."""
    from iodpipe.data import tables
    from iodpipe.methods.branches.joining import add_statistics

    add_statistics(model, tables.read(labels, tables.LABELS).rows, out)


@stage("model", memory_mb=4000)
def add_backbone(
    model: Model,
    *,
    out: Path,
    imagenet: Imagenet = None,
    overrides: Annotated[Overrides, "Overrides of GFL's recipe `small`."] = {},
) -> None:
    """Give a model a frozen backbone for its branches, where they can't share its own."""
    from iodpipe.methods.branches.joining import add_backbone

    add_backbone(model, training_settings("gfl", "small", overrides, None).train, imagenet, out)


def training_settings(detector: str, recipe: str, overrides: Overrides, assigner: str | None) -> "Training":
    from iodpipe.training.settings import Training

    options = {"detector": detector, "recipe": recipe, "train": overrides, "assigner": assigner}
    return Training.parse(options, "train")
