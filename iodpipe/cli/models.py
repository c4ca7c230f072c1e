"""Commands that train and run models."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from iodpipe.cli.parameters import Images, Model, OutFile, OutFolder, given, mapping, require_distinct
from iodpipe.errors import UserError
from iodpipe.files import atomic, new_folder

if TYPE_CHECKING:
    from iodpipe.config.training import Training

Labels = Annotated[Path, Argument(help="The labels to train on, from `split` or `union`.")]
Imagenet = Annotated[Path | None, Option(help="The recipe's ImageNet weights, already fetched.")]
Detector = Annotated[str, Option(help="gfl or faster_rcnn.")]
Recipe = Annotated[str, Option(help="small or paper.")]
Overrides = Annotated[str, Option("--set", help="Overrides of the recipe: '{epochs: 4}'.")]
Assigner = Annotated[str | None, Option(help="For GFL, dynamic (the default) or atss.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1)]


def fetch_weights(
    name: Annotated[str, Argument(help="Such as timm/resnet18.tv_in1k.")], out: OutFile
) -> None:
    """Download ImageNet weights from Hugging Face, so that training needs no network."""
    from iodpipe.weights import imagenet_file

    with atomic(out) as draft:
        shutil.copyfile(imagenet_file(name), draft)


def train(
    labels: Labels,
    out: OutFolder,
    previous: Annotated[Path | None, Option(help="The model to start from, and add classes to.")] = None,
    imagenet: Imagenet = None,
    intermediate: Annotated[Path | None, Option(help="Distil from this model and the previous one.")] = None,
    teacher_targets: Annotated[Path | None, Option(help="Their cached targets; else they run live.")] = None,
    alpha: Annotated[float | None, Option(help="The weight of the distillation loss.")] = None,
    detector: Detector = "gfl",
    recipe: Recipe = "small",
    overrides: Overrides = "{}",
    assigner: Assigner = None,
    seed: Seed = 0,
) -> None:
    """Train a model on a table of labels."""
    from iodpipe.config.methods import Distillation

    settings = _training(detector, recipe, overrides, assigner)
    if not intermediate and (teacher_targets or alpha is not None):
        raise UserError("--teacher-targets and --alpha are for distillation, which needs --intermediate.")
    alpha = Distillation.parse(given(alpha=alpha), "train").alpha
    with new_folder(out) as draft:
        from iodpipe.training.train import Start, Teaching, train

        teaching = Teaching(intermediate, alpha, teacher_targets) if intermediate else None
        train(labels, draft, settings, seed, Start(previous, imagenet), teaching)


def train_intermediate(
    labels: Labels,
    out: OutFolder,
    previous: Annotated[Path | None, Option(help="Start from this model, less its classes.")] = None,
    imagenet: Imagenet = None,
    detector: Detector = "faster_rcnn",
    recipe: Recipe = "small",
    overrides: Overrides = "{}",
    assigner: Assigner = None,
    seed: Seed = 0,
) -> None:
    """Train FaCHD's second teacher, which knows one step's classes alone."""
    settings = _training(detector, recipe, overrides, assigner)
    with new_folder(out) as draft:
        from iodpipe.training.train import Start, train

        train(labels, draft, settings, seed, Start(previous, imagenet, keep_classes=False))


def _training(detector: str, recipe: str, overrides: str, assigner: str | None) -> "Training":
    from iodpipe.config.training import Training

    options = {
        "detector": detector,
        "recipe": recipe,
        "train": mapping(overrides, "--set"),
        "assigner": assigner,
    }
    return Training.parse(options, "train")


def label(
    model: Model,
    images: Images,
    out: OutFile,
    views: Annotated[str, Option(help="Overrides of PseDet's six views: '{scales: [1]}'.")] = "{}",
    skip: Annotated[list[Path] | None, Option(help="Images that the model has labelled already.")] = None,
    shard: Annotated[tuple[int, int], Option(help="I N: do part I, from 0, of N.")] = (0, 1),
) -> None:
    """Find candidates for pseudo-labels, with test-time augmentation."""
    from iodpipe.config.methods import Views
    from iodpipe.data import tables
    from iodpipe.data.images import listed

    require_distinct(out, images, *skip or [])
    settings = Views.parse(mapping(views, "--views"), "--views")
    index, count = shard
    if not 0 <= index < count:
        raise UserError(f"--shard {index} {count}: the first number must be from 0 to one under the second.")
    paths = sorted(set(listed(images)).difference(*map(listed, skip or [])))[index::count]

    from iodpipe.inference.detect import detect

    found = detect(model, paths, settings)
    tables.write(out, found.rows, found.classes)


def predict(model: Model, images: Images, out: OutFile) -> None:
    """Detect objects, keeping what evaluation keeps: the best 100 boxes over 0.05 in each image."""
    from iodpipe.config.methods import USUAL_OUTPUT
    from iodpipe.data import tables
    from iodpipe.data.images import listed

    require_distinct(out, images)
    paths = listed(images)

    from iodpipe.inference.detect import detect

    found = detect(model, paths, USUAL_OUTPUT)
    tables.write(out, found.rows.select(*tables.BOXES), found.classes)
