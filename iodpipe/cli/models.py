"""Commands that make models."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from iodpipe.cli.parameters import SHARED, Model, OutFile, OutFolder, given, mapping, require_replaceable
from iodpipe.errors import UserError
from iodpipe.files import atomic, new_folder

if TYPE_CHECKING:
    from iodpipe.config.execution import Execution
    from iodpipe.config.training import Training

Labels = Annotated[Path, Argument(help="The labels to train on, from `split` or `union`.")]
Imagenet = Annotated[Path | None, Option(help="The recipe's ImageNet weights, already fetched.")]
Negatives = Annotated[
    list[Path] | None, Option(help="Images to train on as background, if they have no box.")
]
Detector = Annotated[str, Option(help="gfl, faster_rcnn or deformable_detr.")]
Recipe = Annotated[str, Option(help="small or paper.")]
Overrides = Annotated[str, Option("--set", help="Overrides of the recipe: '{epochs: 4}'.")]
Assigner = Annotated[str | None, Option(help="For GFL, dynamic (the default) or atss.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1)]
ImagesPerPass = Annotated[int | None, Option(min=1, help="On one device; a larger batch is accumulated.")]
Minutes = Annotated[float | None, Option(min=0, help="Between checkpoints. [default: 10]")]
Board = Annotated[Path | None, Option(help="Log the losses to this folder for TensorBoard.")]


def adopt(
    model: Annotated[Path, Argument(help="A model folder, or with --config a checkpoint of mmdet's.")],
    out: OutFolder,
    config: Annotated[Path | None, Option(help="The checkpoint's config.")] = None,
    classes: Annotated[
        list[str] | None, Option("--class", help="Its classes in order, if neither file names them.")
    ] = None,
) -> None:
    """Turn an existing model into a model folder for step 0."""
    with new_folder(out) as draft:
        from iodpipe.exchange import adopt

        if config:
            adopt.from_stock(config, model, classes, draft)
        else:
            adopt.from_folder(model, draft)


def fetch_weights(
    name: Annotated[str, Argument(help="Such as timm/resnet18.tv_in1k.")], out: OutFile
) -> None:
    """Download ImageNet weights from Hugging Face, so that training needs no network."""
    from iodpipe.weights import imagenet_file

    require_replaceable(out, suffix=".safetensors")
    with atomic(out) as draft:
        shutil.copyfile(imagenet_file(name), draft)


def train(
    labels: Labels,
    out: OutFolder,
    previous: Annotated[Path | None, Option(help="The model to start from, and add classes to.")] = None,
    imagenet: Imagenet = None,
    intermediate: Annotated[Path | None, Option(help="Distil from this model and the previous one.")] = None,
    teacher_targets: Annotated[
        list[Path] | None, Option(help="Their cached targets; else they run live.")
    ] = None,
    alpha: Annotated[float | None, Option(help="The weight of the distillation loss.")] = None,
    negatives: Negatives = None,
    detector: Detector = "gfl",
    recipe: Recipe = "small",
    overrides: Overrides = "{}",
    assigner: Assigner = None,
    seed: Seed = 0,
    images_per_pass: ImagesPerPass = None,
    checkpoint_minutes: Minutes = None,
    tensorboard: Board = None,
) -> None:
    """Train a model on a table of labels."""
    from iodpipe.config.methods import Distillation

    settings = _training(detector, recipe, overrides, assigner)
    if not intermediate and (teacher_targets or alpha is not None):
        raise UserError("--teacher-targets and --alpha are for distillation, which needs --intermediate.")
    alpha = Distillation.parse(given(alpha=alpha), "train").alpha
    with _resumable(out, images_per_pass, checkpoint_minutes, tensorboard) as (draft, execution):
        from iodpipe.training.train import Start, Teaching, train

        teaching = Teaching(intermediate, alpha, teacher_targets) if intermediate else None
        train(labels, draft, settings, seed, Start(previous, imagenet), teaching, execution, negatives or [])


def train_intermediate(
    labels: Labels,
    out: OutFolder,
    previous: Annotated[Path | None, Option(help="Start from this model, less its classes.")] = None,
    imagenet: Imagenet = None,
    negatives: Negatives = None,
    detector: Detector = "faster_rcnn",
    recipe: Recipe = "small",
    overrides: Overrides = "{}",
    assigner: Assigner = None,
    seed: Seed = 0,
    images_per_pass: ImagesPerPass = None,
    checkpoint_minutes: Minutes = None,
    tensorboard: Board = None,
) -> None:
    """Train a model of one step's classes alone, such as FaCHD's second teacher."""
    settings = _training(detector, recipe, overrides, assigner)
    with _resumable(out, images_per_pass, checkpoint_minutes, tensorboard) as (draft, execution):
        from iodpipe.training.train import Start, train

        start = Start(previous, imagenet, keep_classes=False)
        train(labels, draft, settings, seed, start, None, execution, negatives or [])


def train_branch(
    labels: Labels,
    previous: Annotated[Path, Option(help="The model whose backbone it shares.")],
    out: OutFolder,
    negatives: Negatives = None,
    shared_stages: Annotated[int, Option(min=1, max=4, help="The backbone's stages that stay frozen.")] = 3,
    overrides: Annotated[str, Option("--set", help="Overrides of GFL's recipe `small`.")] = "{}",
    seed: Seed = 0,
    images_per_pass: ImagesPerPass = None,
    checkpoint_minutes: Minutes = None,
    tensorboard: Board = None,
) -> None:
    """Train a small GFL on a model's backbone, for the classes that have real boxes, for `join`."""
    settings = _training("gfl", "small", overrides, None)
    with _resumable(out, images_per_pass, checkpoint_minutes, tensorboard) as (draft, execution):
        from iodpipe.training.train import Start, train

        start = Start(previous, keep_classes=False, shared_stages=shared_stages)
        train(labels, draft, settings, seed, start, None, execution, negatives or [])


