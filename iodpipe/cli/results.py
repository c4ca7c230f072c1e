"""Commands that score detections and present results."""

import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from iodpipe.cli.parameters import SOURCE_HELP, Folder, Json, OutFile, require_replaceable
from iodpipe.progress import log


def evaluate(
    truth: Annotated[list[Path], Option(help=f"{SOURCE_HELP} Or a folder from `ingest`. May be repeated.")],
    detections: Annotated[Path, Option(help="A Parquet table of boxes, or COCO results as .json.")],
    out: Annotated[Path | None, Option(help="Write each class's scores to this Parquet file.")] = None,
    complete: Annotated[bool, Option("--complete", help="Score every class on every --truth.")] = False,
    as_json: Json = False,
) -> None:
    """Score detections with COCO's and VOC's metrics, from 0 to 100."""
    from iodpipe.config.metrics import METRICS
    from iodpipe.data import tables
    from iodpipe.evaluation.score import score_files

    if out:
        require_replaceable(out, *truth, detections)
    scores = score_files(truth, detections, complete=complete)
    means = {metric: scores.filter(metric=metric)["value"].mean() for metric in METRICS}
    if out:
        tables.write(out, scores)
        log.info(f"scored {scores['class_name'].n_unique()} classes")
    if as_json:
        print(json.dumps(means))
    elif not out:
        for metric, value in means.items():
            print(f"{metric:<11}{'–' if value is None else format(value, '.2f'):>6}")


def agree(
    teacher: Annotated[Path, Argument(help="The previous model's detections.")],
    student: Annotated[Path, Argument(help="The new model's, on the same images.")],
    out: OutFile,
) -> None:
    """Score how well a model still finds what the previous one found, without annotations."""
    from iodpipe.data import tables
    from iodpipe.evaluation.diagnostics import agreement

    require_replaceable(out, teacher, student)
    tables.write(out, agreement(*(tables.read(file, tables.BOXES) for file in (teacher, student))))


def interference(
    before: Annotated[Path, Argument(help="The previous model's detections.")],
    after: Annotated[Path, Argument(help="The new model's, on the same images.")],
    truth: Annotated[list[Path], Option(help="Their annotations. May be repeated.")],
    out: OutFile,
) -> None:
    """Count new classes' boxes on old images, and old classes' boxes on new objects."""
    from iodpipe.data import tables
    from iodpipe.evaluation.interference import interference
    from iodpipe.evaluation.truth import combined, read_truth, with_its_images

    require_replaceable(out, before, after, *truth)
    data, found = combined([read_truth(source)[0] for source in truth]), []
    for file in (before, after):
        table = tables.read(file, tables.BOXES)
        found.append(tables.Table(with_its_images(table.rows, data, file), table.classes))
    tables.write(out, interference(data, *found))


def score_labels(
    candidates: Annotated[Path, Argument(help="candidates.parquet from `union`.")],
    truth: Annotated[Path, Option(help="The annotations of its images.")],
    out: OutFile,
) -> None:
    """Score pseudo-labels as if they were detections, before and after selection."""
    from iodpipe.data import tables
    from iodpipe.evaluation.diagnostics import label_scores
    from iodpipe.evaluation.truth import read_truth, with_its_images

    require_replaceable(out, candidates, truth)
    table, data = tables.read(candidates, tables.DECIDED), read_truth(truth)[0]
    tables.write(
        out, label_scores(tables.Table(with_its_images(table.rows, data, candidates), table.classes), data)
    )


def publish(
    manifest: Annotated[Path, Argument(help="The manifest that the workflow wrote to the store.")],
    folder: Folder,
) -> None:
    """Write an experiment's metrics.parquet, and link its files under readable names."""
    from iodpipe.plan.manifest import Manifest
    from iodpipe.report import view

    view.publish(Manifest.read(manifest), folder)


def report(folder: Folder) -> None:
    """Write an experiment's report.html, and its table as CSV and LaTeX."""
    from iodpipe.report.page import write_report

    write_report(folder)


def show(
    folder: Folder,
    metric: Annotated[str | None, Option(help="AP, AP50, VOC07_AP50, … [default: the config's]")] = None,
    split: Literal["val", "test"] = "val",
) -> None:
    """Print an experiment's table."""
    from iodpipe.report import summary

    summary.show(folder, metric, split)


def guard(
    folder: Folder, max_loss: Annotated[float, Option(min=0, help="In points of the config's metric.")]
) -> None:
    """Fail if an old class has lost more than this since it was learned, or can't be checked."""
    from iodpipe.report import summary

    summary.guard(folder, max_loss)
