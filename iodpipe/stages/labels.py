"""Stages that turn the old models' boxes into a student's labels."""

from pathlib import Path
from typing import Annotated

from iodpipe.messages.errors import UserError
from iodpipe.messages.progress import log
from iodpipe.stages.parameters import Images, Model, Overrides, Range, Shard, given, part_of
from iodpipe.stages.record import stage

Candidates = Annotated[Path, "A table of scored boxes."]


@stage("candidates.parquet", memory_mb=12000, minutes=240, gpu=True)
def label(
    model: Model,
    images: Images,
    *,
    out: Path,
    views: Annotated[Overrides, "Overrides of PseDet's six views: '{scales: [1]}'."] = {},
    skip: Annotated[list[Path] | None, "Images that the model has labelled already."] = None,
    step: Annotated[int | None, "For the column `step`. [default: the model's]", Range(0)] = None,
    shard: Shard = (0, 1),
) -> None:
    """Find candidates for pseudo-labels, with test-time augmentation."""
    from iodpipe.config.views import Views
    from iodpipe.data import tables
    from iodpipe.data.images import listed

    settings = Views.parse(views, "--views")
    paths = part_of(sorted(set(listed(images)).difference(*map(listed, skip or []))), shard)

    from iodpipe.inference.detect import detect

    found = detect(model, paths, settings)
    rows = found.rows if step is None else found.rows.with_columns(step=step)
    tables.write(out, tables.shaped(rows, tables.CANDIDATES), found.classes)


@stage("candidates.parquet", memory_mb=4000)
def pool(
    dumps: Annotated[list[Path], "Tables from `label`, of any of the earlier steps' models."],
    *,
    images: Annotated[Path, "The step's images.parquet."],
    out: Path,
) -> None:
    """Gather a step's candidates, each class from the first model that learned it."""
    from iodpipe.data import tables
    from iodpipe.methods.pseudo_labels import temporal

    wanted = tables.read(images, tables.IMAGES).rows
    pooled = temporal.pool([tables.read(dump, tables.CANDIDATES) for dump in dumps], wanted)
    tables.write(out, pooled.rows, pooled.classes)
    log.info(f"{pooled.rows.height} candidates of {len(pooled.classes)} classes")


@stage("thresholds.parquet")
def fit_thresholds(
    candidates: Candidates,
    *,
    out: Path,
    queue: Annotated[int | None, "Use the paper's sliding queue, of this length."] = None,
    fixed: Annotated[float | None, "Use this threshold for every class."] = None,
    mixture: Annotated[bool, "Use FaCHD's Gaussian mixture."] = False,
    file: Annotated[Path | None, "Use threshold(scores) from this Python file."] = None,
    noise: Annotated[
        float | None, "The threshold of a class whose upper cluster's mean is under it. [default: 0.2]"
    ] = None,
    seed: Annotated[int, "Orders the images for the queue.", Range(0)] = 0,
) -> None:
    """Fit each class's score threshold, by default with exact two-means."""
    import polars as pl

    from iodpipe.data import tables
    from iodpipe.methods.pseudo_labels import thresholds
    from iodpipe.methods.pseudo_labels.settings import Selector

    options = given(queue=queue, fixed=fixed, mixture=mixture, file=file, noise=noise)
    selector = Selector.parse(options, "fit-thresholds")
    schema, parts = tables.CLASS_SCORES | (tables.IMAGES if queue else {}), []
    for part in tables.read_parts(candidates, schema):
        parts.append(part.rows.select(*schema).cast({pl.String: pl.Categorical}))  # A quarter of the memory.
    table = tables.Table(pl.concat(parts), part.classes)
    tables.write(out, thresholds.fit_thresholds(table, selector, seed), table.classes)
    log.info(f"thresholds for {len(table.classes)} classes, from {table.rows.height} candidates")


@stage("labels", memory_mb=4000)
def union(
    annotations: Annotated[Path, "The step's real boxes."],
    candidates: Candidates,
    thresholds: Annotated[Path, "A table from `fit-thresholds`."],
    *,
    out: Path,
    alpha: Annotated[float | None, "The steepness of the calibration. [default: 10]"] = None,
    delta: Annotated[float | None, "The score whose quality is one half. [default: 0.5]"] = None,
    hard: Annotated[bool, "Give every pseudo-label the quality 1."] = False,
    soft: Annotated[bool, "Give every pseudo-label its score as its quality."] = False,
    max_overlap: Annotated[float | None, "Reject what overlaps a real box by more IoU.", Range(0, 1)] = None,
    labelled: Annotated[Path | None, "Pairs of image and class that need no pseudo-label."] = None,
    frozen: Annotated[bool, "The labels are for a branch: no class is at risk."] = False,
    only_sure: Annotated[int | None, "Of this step's model, keep only boxes that score 0.6 or more."] = None,
) -> None:
    """Write a student's labels.parquet, and candidates.parquet with what was decided."""
    from iodpipe.methods.pseudo_labels.settings import Calibration, Quality
    from iodpipe.methods.pseudo_labels.writing import Rules, write_labels

    if hard + soft + bool(curve := given(alpha=alpha, delta=delta)) > 1:
        raise UserError("Give only one of --hard, --soft and the curve's --alpha and --delta.")
    calibration: Quality = None if hard else "score" if soft else Calibration.parse(curve, "union")
    rules = Rules(thresholds, calibration, max_overlap, labelled, frozen, only_sure)
    write_labels(out, annotations, candidates, rules)