def join(
    previous: Model,
    added: Annotated[Path, Argument(help="A model from `train-branch` or `train-intermediate`.")],
    out: OutFolder,
    labels: Annotated[
        Path | None, Option(help="Those that it trained on, to fit a gate and an arbiter.")
    ] = None,
) -> None:
    """Add a detector to a model as a branch. The model's own weights stay as they are."""
    with new_folder(out) as draft:
        from iodpipe.branches.joining import join
        from iodpipe.data import tables

        join(previous, added, tables.read(labels, tables.LABELS).rows if labels else None, draft)


def class_statistics(model: Model, labels: Labels, out: OutFolder) -> None:
    """Store what each class looks like with a model, so that later branches can tell theirs from it."""
    with new_folder(out) as draft:
        from iodpipe.branches.joining import add_statistics
        from iodpipe.data import tables

        add_statistics(model, tables.read(labels, tables.LABELS).rows, draft)


@contextmanager
def _resumable(
    out: Path, per_pass: int | None, minutes: float | None, board: Path | None
) -> Iterator[tuple[Path, "Execution"]]:
    """The checkpoints lie beside `out` until the model is there."""
    from iodpipe.config.execution import Execution

    if "TORCHELASTIC_RUN_ID" in os.environ:
        raise UserError("iodpipe starts torchrun's processes itself: use `iodpipe --gpus N train`.")
    checkpoints = out.absolute().with_name(f".{out.absolute().name}.checkpoints")
    options = given(
        processes=SHARED.gpus, images_per_pass=per_pass, checkpoint_minutes=minutes, tensorboard=board
    )
    with new_folder(out) as draft:
        yield draft, Execution(checkpoints=checkpoints, **options)
    shutil.rmtree(checkpoints, ignore_errors=True)


def _training(detector: str, recipe: str, overrides: str, assigner: str | None) -> "Training":
    from iodpipe.config.training import Training

    options = {
        "detector": detector,
        "recipe": recipe,
        "train": mapping(overrides, "--set"),
        "assigner": assigner,
    }
    return Training.parse(options, "train")
