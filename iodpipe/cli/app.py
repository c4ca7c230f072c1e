"""The `iodpipe` program: its commands, those for people first, and the options that all stages share."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from iodpipe import __version__
from iodpipe.cli import check, export, inspect, project, results
from iodpipe.cli.stages import SHARED, command
from iodpipe.messages import progress
from iodpipe.runtime import feature_store
from iodpipe.stages import STAGES

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 130},
)


def _version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def options(
    context: typer.Context,
    once: Annotated[
        bool, Option("--once", help="Keep an --out that exists; wait for one being made.")
    ] = False,
    revision: Annotated[int, Option(help="With --once, replace an --out of a lower revision.")] = 0,
    unchanged: Annotated[
        list[Path] | None, Option(help="Fail if a file in this record of the store's has changed.")
    ] = None,
    gpus: Annotated[
        int | None,
        Option(min=0, help="Wait for this many free GPUs; 0 is the CPU. A training runs as many processes."),
    ] = None,
    features: Annotated[
        Path | None, Option(help="Cache a frozen backbone's features in this folder.")
    ] = None,
    features_gb: Annotated[
        float, Option(min=0, help="The most that it may hold.")
    ] = feature_store.DEFAULT_GB,
    title: Annotated[str, Option(help="Name this job in its progress lines.")] = "",
    version: Annotated[bool, Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    """Teach a trained object detector new classes without its forgetting the old ones.

    Snakemake runs these stages for you: snakemake --cores all --configfile my.yaml
    """
    SHARED.once, SHARED.revision, SHARED.gpus, SHARED.unchanged = once, revision, gpus, unchanged or []
    feature_store.use(features, features_gb)
    progress.show(f"[{context.invoked_subcommand} {title}] " if title else "")


_stages = {name: command(stage) for name, stage in STAGES.items() if stage.run}
_commands: list[Callable[..., None]] = [
    *(project.init, project.doctor, check.check, project.plan, project.status, results.show),
    *(inspect.inspect, _stages.pop("predict"), _stages.pop("evaluate"), results.compare),
    *(export.export, export.edit_classes, project.clean),
    *_stages.values(),
    *(results.publish, results.report, results.guard),
]
for _command in _commands:
    app.command()(_command)
