"""Commands that set up a working folder, and look after its results."""

import shutil
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import iodpipe
from iodpipe.cli.parameters import mapping
from iodpipe.messages.errors import UserError

_TEMPLATE = Path(iodpipe.__file__).parent / "template"
_TEMPLATE_FILES = ["Snakefile", "config.yaml", "slurm/config.yaml", "profiles/default/config.yaml"]


def init(folder: Annotated[Path, Argument(help="It may exist, and hold other files.")]) -> None:
    """Make a working folder: config.yaml with the demo, a short Snakefile and the profiles."""
    for name in _TEMPLATE_FILES:
        if (folder / name).exists():
            raise UserError(f"{folder / name} already exists. Move it, or choose another folder.")
    for name in _TEMPLATE_FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(_TEMPLATE / name, folder / name)
    print(f"In {folder}, `snakemake --cores all` now runs the demo. For your own data, edit config.yaml.")


def doctor() -> None:
    """Check the installation and the devices."""
    from iodpipe.inspection.doctor import examine

    examine()


def plan(
    config: Annotated[Path, Argument(help="The config file.")] = Path("config.yaml"),
    overrides: Annotated[str, Option("--set", help="Overrides of its keys: '{seeds: [0, 1]}'.")] = "{}",
    jobs: Annotated[bool, Option("--jobs", help="List every job, not each stage's count.")] = False,
) -> None:
    """Print what a config would do: each step's classes and images, the jobs, and which are cached."""
    from iodpipe.config.yaml_files import read_config
    from iodpipe.plan.preview import show_plan
    from iodpipe.plan.project import Project

    show_plan(Project(read_config(config) | mapping(overrides, "--set"), config), jobs)


def status(
    folder: Annotated[Path, Argument(help="results/<name>, or results for all experiments.")] = Path(
        "results"
    ),
) -> None:
    """Show each stage's state, and the progress and time left of what is running."""
    from iodpipe.plan.status import show_status
    from iodpipe.storage.manifest import PLANNED

    for experiment in sorted(file.parent for file in folder.glob(f"*/{PLANNED}")) or [folder]:
        show_status(experiment)


def clean(
    results: Annotated[Path, Argument(help="The folder that holds the experiments.")] = Path("results"),
    remove: Annotated[bool, Option("--remove", help="Remove them, for good.")] = False,
    linked_store: Annotated[bool, Option("--linked-store", help="Go on although _store is a link.")] = False,
) -> None:
    """List the artifacts that no experiment uses."""
    from iodpipe.messages.printing import print_table
    from iodpipe.plan import clean

    sizes = {folder: clean.size(folder) / 1e6 for folder in clean.unused(results, linked_store)}
    if not sizes:
        return print("Every artifact is in use.")
    print_table(["artifact", "MB"], ((folder, f"{size:.1f}") for folder, size in sizes.items()))
    for folder in sizes if remove else []:
        clean.remove(folder)
    total = f"{len(sizes)} artifacts, {sum(sizes.values()):.1f} MB"
    return print(
        f"Removed {total}." if remove else f"No experiment uses these {total}. Add --remove to remove them."
    )
