"""Any table of boxes as one kind of dump, of which a question reads only what it needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from iodpipe.data import tables
from iodpipe.messages.errors import UserError, suggestion

_DUMP = tables.BOXES | {
    "source": pl.String,
    "kept": pl.Boolean,
    **dict.fromkeys(["threshold", "quality"], pl.Float32),
    "step": pl.Int32,
}
_SIBLINGS = ("labels.parquet", "candidates.parquet")


@dataclass(frozen=True)
class Filter:
    classes: Sequence[str] = ()
    min_score: float | None = None
    max_score: float | None = None
    source: str | None = None
    """annotation, pseudo (kept) or rejected."""
    image: str | None = None

    def apply(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        kept, source = pl.col("kept"), pl.col("source")
        tests: dict[str, Any] = {
            "class_name": self.classes and [pl.col("class_name").is_in(self.classes)],
            "score": [
                *([] if self.min_score is None else [pl.col("score") >= self.min_score]),
                *([] if self.max_score is None else [pl.col("score") <= self.max_score]),
            ],
            "source": self.source
            and [~kept if self.source == "rejected" else kept & (source == self.source)],
            "image": self.image and [pl.col("image").str.contains(self.image, literal=True)],
        }
        for column, wanted in tests.items():
            if wanted and column not in rows.collect_schema():
                raise UserError(f"This table has no column {column} to filter by.")
            rows = rows.filter(wanted) if wanted else rows
        return rows


@dataclass(frozen=True)
class Dump:
    file: Path
    own: pl.LazyFrame
    """The file's rows. If they are boxes, with a `source` and `kept` even if it has none."""
    classes: list[str]

    @staticmethod
    def open(file: Path) -> "Dump":
        rows, metadata = tables.scan(file)
        columns = rows.collect_schema().names()
        if set(tables.BOXES) <= set(columns):
            defaults = {"source": "annotation" if "crowd" in columns else "pseudo", "kept": True}
            rows = rows.with_columns(
                pl.lit(value).alias(name) for name, value in defaults.items() if name not in columns
            )
            rows = rows.cast(dict.fromkeys(("image", "class_name", "source"), pl.String))
        return Dump(file, rows, metadata.get("classes") or [])

    @property
    def has_boxes(self) -> bool:
        return set(tables.BOXES) <= set(self.own.collect_schema())

    def parts(self) -> list[pl.LazyFrame]:
        """A step's labels and candidates complete each other: its real boxes, and the rejected candidates."""
        labels, candidates = (self.file.with_name(name) for name in _SIBLINGS)
        if self.file.name in _SIBLINGS and labels.is_file() and candidates.is_file():
            made_by = [tables.scan(file)[1].get("command") for file in (labels, candidates)]
            if made_by[0] is not None and made_by[0] == made_by[1]:
                return [Dump.open(labels).boxes().filter(source="annotation"), Dump.open(candidates).boxes()]
        return [self.boxes()]

    def boxes(self) -> pl.LazyFrame:
        """In the columns of `_DUMP`, with nulls for what the file doesn't say."""
        columns = self.own.collect_schema()
        if not self.has_boxes:
            lacking = ", ".join(name for name in tables.BOXES if name not in columns)
            raise UserError(f"{self.file} is not a table of boxes: it lacks {lacking}.")
        return self.own.select(
            (pl.col(name) if name in columns else pl.lit(None)).cast(kind).alias(name)
            for name, kind in _DUMP.items()
        )

    def require_classes(self, names: Sequence[str]) -> None:
        if (
            unknown := [name for name in names if name not in self.classes]
        ) and "class_name" in self.own.collect_schema():
            known = [
                *self.classes,
                *self.own.select(pl.col("class_name").unique()).collect(engine="streaming").to_series(),
            ]
            for name in unknown:
                if name not in known:
                    raise UserError(
                        f"{self.file} has no class '{name}'. {suggestion(name, dict.fromkeys(known))}"
                    )
