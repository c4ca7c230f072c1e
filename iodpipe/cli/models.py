"""Commands that train and run models."""

import shutil
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from iodpipe.cli.parameters import Images, Model, OutFile, OutFolder, mapping, require_distinct
from iodpipe.errors import UserError
from iodpipe.files import atomic, new_folder


def fetch_weights(
    name: Annotated[str, Argument(help="Such as timm/resnet18.tv_in1k.")], out: OutFile
) -> None:
    """Download ImageNet weights from Hugging Face, so that training needs no network."""
    from iodpipe.weights import imagenet_file

    with atomic(out) as draft:
        shutil.copyfile(imagenet_file(name), draft)


def train(
    labels: Annotated[Path, Argument(help="The labels to train on, from `split` or `union`.")],
    out: OutFolder,
    previous: Annotated[Path | None, Option(help="The model to start from, and add classes to.")] = None,
    imagenet: Annotated[Path | None, Option(help="The recipe's ImageNet weights, already fetched.")] = None,
    detector: str = "gfl",
    recipe: Annotated[str, Option(help="small or paper.")] = "small",
    overrides: Annotated[str, Option("--set", help="Overrides of the recipe: '{epochs: 4}'.")] = "{}",
    assigner: Annotated[str, Option(help="atss or dynamic.")] = "atss",
    seed: Annotated[int, Option(min=0, max=2**32 - 1)] = 0,
) -> None:
    """Train a model on a table of labels."""
    from iodpipe.config.recipes import Training

    given = {
        "detector": detector,
        "recipe": recipe,
        "train": mapping(overrides, "--set"),
        "assigner": assigner,
    }
    settings = Training.parse(given, "train")
    with new_folder(out) as draft:
        from iodpipe.training.train import train

        train(labels, draft, settings, seed, previous, imagenet)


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
