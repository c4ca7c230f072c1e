"""Commands that turn old models' boxes into a student's labels."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from iodpipe.cli.parameters import Candidates, OutFile, OutFolder, given, require_replaceable
from iodpipe.errors import UserError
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
    import polars as pl

    from iodpipe.config.methods import Selector
    from iodpipe.data import tables
    from iodpipe.labels import thresholds

    require_replaceable(out, candidates)
    selector = Selector.parse(
        given(queue=queue, fixed=fixed, mixture=mixture, file=file, noise=noise), "fit-thresholds"
    )
    schema, parts = tables.CLASS_SCORES | (tables.IMAGES if queue else {}), []
    for part in tables.read_parts(candidates, schema):
        parts.append(part.rows.select(*schema).cast({pl.String: pl.Categorical}))  # A quarter of the memory.
    table = tables.Table(pl.concat(parts), part.classes)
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
    soft: Annotated[bool, Option("--soft", help="Give every pseudo-label its score as its quality.")] = False,
    max_overlap: Annotated[
        float | None, Option(min=0, max=1, help="Reject what overlaps a real box by more IoU.")
    ] = None,
    labelled: Annotated[
        Path | None, Option(help="Pairs of image and class that need no pseudo-label.")
    ] = None,
    frozen: Annotated[
        bool, Option("--frozen", help="The labels are for a branch: no class is at risk.")
    ] = False,
    only_sure: Annotated[
        int | None,
        Option(metavar="STEP", help="Of this step's model, keep only boxes that score 0.6 or more."),
    ] = None,
) -> None:
    """Write a student's labels.parquet, and candidates.parquet with what was decided."""
    from iodpipe.config.methods import Calibration
    from iodpipe.labels.union import Quality
    from iodpipe.labels.writing import Rules, write_labels

    if hard + soft + bool(curve := given(alpha=alpha, delta=delta)) > 1:
        raise UserError("Give only one of --hard, --soft and the curve's --alpha and --delta.")
    calibration: Quality = None if hard else "score" if soft else Calibration.parse(curve, "union")
    rules = Rules(thresholds, calibration, max_overlap, labelled, frozen, only_sure)
    with new_folder(out) as draft:
        write_labels(draft, annotations, candidates, rules)
