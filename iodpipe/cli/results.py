"""Commands that score detections and present results."""

import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from iodpipe.cli.parameters import SOURCE_HELP, Json, require_distinct
from iodpipe.progress import log


def evaluate(
    truth: Annotated[Path, Option(help=f"{SOURCE_HELP} Or a folder from `ingest`.")],
    detections: Annotated[Path, Option(help="A Parquet table of boxes, or COCO results as .json.")],
    out: Annotated[Path | None, Option(help="Write each class's scores to this Parquet file.")] = None,
    as_json: Json = False,
) -> None:
    """Score detections with COCO's and VOC's metrics, from 0 to 100."""
    from iodpipe.data import tables
    from iodpipe.evaluation.score import METRICS, score_files

    if out:
        require_distinct(out, truth, detections)
    scores = score_files(truth, detections)
    means = {metric: scores.filter(metric=metric)["value"].mean() for metric in METRICS}
    if out:
        tables.write(out, scores)
        log.info(f"scored {scores['class_name'].n_unique()} classes")
    if as_json:
        print(json.dumps(means))
    elif not out:
        for metric, value in means.items():
            print(f"{metric:<11}{'–' if value is None else format(value, '.2f'):>6}")


def publish(
    manifest: Annotated[Path, Argument(help="The manifest that the workflow wrote to the store.")],
    folder: Annotated[Path, Argument(help="The experiment's folder, results/<name>.")],
) -> None:
    """Write an experiment's metrics.parquet, and link its files under readable names."""
    import msgspec

    from iodpipe.errors import UserError
    from iodpipe.plan.manifest import Manifest
    from iodpipe.report import view

    try:
        content = msgspec.json.decode(manifest.read_bytes(), type=Manifest)
    except msgspec.DecodeError as error:
        raise UserError(f"{manifest} is not a manifest: {error}.") from None
    view.publish(content, folder)
    log.info(f"{len(content.runs)} models' results are in {folder}")


def show(
    folder: Annotated[Path, Argument(help="An experiment's folder, results/<name>.")],
    metric: Annotated[str, Option(help="AP, AP50, VOC07_AP50, …")] = "AP",
    split: Literal["val", "test"] = "val",
) -> None:
    """Print an experiment's table."""
    from iodpipe.report import summary

    summary.show(folder, metric, split)
