"""A step's folder, and making one from others to replay old images."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from iodpipe.data import tables
from iodpipe.data.tables import Table


@dataclass(frozen=True)
class StepData:
    images: Table
    """Its classes are those whose every object has a box."""
    labels: Table

    @staticmethod
    def load(folder: Path) -> "StepData":
        return StepData(
            tables.read(folder / "images.parquet", tables.IMAGES),
            tables.read(folder / "labels.parquet", tables.LABELS),
        )

    def save(self, folder: Path) -> None:
        for name, table in (("images", self.images), ("labels", self.labels)):
            tables.write(folder / f"{name}.parquet", table.rows, table.classes)

    @property
    def labelled(self) -> pl.DataFrame:
        """The pairs of image and class that are fully labelled."""
        classes = pl.DataFrame({"class_name": self.images.classes}, {"class_name": pl.String})
        return self.images.rows.select("image").join(classes, how="cross")


def sample(step: StepData, per_class: int) -> StepData:
    """A seeded choice of so many images for each class, with all their boxes."""
    pairs = step.labels.rows.select(*tables.LABELLED).unique().sort("class_name", "image")
    chosen = pairs.filter(tables.at_most(per_class, "class_name"))
    images, labels = (
        Table(table.rows.join(chosen, on="image", how="semi", maintain_order="left"), table.classes)
        for table in (step.images, step.labels)
    )
    return StepData(images, labels)


def merge(steps: list[StepData]) -> tuple[StepData, pl.DataFrame]:
    """All their images and boxes, and the fully labelled pairs. On a pair, the later step wins."""
    rows = steps[0].labels.rows
    for step in steps[1:]:
        for pairs in (step.labelled, step.labels.rows):
            rows = rows.join(pairs, on=list(tables.LABELLED), how="anti", maintain_order="left")
        rows = pl.concat([rows, step.labels.rows])
    images = pl.concat(step.images.rows for step in steps).unique("image").sort("image")
    classes = list(dict.fromkeys(name for step in steps for name in step.labels.classes))
    labelled = pl.concat(step.labelled for step in steps).unique().sort(*tables.LABELLED)
    return StepData(Table(images, []), Table(rows.sort("image", maintain_order=True), classes)), labelled
