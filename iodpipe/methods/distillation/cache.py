"""The teachers' regions for both views of every image, on disk, so that a student runs one backbone."""

from pathlib import Path

import numpy as np
import polars as pl
import torch

from iodpipe.config.views import Views
from iodpipe.data import tables
from iodpipe.inference.batches import each_batch
from iodpipe.messages.errors import UserError
from iodpipe.methods.distillation.teachers import BEST_REGIONS, Regions, Teachers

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
    for members, _, views in each_batch(paths, teachers.old.recipe, TRAINING_VIEWS, device):
        for hflip, view in enumerate(views):
            for name, column in teachers.regions(*view)._asdict().items():
                stored[name][members, hflip] = column.cpu().numpy()
    stored.flush()
    tables.write(folder / IMAGES, pl.DataFrame({"image": paths}, tables.IMAGES))


class CachedRegions:
    """Reads only the batch's records. It holds no open file, so threads can share it."""

    def __init__(self, shards: list[Path], paths: list[str]) -> None:
        places = {
            path: (shard, row)
            for shard, folder in enumerate(shards)
            for row, path in enumerate(tables.read(folder / IMAGES, tables.IMAGES).rows["image"])
        }
        for path in paths:
            if path not in places:
                raise UserError(
                    f"{shards[0]} has no teacher targets for {path}. Make them for the step's images."
                )
        self.shards, self.places = shards, np.array([places[path] for path in paths])

    def __call__(self, members: np.ndarray, hflips: np.ndarray) -> Regions:
        records = np.stack(
            [
                np.load(self.shards[shard] / REGIONS, mmap_mode="r")[row, int(hflip)]
                for (shard, row), hflip in zip(self.places[members], hflips, strict=True)
            ]
        )
        return Regions(*(torch.from_numpy(records[name].copy()) for name in Regions._fields))
