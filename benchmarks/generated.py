"""Seeded annotations and detections in COCO's proportions, for any number of images."""

import json
import os
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image

from iodpipe.data import tables

COCO_IMAGES = 118_000
BOXES_PER_IMAGE, CANDIDATES_PER_IMAGE = 860_000 / COCO_IMAGES, 10_000_000 / COCO_IMAGES
NAMES = [f"class {index}" for index in range(80)]
SIDE = 256
_MOST_LINKS = 50_000  # To one file, which ext4 limits.


def file_name(image: pl.Expr) -> pl.Expr:
    return pl.format("train2017/{}.jpg", image.cast(pl.String).str.zfill(12))


def annotations(images: int) -> pl.DataFrame:
    rng, count = np.random.default_rng(0), round(images * BOXES_PER_IMAGE)
    sides = SIDE * (0.02 + 0.9 * rng.random((count, 2)) ** 2)
    columns = {
        "image_id": np.sort(rng.integers(images, size=count)),
        "category_id": (len(NAMES) * rng.random(count) ** 2).astype(int),  # A few classes are common.
        "bbox": np.c_[rng.random((count, 2)) * (SIDE - sides), sides].round(2),
        "area": sides.prod(1).round(2),
        "iscrowd": (rng.random(count) < 0.01).astype(int),
    }
    return pl.DataFrame(columns).with_row_index("id", 1)


def detections(images: int) -> pl.DataFrame:
    """In COCO's results format: the true boxes, blurred the more the lower they score, and some misnamed."""
    truth, rng, count = annotations(images), np.random.default_rng(1), round(images * CANDIDATES_PER_IMAGE)
    truth = truth[np.sort(rng.integers(truth.height, size=count))]
    scores, boxes = 0.05 + 0.95 * rng.random(count, "f4") ** 6, truth["bbox"].to_numpy().astype("f4")
    boxes += np.tile(boxes[:, 2:], 2) * rng.uniform(-0.4, 0.4, (count, 4)) * (1.1 - scores[:, None])
    classes = (truth["category_id"] + rng.integers(4, size=count) * (rng.random(count) > scores)) % len(NAMES)
    return truth.select("image_id", category_id=classes, bbox=pl.Series(boxes), score=pl.Series(scores))


def as_table(found: pl.DataFrame, folder: Path) -> pl.DataFrame:
    x, y, width, height = (pl.col("bbox").arr.get(index) for index in range(4))
    rows = found.with_columns(
        image=f"{folder}/" + file_name(pl.col("image_id")),
        class_name=pl.Series(NAMES).gather(found["category_id"]),
        **dict(zip(tables.CORNERS, (x, y, x + width, y + height), strict=True)),
        step=0,
    )
    return tables.shaped(rows, tables.CANDIDATES)


def write_candidates(file: Path, images: int, classes: int = len(NAMES)) -> None:
    found = detections(min(images, COCO_IMAGES)).with_columns(pl.col("category_id") % classes)
    parts = (
        as_table(found.with_columns(pl.col("image_id") + first), Path("coco"))
        for first in range(0, images, COCO_IMAGES)
    )
    tables.write_stream(file, parts, NAMES[:classes])


def write_coco(file: Path, images: int) -> None:
    listed = pl.select(id=pl.int_range(images)).with_columns(
        file_name=file_name(pl.col("id")), width=SIDE, height=SIDE
    )
    categories = json.dumps([{"id": index, "name": name} for index, name in enumerate(NAMES)])
    with file.open("w") as out:
        print('{"categories":', categories, ',"images":', listed.write_json(), ',"annotations":', file=out)
        print(annotations(images).write_json(), "}", file=out)


def write_images(folder: Path, images: int) -> None:
    """Links to a blank picture."""
    (folder / "train2017").mkdir(parents=True)
    for index, name in enumerate(pl.select(file_name(pl.int_range(images))).to_series()):
        if index % _MOST_LINKS == 0:
            Image.new("RGB", (SIDE, SIDE)).save(first := folder / name)
        else:
            os.link(first, folder / name)
