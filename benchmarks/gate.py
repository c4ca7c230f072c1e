"""What keeping new classes quiet on old scenes costs, on a finished experiment of two batches.

python -m benchmarks.gate results/chess-then-aquarium

It gives the share of the new validation objects that each model finds at a score of 0.3: as they are, darker,
brighter, and pasted into old validation images with a margin of a quarter of their size.
"""

import argparse
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path

import polars as pl
from PIL import Image, ImageEnhance

from iodpipe.config.views import CONFIDENT, USUAL_OUTPUT
from iodpipe.data.dataset import Dataset
from iodpipe.data.overlap import SAME_OBJECT_IOU, overlapping
from iodpipe.data.tables import CORNERS
from iodpipe.detectors.branched import Branched, Model, load
from iodpipe.detectors.card import Card
from iodpipe.inference.detect import detect_with
from iodpipe.messages.printing import print_table
from iodpipe.report.outcome import Outcome
from iodpipe.storage.manifest import in_store

PASTED = 300


def exposed(objects: pl.DataFrame, factor: float, folder: Path) -> pl.DataFrame:
    copies = {path: str(folder / f"{factor}-{at}.bmp") for at, path in enumerate(objects["image"].unique())}
    for path, copy in copies.items():
        ImageEnhance.Brightness(Image.open(path).convert("RGB")).enhance(factor).save(copy)
    return objects.with_columns(pl.col("image").replace(copies))


def pasted(objects: pl.DataFrame, scenes: list[str], folder: Path) -> pl.DataFrame:
    """One object in each copy of a scene, which is scaled to the long side of the object's own image."""
    rng, rows = random.Random(0), []
    every = objects.select("image", "class_name", *CORNERS).rows()
    for at, (path, name, x1, y1, x2, y2) in enumerate(rng.sample(every, min(PASTED, len(every)))):
        photo, scene = (Image.open(file).convert("RGB") for file in (path, rng.choice(scenes)))
        scene = scene.resize([round(side * max(photo.size) / max(scene.size)) for side in scene.size])
        across, down = (x2 - x1) / 4, (y2 - y1) / 4
        left, top = max(0, int(x1 - across)), max(0, int(y1 - down))
        patch = photo.crop((left, top, min(photo.width, x2 + across), min(photo.height, y2 + down)))
        if patch.width <= scene.width and patch.height <= scene.height:
            x, y = rng.randint(0, scene.width - patch.width), rng.randint(0, scene.height - patch.height)
            scene.paste(patch, (x, y))
            scene.save(file := str(folder / f"pasted-{at}.bmp"))
            rows.append((file, name, x1 + x - left, y1 + y - top, x2 + x - left, y2 + y - top))
    return pl.DataFrame(rows, ["image", "class_name", *CORNERS], orient="row")


def models(outcome: Outcome) -> Iterator[tuple[str, Card, Model]]:
    for run in outcome.final_runs:
        card, model = load(in_store(outcome.folder, run.files["model"]))
        yield run.method, card, model
        if isinstance(model, Branched) and card.branches[-1].gated:
            model.branches[-1].junction = None
            yield f"{run.method}, with no gate or arbiter", card, model


def recall(card: Card, model: Model, objects: pl.DataFrame) -> str:
    found = detect_with(card, model, objects["image"].unique().sort().to_list(), USUAL_OUTPUT).rows
    sure = found.filter(pl.col("score") >= CONFIDENT)
    return f"{overlapping(objects, sure, SAME_OBJECT_IOU, 'class_name').mean():.1%}"


def main(folder: Path) -> None:
    (outcome,) = Outcome.all_of(folder)
    old, new = (Dataset.load(in_store(folder, data["val"])) for data in outcome.variant.data)
    objects = new.targets.filter(pl.col("class_name").is_in(outcome.variant.groups[-1]))
    with tempfile.TemporaryDirectory() as scratch:
        cases = {
            "as they are": objects,
            "30% darker": exposed(objects, 0.7, Path(scratch)),
            "20% brighter": exposed(objects, 1.2, Path(scratch)),
            "pasted": pasted(objects, old.images["image"].to_list(), Path(scratch)),
        }
        rows = [
            [name, *(recall(*model, case) for case in cases.values())] for name, *model in models(outcome)
        ]
    print_table(["", *cases], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    main(parser.parse_args().folder)
