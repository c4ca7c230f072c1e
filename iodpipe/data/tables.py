"""The Parquet tables: their columns, and reading and writing them with their metadata."""

import io
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from iodpipe.messages.errors import UserError
from iodpipe.storage.files import atomic
from iodpipe.storage.formats import provenance, require_known_format

CORNERS = ["x1", "y1", "x2", "y2"]
ROWS_AT_ONCE = 2**21
_MOST_ROWS = 2**32 - 1  # Of any table in Polars.

Columns = dict[str, Any]
"""From a column's name to its Polars type."""

IMAGES: Columns = {"image": pl.String}
LABELLED: Columns = {"image": pl.String, "class_name": pl.String}
CLASS_SCORES: Columns = {"class_name": pl.String, "score": pl.Float32}
BOXES = IMAGES | {"class_name": pl.String} | dict.fromkeys([*CORNERS, "score"], pl.Float32)
ANNOTATIONS = BOXES | {"area": pl.Float64, "crowd": pl.Boolean, "difficult": pl.Boolean}
CANDIDATES = BOXES | {"step": pl.Int32}
DECIDED = CANDIDATES | {"kept": pl.Boolean}
LABELS = BOXES | {"quality": pl.Float32, "source": pl.String, "step": pl.Int32, "role": pl.String}
THRESHOLDS: Columns = {"class_name": pl.String, "threshold": pl.Float32}
SCORES: Columns = {"class_name": pl.String, "metric": pl.String, "value": pl.Float64}
METRICS: Columns = {
    **dict.fromkeys(["method", "detector", "scenario"], pl.String),
    **dict.fromkeys(["seed", "step"], pl.Int64),
    **dict.fromkeys(["scope", "level", "metric"], pl.String),
    "value": pl.Float64,
}

# What a column means when a user's own table leaves it out.
_DEFAULTS = {"quality": 1.0, "source": "annotation", "step": 0, "role": "target"}
_RULES = {
    **{corner: (pl.col(corner).is_finite(), "a finite number") for corner in CORNERS},
    **{name: (pl.col(name).is_between(0, 1), "between 0 and 1") for name in ("score", "quality")},
}


@dataclass(frozen=True)
class Table:
    rows: pl.DataFrame
    classes: list[str]
    """The classes that the table speaks for, in learning order. Some may have no row."""


def shaped(rows: pl.DataFrame, schema: Columns) -> pl.DataFrame:
    """Exactly these columns, in their order and types."""
    return rows.select(pl.col(name).cast(dtype) for name, dtype in schema.items())


def at_most(count: int, *per: str) -> pl.Expr:
    """The filter for a seeded sample, of all the rows or of each group."""
    order = pl.int_range(pl.len()).shuffle(seed=0)
    return (order.over(*per) if per else order) < count


def write(path: Path, rows: pl.DataFrame | pl.LazyFrame, classes: list[str] | None = None) -> None:
    content = io.BytesIO()  # Polars would garble a full disk's error.
    rows.lazy().sink_parquet(content, metadata=_metadata(classes))
    with atomic(path) as draft:
        draft.write_bytes(content.getbuffer())


def write_stream(path: Path, parts: Iterable[pl.DataFrame], classes: list[str]) -> int:
    """One table of them all, of which only one is in memory at a time. Gives the number of rows."""
    import pyarrow.parquet as parquet

    first, rows = next(parts := iter(parts)), 0
    schema = first.to_arrow().schema
    with atomic(path) as draft, parquet.ParquetWriter(draft, schema, compression="zstd") as file:
        file.add_key_value_metadata(_metadata(classes))
        for part in chain([first], parts):
            file.write_table(part.to_arrow())
            rows += part.height
    return rows


def _metadata(classes: list[str] | None) -> dict[str, str]:
    return {"iodpipe": json.dumps({**provenance(), "classes": classes})}


def passing(rows: pl.DataFrame, thresholds: dict[str, float], default: float) -> pl.DataFrame:
    """The boxes that score at least their class's threshold."""
    lowest = pl.col("class_name").replace_strict(thresholds, default=default, return_dtype=pl.Float64)
    return rows.filter(pl.col("score") >= lowest)


def scan(path: Path) -> tuple[pl.LazyFrame, dict[str, Any]]:
    """The rows, unchecked, and our metadata."""
    if not path.is_file():
        raise UserError(f"{path} {'is a folder, not a Parquet file' if path.is_dir() else 'does not exist'}.")
    with _as_parquet(path):
        metadata = json.loads(pl.read_parquet_metadata(path).get("iodpipe", "{}"))
    require_known_format(path, metadata)
    return pl.scan_parquet(path, glob=False), metadata


@contextmanager
def _as_parquet(path: Path) -> Iterator[None]:
    try:
        yield
    except pl.exceptions.PolarsError as error:
        raise UserError(f"{path} is not a whole Parquet file: {error}") from None


def read(path: Path, schema: Columns) -> Table:
    """Read one of our tables, or a user's with the same columns. Other columns are kept as they are."""
    (table,) = read_parts(path, schema, _MOST_ROWS)
    return table


def read_parts(path: Path, schema: Columns, size: int | None = None) -> Iterator[Table]:
    """At least one part, each with the classes of all."""
    (lazy, metadata), size = scan(path), size or ROWS_AT_ONCE
    classes = metadata.get("classes") or []
    with _as_parquet(path):
        height = lazy.select(pl.len()).collect().item()
        for start in range(0, max(1, height), size):
            rows = _conform(path, lazy.slice(start, size).collect(), schema, start)
            if "class_name" in schema and not start:
                classes += sorted(_class_names(rows.lazy() if height <= size else lazy) - set(classes))
            yield Table(rows, classes)


def _class_names(rows: pl.LazyFrame) -> set[str]:
    names = rows.select(pl.col("class_name").unique().cast(pl.String).drop_nulls())
    return set(names.collect(engine="streaming").to_series())


def _conform(path: Path, rows: pl.DataFrame, schema: Columns, start: int) -> pl.DataFrame:
    absent = [name for name in schema if name not in rows.columns]
    if required := [name for name in absent if name not in _DEFAULTS]:
        raise UserError(
            f"{path} lacks the column(s) {', '.join(required)}. It has {', '.join(rows.columns)}."
        )
    rows = rows.with_columns(pl.lit(_DEFAULTS[name]).alias(name) for name in absent)
    for name, dtype in schema.items():
        if rows.height and dtype == pl.String and rows[name].dtype.is_numeric():
            raise UserError(f"{path}: the column {name} holds numbers. It must hold names, as text.")
        if rows[name].dtype.is_nested():
            raise UserError(f"{path}: the column {name} must hold one value in each row.")
        given = rows[name]
        rows = rows.with_columns(given.cast(dtype, strict=False))
        holds, expected = _RULES.get(name, (pl.col(name).is_not_null(), f"of type {dtype}"))
        if (bad := rows.select(~holds.fill_null(False)).to_series().arg_true()).len():
            raise UserError(
                f"{path}, row {start + bad[0]}: {name} is {given[bad[0]]!r}. It must be {expected}."
            )
    if "x1" in schema and (bad := ((rows["x2"] < rows["x1"]) | (rows["y2"] < rows["y1"])).arg_true()).len():
        raise UserError(
            f"{path}, row {start + bad[0]}: the box {rows.select(CORNERS).row(bad[0])} ends before it "
            "starts. x2 and y2 are a corner, not a width and a height."
        )
    return rows
