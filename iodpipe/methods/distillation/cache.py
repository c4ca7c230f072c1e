"""The teachers' regions for both views of every image, on disk, so that a student runs one backbone."""

from pathlib import Path

import numpy as np
import polars as pl
import torch

from iodpipe.config.recipes import Recipe
from iodpipe.config.views import Views
from iodpipe.data import canvas, tables
from iodpipe.data.augmentation import Drawn
from iodpipe.inference.batches import each_batch
from iodpipe.messages.errors import UserError
from iodpipe.methods.distillation.teachers import BEST_REGIONS, Regions, Teachers
from iodpipe.training.batches import Batches

REGIONS, IMAGES = "regions.npy", "images.parquet"
TRAINING_VIEWS = Views(scales=(1.0,), mirror=True)


def write(folder: Path, teachers: Teachers, paths: list[str]) -> None:
    """`regions.npy` is [image, plain or mirrored, region], and is filled batch by batch."""
    device = next(teachers.old.parameters()).device
    old_width, new_width = (model.head.num_classes + 1 for model in (teachers.old, teachers.intermediate))
    record = [
        ("boxes", "f4", 4),
        ("present", "?"),
        ("old", "f2", old_width),
        ("intermediate", "f2", new_width),
    ]
    stored = np.lib.format.open_memmap(
        folder / REGIONS, "w+", np.dtype(record), (len(paths), 2, BEST_REGIONS)
    )
    with open(folder / REGIONS, "rb+") as file:  # Under a memory map, a full disk is a bus error.
        file.seek(stored.offset)
        for _ in paths:
            file.write(bytes(stored[0].nbytes))
    sizes = np.zeros((len(paths), 2), np.int32)
    recipe = teachers.intermediate.recipe  # It has the student's image size.
    for members, seen, views in each_batch(paths, recipe, TRAINING_VIEWS, device):
        sizes[members] = [own[0].size for own in seen]
        for hflip, view in enumerate(views):
            for name, column in teachers.regions(*view)._asdict().items():
                stored[name][members, hflip] = column.cpu().numpy()
    stored.flush()
    images = pl.DataFrame(
        {"image": pl.Series(paths, dtype=pl.String), "width": sizes[:, 0], "height": sizes[:, 1]}
    )
    tables.write(folder / IMAGES, images)


class CachedRegions:
    """Reads only the batch's records. It holds no open file, so threads can share it."""

    def __init__(self, shards: list[Path], batches: Batches, old: Recipe) -> None:
        """Format 1 recorded no sizes, and its boxes are at the image size of the `old` model."""
        paths, places, sizes = batches.paths, {}, {}
        for shard, folder in enumerate(shards):
            for row, image in enumerate(tables.read(folder / IMAGES, tables.IMAGES).rows.iter_rows()):
                places[image[0]], sizes[image[0]] = (shard, row), image[1:]
        for path in paths:
            if path not in places:
                raise UserError(
                    f"{shards[0]} has no teacher targets for {path}. Make them for the step's images."
                )
        self.shards, self.places = shards, np.array([places[path] for path in paths])
        cached = [
            sizes[path] or canvas.fitted(size, old) for path, size in zip(paths, batches.sizes, strict=True)
        ]
        self.scales = np.tile(np.divide(batches.fitted, cached), 2).astype(np.float32)
        self.sizes, self.fitted, self.random = batches.sizes, batches.fitted, batches.recipe.augment.is_random

    def __call__(self, members: np.ndarray, views: list[Drawn]) -> Regions:
        records = np.stack(
            [
                np.load(self.shards[shard] / REGIONS, mmap_mode="r")[row, int(view.hflip)]
                for (shard, row), view in zip(self.places[members], views, strict=True)
            ]
        )
        records["boxes"] *= self.scales[members, None]
        for own, index, view in zip(records, members, views, strict=True) if self.random else ():
            size, fitted = self.sizes[index], self.fitted[index]
            plain = canvas.hflip_boxes(own["boxes"], fitted[0]) if view.hflip else own["boxes"]
            own["boxes"] = view.boxes(canvas.scaled_boxes(plain, fitted, size), size)
            own["present"] &= (own["boxes"][:, 2:] > own["boxes"][:, :2]).all(1)
        return Regions(*(torch.from_numpy(records[name].copy()) for name in Regions._fields))
