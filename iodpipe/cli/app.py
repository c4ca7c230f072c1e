"""The `iodpipe` program: its commands, those for people first, and the options that all share."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any, cast

import typer
from typer import Option

from iodpipe import __version__, progress
from iodpipe.cli import data, export, fachd, inference, inspect, labels, models, project, results, steps
from iodpipe.cli.parameters import SHARED
from iodpipe.progress import log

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
    gpus: Annotated[
        int | None,
        Option(min=1, help="Wait for this many free GPUs. A training uses all, or as many CPU processes."),
    ] = None,
    title: Annotated[str, Option(help="Name this job in its progress lines.")] = "",
    version: Annotated[bool, Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    """Teach a trained object detector new classes without its forgetting the old ones.

    Snakemake runs these stages for you: snakemake --cores all --configfile my.yaml
    """
    SHARED.once, SHARED.gpus = once, gpus
    progress.show(f"[{context.invoked_subcommand} {title}] " if title else "")


def _as_job(command: Callable[..., None]) -> Callable[..., None]:
    """Under `--once`, a stage makes its output one time, whoever else asks for it meanwhile."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        from iodpipe import files, gpus
        from iodpipe.store.state import timed

        out: Path | None = arguments.get("out") if SHARED.once else None
        with files.sole_writer(out) if out else nullcontext():
            if out and out.exists():
                return log.info(f"{out} is already complete")
            with (
                gpus.leased(SHARED.gpus) if SHARED.gpus else nullcontext(),
                timed(out) if out else nullcontext(),
            ):
                return command(**arguments)

    return run


_FOR_PEOPLE = [
    *(project.init, project.doctor, data.check, project.plan, project.status, results.show),
    *(inspect.inspect, inference.predict, results.evaluate, export.export, project.clean),
]
_STAGES = [
    *(data.scenes, data.download, data.ingest, steps.hold_out, steps.split, steps.sample, steps.merge),
    *(models.fetch_weights, models.adopt, models.train, inference.label),
    *(steps.negatives, steps.unlabelled, models.class_statistics, models.train_branch, models.join),
    *(labels.pool, labels.fit_thresholds, labels.union),
    *(models.train_intermediate, fachd.teacher_targets, fachd.prototypes, fachd.drift, fachd.replay),
    *(inference.gather, results.agree, results.interference, results.score_labels),
    *(results.publish, results.report, results.guard),
]
for _command in _FOR_PEOPLE + _STAGES:
    app.command()(_as_job(cast(Callable[..., None], _command)))
