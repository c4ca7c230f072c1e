"""Stages that run a model on held-out images, and score its detections."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Literal

from iodpipe.messages.errors import IncompleteError, UserError, abridged
from iodpipe.messages.progress import log
from iodpipe.stages.parameters import SOURCE_HELP, Model, Overrides, Range, Shard, part_of
from iodpipe.stages.record import stage
from iodpipe.storage.files import new_folder

Before = Annotated[Path, "The previous model's detections."]
After = Annotated[Path, "The new model's, on the same images."]


@stage("detections.parquet", memory_mb=12000, minutes=120, gpu=True)
def predict(
    model: Model,
    images: Annotated[list[Path], "Images, videos, folders of them, or tables with an `image` column."],
    *,
    out: Path,
    min_score: Annotated[str | None, "A number, or `tuned` for each class's own. [default: 0.05]"] = None,
    draw: Annotated[Path | None, "Also draw the boxes, into this new folder."] = None,
    draw_over: Annotated[
        float | None, "The lowest score that is drawn. [default: 0.3, or --min-score]", Range(0, 1)
    ] = None,
    shard: Shard = (0, 1),
) -> None:
    """Detect objects in images and videos: as in evaluation, each image's best 100 boxes over 0.05."""
    from iodpipe.config.views import CONFIDENT, USUAL_OUTPUT
    from iodpipe.data import tables
    from iodpipe.data.images import is_video, listed
    from iodpipe.detectors import thresholds
    from iodpipe.detectors.card import Card

    paths = list(dict.fromkeys(path for source in images for path in listed(source, videos=True)))
    paths, classes = part_of(paths, shard), Card.read(model).classes
    lowest = thresholds.lowest_scores(min_score or USUAL_OUTPUT.min_score, classes, thresholds.read(model))
    draw_over = CONFIDENT * (not min_score) if draw_over is None else draw_over
    with new_folder(draw) if draw else nullcontext() as pictures:
        from iodpipe.detectors.branched import load
        from iodpipe.inference.detect import Predictor
        from iodpipe.inspection.prediction import Prediction

        run = Prediction(Predictor(*load(model)), lowest, pictures, draw_over)
        if any(map(is_video, paths)):
            count = tables.write_stream(out, run.parts(paths), classes)
        else:
            (rows,) = run.parts(paths)
            tables.write(out, rows, classes)
            count = rows.height
    log.info(f"{count} boxes in {len(paths) - len(run.faults)} files")
    if run.faults:
        heading = f"{len(run.faults)} image(s) or video(s) can't be read:"
        raise IncompleteError("\n  ".join([heading, *sorted(run.faults.values())]))


@stage("detections.parquet")
def gather(parts: Annotated[list[Path], "One model's tables from `predict`."], *, out: Path) -> None:
    """Join detections. An image that is in several tables is taken from the first."""
    import polars as pl

    from iodpipe.data import tables

    found = [tables.read(part, tables.BOXES) for part in parts]
    rows = pl.concat(table.rows.with_columns(part=index) for index, table in enumerate(found))
    rows = rows.filter(pl.col("part") == pl.col("part").min().over("image")).drop("part")
    tables.write(out, rows.sort("image", maintain_order=True), found[0].classes)


@stage("scores.parquet", memory_mb=4000, minutes=30)
def evaluate(
    *,
    truth: Annotated[list[Path], f"{SOURCE_HELP} Or a folder from `ingest`. May be repeated."],
    detections: Annotated[Path, "A Parquet table of boxes, or COCO results as .json."],
    out: Path | None = None,
    complete: Annotated[bool, "Score every class on every --truth."] = False,
    as_json: Annotated[bool, "Print JSON."] = False,
) -> None:
    """Score detections with COCO's and VOC's metrics, from 0 to 100. --out gets each class's scores."""
    from iodpipe.config.metrics import METRICS
    from iodpipe.data import tables
    from iodpipe.evaluation.score import score_files

    scores = score_files(truth, detections, complete=complete)
    if scores.is_empty() and not out:
        raise UserError("The data set has no box to evaluate against.")
    means = {metric: scores.filter(metric=metric)["value"].mean() for metric in METRICS}
    covered = scores["class_name"].unique(maintain_order=True).to_list()
    if out:
        tables.write(out, scores)
    log.info(f"scored {len(covered)} classes: {abridged(covered, 12)}")
    if as_json:
        print(json.dumps(means))
    elif not out:
        for metric, value in means.items():
            print(f"{metric:<11}{'–' if value is None else format(value, '.2f'):>6}")


@stage("assessment", memory_mb=4000, minutes=30)
def assess(
    *,
    out: Path,
    truth: Annotated[list[Path] | None, "The validation sets. May be repeated."] = None,
    after: Annotated[Path | None, "The model's detections on them."] = None,
    before: Annotated[Path | None, "The previous model's."] = None,
    complete: Annotated[bool, "Score every class on every --truth."] = False,
    metric: Annotated[Literal["AP", "AP50", "AP75"], "Of the old classes' change."] = "AP",
    precision: Annotated[
        float | None, "Tune for this precision, and not for the best F1.", Range(0, 1)
    ] = None,
    previous: Annotated[Path | None, "A folder whose thresholds stay, for classes without data."] = None,
    kept: Annotated[Overrides, "More thresholds to keep so: '{cat: 0.4}'."] = {},
) -> None:
    """Tune each class's threshold, and set the model against the one before it, for the verdict."""
    from iodpipe.detectors import thresholds
    from iodpipe.evaluation.assessment import assess
    from iodpipe.evaluation.truth import Validation

    if bool(truth) != bool(after):
        raise UserError("Give --truth and --after together.")
    tuned = (
        assess(out, Validation.read(truth, complete), before, after, metric, precision)
        if truth and after
        else {}
    )
    thresholds.write(out, {**kept, **(thresholds.read(previous) if previous else {}), **tuned})
    log.info(f"tuned the thresholds of {len(tuned)} classes")


@stage("latency.parquet", memory_mb=12000, gpu=True)
def latency(before: Model, after: Model, *, out: Path) -> None:
    """Time two models on one image, and weigh them."""
    from iodpipe.data import tables
    from iodpipe.inference.latency import measure

    tables.write(out, measure({"before": before, "after": after}))


@stage("scores.parquet", memory_mb=4000, minutes=30)
def interference(
    before: Before,
    after: After,
    *,
    truth: Annotated[list[Path], "Their annotations. May be repeated."],
    out: Path,
) -> None:
    """Count new classes' boxes on old images, and old classes' boxes on new objects."""
    from iodpipe.data import tables
    from iodpipe.evaluation.interference import interference
    from iodpipe.evaluation.truth import Validation

    data = Validation.read(truth)
    tables.write(out, interference(data.truth, data.detections(before), data.detections(after)))


@stage("scores.parquet", memory_mb=4000, minutes=30)
def score_labels(
    candidates: Annotated[Path, "candidates.parquet from `union`."],
    *,
    truth: Annotated[Path, "The annotations of its images."],
    out: Path,
) -> None:
    """Score pseudo-labels as if they were detections, before and after selection."""
    from iodpipe.data import tables
    from iodpipe.evaluation.diagnostics import label_scores
    from iodpipe.evaluation.truth import read_truth, with_its_images

    table, data = tables.read(candidates, tables.DECIDED), read_truth(truth)[0]
    rows = with_its_images(table.rows, data, candidates)
    tables.write(out, label_scores(tables.Table(rows, table.classes), data))
