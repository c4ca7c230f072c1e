"""Commands that present results."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from iodpipe.cli.parameters import Folder


def publish(
    manifest: Annotated[Path, Argument(help="The manifest that the workflow wrote to the store.")],
    folder: Folder,
    only: Annotated[
        Path | None, Option(help="Copy only this result, such as best/seed0/step1/model.")
    ] = None,
) -> None:
    """Write an experiment's metrics.parquet, and copy its files under readable names."""
    from iodpipe.report import view
    from iodpipe.storage.manifest import Manifest

    view.publish(Manifest.read(manifest), folder, only)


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


def compare(
    a: Annotated[Path, Argument(help="A step's folder, or a run's: results/x/best/seed0.")],
    b: Annotated[Path, Argument(help="Another.")],
    metric: Annotated[Literal["AP", "AP50", "AP75"] | None, Option(help="[default: B's config's]")] = None,
    draw: Annotated[
        Path | None, Option(help="Draw the images that differ most into this new folder.")
    ] = None,
) -> None:
    """Print how two models differ: their settings, each class's score, and the images behind that."""
    from iodpipe.report import comparison

    comparison.compare(a, b, metric, draw)


def guard(
    folder: Folder, max_loss: Annotated[float, Option(min=0, help="In points of the config's metric.")]
) -> None:
    """Fail if an old class has lost more than this since it was learned, or can't be checked."""
    from iodpipe.report import summary

    summary.guard(folder, max_loss)
