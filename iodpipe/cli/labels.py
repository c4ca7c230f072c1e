"""Commands that turn old models' boxes into a student's labels."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from iodpipe.cli.parameters import Candidates, OutFile, OutFolder, given, require_replaceable
from iodpipe.files import new_folder
from iodpipe.progress import log


def pool(
    dumps: Annotated[list[Path], Argument(help="Tables from `label`, of any of the earlier steps' models.")],
    images: Annotated[Path, Option(help="The step's images.parquet.")],
    out: OutFile,
) -> None:
    """Gather a step's candidates, each class from the first model that learned it."""
    from iodpipe.data import tables
    from iodpipe.labels import temporal

    require_replaceable(out, images, *dumps)
    wanted = tables.read(images, tables.IMAGES).rows
    pooled = temporal.pool([tables.read(dump, tables.CANDIDATES) for dump in dumps], wanted)
    tables.write(out, pooled.rows, pooled.classes)
    log.info(f"{pooled.rows.height} candidates of {len(pooled.classes)} classes")


def fit_thresholds(
    candidates: Candidates,
    out: OutFile,
    queue: Annotated[int | None, Option(help="Use the paper's sliding queue, of this length.")] = None,
    fixed: Annotated[float | None, Option(help="Use this threshold for every class.")] = None,
    mixture: Annotated[bool, Option("--mixture", help="Use FaCHD's Gaussian mixture.")] = False,
    file: Annotated[Path | None, Option(help="Use threshold(scores) from this Python file.")] = None,
    noise: Annotated[
        float | None,
        Option(help="The threshold of a class whose upper cluster's mean is under it. [default: 0.2]"),
    ] = None,
    seed: Annotated[int, Option(min=0, help="Orders the images for the queue.")] = 0,
) -> None:
    """Fit each class's score threshold, by default with exact two-means."""
    from iodpipe.config.methods import Selector
    from iodpipe.data import tables
    from iodpipe.labels import thresholds

    require_replaceable(out, candidates)
    selector = Selector.parse(
        given(queue=queue, fixed=fixed, mixture=mixture, file=file, noise=noise), "fit-thresholds"
    )
    table = tables.read(candidates, tables.BOXES if queue else tables.CLASS_SCORES)
    tables.write(out, thresholds.fit_thresholds(table, selector, seed), table.classes)
    log.info(f"thresholds for {len(table.classes)} classes, from {table.rows.height} candidates")


def union(
    annotations: Annotated[Path, Argument(help="The step's real boxes.")],
    candidates: Candidates,
    thresholds: Annotated[Path, Argument(help="A table from `fit-thresholds`.")],
    out: OutFolder,
    alpha: Annotated[float | None, Option(help="The steepness of the calibration. [default: 10]")] = None,
    delta: Annotated[float | None, Option(help="The score whose quality is one half. [default: 0.5]")] = None,
    hard: Annotated[bool, Option("--hard", help="Give every pseudo-label the quality 1.")] = False,
    max_overlap: Annotated[
        float | None, Option(min=0, max=1, help="Reject what overlaps a real box by more IoU.")
    ] = None,
    labelled: Annotated[
        Path | None, Option(help="Pairs of image and class that need no pseudo-label.")
    ] = None,
) -> None:
    """Write a student's labels.parquet, and candidates.parquet with what was decided."""
    import polars as pl

    from iodpipe.config.methods import Calibration
    from iodpipe.data import tables
    from iodpipe.labels import risk
    from iodpipe.labels.union import decide, unite, yield_to_own_class, yield_to_real_boxes

    calibration = None if hard else Calibration.parse(given(alpha=alpha, delta=delta), "union")
    with new_folder(out) as draft:
        real, pooled = tables.read(annotations, tables.LABELS), tables.read(candidates, tables.CANDIDATES)
        decided = decide(pooled.rows, tables.read(thresholds, tables.THRESHOLDS).rows, calibration)
        if max_overlap is not None:
            decided = yield_to_real_boxes(decided, real.rows, max_overlap)
        pairs = tables.read(labelled, tables.LABELLED).rows if labelled else real.rows.clear()
        decided = yield_to_own_class(tables.Table(decided, pooled.classes), real.rows, pairs)
        labels = unite(real, tables.Table(decided, pooled.classes))
        tables.write(draft / "candidates.parquet", decided, pooled.classes)
        tables.write(draft / "labels.parquet", labels.rows, labels.classes)
    log.info(f"{real.rows.height} real boxes, and {decided['kept'].sum()} of {decided.height} candidates")
    # Under replay there are candidates of the new classes too, by a model of this very step.
    new = pooled.rows.filter(pl.col("step") > 0, step=real.rows["step"].max() or 0)["class_name"].unique()
    if risks := risk.at_risk(labels.rows, [name for name in pooled.classes if name not in new]):
        log.warning(risk.warning(risks))
