"""Cut the aquarium's training images into the two batches of experiments/aquarium-batches.yaml.

    python scripts/aquarium_batches.py ../shared/data/aquarium/train/images

Every image that shows a new class goes to the second batch, and keeps only the new classes' boxes.
"""

import sys
from pathlib import Path

import polars as pl

from iodpipe.data import tables
from iodpipe.data.dataset import Dataset
from iodpipe.data.readers import read_listing
from iodpipe.exchange.to_coco import write_coco

NEW = ["shark", "starfish", "stingray"]
OUT = Path("data/aquarium-batches")


def main(source: Path) -> None:
    boxes = Dataset.from_listing(read_listing(source), check_images=False).targets
    new = pl.col("class_name").is_in(NEW)
    for name, rows in {"first": boxes.filter(~new.any().over("image")), "second": boxes.filter(new)}.items():
        tables.write(table := OUT / f"{name}.parquet", rows)
        write_coco(table, table.with_suffix(".json"), OUT)
        table.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
