"""The stage `union`: from the files of a step's boxes and candidates to those of its labels."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import polars as pl

from iodpipe.data import tables
from iodpipe.data.tables import LABELLED, LABELS, Table
from iodpipe.messages.progress import log
from iodpipe.methods.pseudo_labels import risk
from iodpipe.methods.pseudo_labels.union import (
    Quality,
    decide,
    unite,
    yield_to_own_class,
    yield_to_real_boxes,
)


class Rules(NamedTuple):
    thresholds: Path
    calibration: Quality
    max_overlap: float | None
    labelled: Path | None
    frozen: bool = False
    """Whether the old model stays as it is, so that no class is at risk."""
    only_sure: int | None = None
    """The step whose model has labelled old images. It never saw such scenes, and is often wrong there."""


def write_labels(folder: Path, annotations: Path, candidates: Path, rules: Rules) -> None:
    """labels.parquet and candidates.parquet. Of the candidates, only those that are kept stay in memory."""
    real, thresholds = tables.read(annotations, LABELS), tables.read(rules.thresholds, tables.THRESHOLDS).rows
    pairs = tables.read(rules.labelled, LABELLED).rows if rules.labelled else real.rows.clear()
    first = next(parts := tables.read_parts(candidates, tables.CANDIDATES))
    kept, counts, step = [], [], real.rows["step"].max() or 0
    new: set[str] = set()

    def decided() -> Iterator[pl.DataFrame]:
        for part in chain([first], parts):
            rows = decide(part.rows, thresholds, rules.calibration)
            if rules.only_sure is not None:
                unsure = (pl.col("step") == rules.only_sure) & (pl.col("score") < risk.SURE)
                rows = rows.with_columns(pl.col("kept") & ~unsure)
            if rules.max_overlap is not None:
                rows = yield_to_real_boxes(rows, real.rows, rules.max_overlap)
            yield (rows := yield_to_own_class(Table(rows, part.classes), real.rows, pairs))
            kept.append(rows.filter("kept"))
            counts.append(rows.height)
            # Under replay there are candidates of the new classes too, by a model of this very step.
            new.update(rows.filter(pl.col("step") > 0, step=step)["class_name"].unique())

    tables.write_stream(folder / "candidates.parquet", decided(), first.classes)
    labels = unite(real, Table(pl.concat(kept), first.classes))
    kept.clear()
    tables.write(folder / "labels.parquet", labels.rows, labels.classes)
    pseudo = labels.rows.height - real.rows.height
    log.info(f"{real.rows.height} real boxes, and {pseudo} of {sum(counts)} candidates")
    old = [name for name in first.classes if name not in new]
    if not rules.frozen and (risks := risk.at_risk(labels.rows, old)):
        log.warning(risk.warning(risks))
