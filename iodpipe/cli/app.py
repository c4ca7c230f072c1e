"""The `iodpipe` program: its commands, in the order of the pipeline, and the options that all share."""

import functools
import logging
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from iodpipe import __version__
from iodpipe.cli import data, fachd, labels, models, results
from iodpipe.progress import log

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
_shared = {"once": False}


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
    title: Annotated[str, Option(help="Name this job in its progress lines.")] = "",
    version: Annotated[bool, Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    """Teach a trained object detector new classes without its forgetting the old ones.

    Snakemake runs these stages for you: snakemake --cores all --configfile my.yaml
    """
    _shared["once"] = once
    handler = logging.StreamHandler()
    prefix = f"[{context.invoked_subcommand} {title}] " if title else ""
    handler.setFormatter(logging.Formatter("%(prefix)s%(message)s", defaults={"prefix": prefix}))
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    warnings.filterwarnings("ignore", module=r"mmdet|mmengine|mmcv|torch\.jit")  # Their own deprecations.


def _cached(command: Callable[..., None]) -> Callable[..., None]:
    """Under `--once`, a stage makes its output one time, whoever else asks for it meanwhile."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        out: Path | None = arguments.get("out")
        if not (_shared["once"] and out):
            return command(**arguments)
        from iodpipe.files import sole_writer

        with sole_writer(out):
            return log.info(f"{out} is already complete") if out.exists() else command(**arguments)

    return run


for _command in (
    data.check,
    data.scenes,
    data.ingest,
    data.split,
    models.fetch_weights,
    models.train,
    models.label,
    labels.pool,
    labels.fit_thresholds,
    labels.union,
    models.train_intermediate,
    fachd.teacher_targets,
    fachd.prototypes,
    fachd.drift,
    fachd.replay,
    models.predict,
    results.evaluate,
    results.publish,
    results.show,
):
    app.command()(_cached(_command))
