"""Stages that run a model on held-out images, and score its detections."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from iodpipe.messages.errors import IncompleteError, UserError, abridged
from iodpipe.messages.progress import log
from iodpipe.stages.parameters import SOURCE_HELP, Model, Range, Shard, part_of
from iodpipe.stages.record import stage
from iodpipe.storage.files import new_folder

Before = Annotated[Path, "The previous model's detections."]
After = Annotated[Path, "The new model's, on the same images."]


@stage("detections.parquet", memory_mb=12000, minutes=120, gpu=True)
def predict(
    model: Model,
    images: Annotated[list[Path], "Images, folders of them, or tables with an `image` column."],
    *,
    out: Path,
    draw: Annotated[Path | None, "Also draw the boxes, into this new folder."] = None,
    draw_over: Annotated[float, "The lowest score that is drawn.", Range(0, 1)] = 0.3,
    shard: Shard = (0, 1),
) -> None:
    """Detect objects, keeping what evaluation keeps: the best 100 boxes over 0.05 in each image."""
    import polars as pl

    from iodpipe.config.views import USUAL_OUTPUT
    from iodpipe.data import tables
    from iodpipe.data.images import listed

    paths = part_of(list(dict.fromkeys(path for source in images for path in listed(source))), shard)
    with new_folder(draw) if draw else nullcontext() as pictures:
        from iodpipe.inference.detect import detect
        from iodpipe.inspection import drawing

        faults: dict[str, str] = {}
        found = detect(model, paths, USUAL_OUTPUT, faults)
        paths = [path for path in paths if path not in faults]
        if pictures:
            shown = found.rows.filter(pl.col("score") >= draw_over).partition_by("image", as_dict=True)
            marks = (
                drawing.detections(shown.get((path,), found.rows.clear()), found.classes) for path in paths
            )
            drawing.save_all(map(drawing.drawn, paths, marks), paths, pictures)
    tables.write(out, found.rows.select(*tables.BOXES), found.classes)
    log.info(f"{found.rows.height} boxes in {len(paths)} images")
    if faults:
        raise IncompleteError(
            "\n  ".join([f"{len(faults)} image(s) can't be read:", *sorted(faults.values())])
        )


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


@stage("scores.parquet", memory_mb=4000, minutes=30)
def agree(before: Before, after: After, *, out: Path) -> None:
    """Score how well a model still finds what the previous one found, without annotations."""
    from iodpipe.data import tables
    from iodpipe.evaluation.diagnostics import agreement

    tables.write(out, agreement(*(tables.read(file, tables.BOXES) for file in (before, after))))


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
    from iodpipe.evaluation.truth import combined, read_truth, with_its_images

    data, found = combined([read_truth(source)[0] for source in truth]), []
    for file in (before, after):
        table = tables.read(file, tables.BOXES)
        found.append(tables.Table(with_its_images(table.rows, data, file), table.classes))
    tables.write(out, interference(data, *found))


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
