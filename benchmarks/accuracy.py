"""Experiments without Snakemake, with several jobs at once on one GPU, which a small model can't fill.

python -m benchmarks.accuracy experiments/chess-6-6.yaml ... [--jobs 8] [--set '{seeds: [0, 1]}']

It fills the same store and results folders, and prints each experiment's table as soon as it is whole.
A job that fails stops only the jobs that need it.
"""

import argparse
import gc
import sys
import time
import traceback
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from graphlib import TopologicalSorter
from pathlib import Path

import torch
import yaml

from benchmarks.turns import PROCESSES
from iodpipe.cli.app import app
from iodpipe.config.yaml_files import read_config
from iodpipe.plan.project import Project
from iodpipe.report.view import publish
from iodpipe.storage.manifest import PLANNED


def run(*words: str) -> None:
    sys.argv = ["iodpipe", *words]
    torch.set_num_threads(1)
    app(standalone_mode=False)
    gc.collect()
    torch.cuda.empty_cache()


def main(files: list[Path], jobs: int, overrides: dict[str, object]) -> None:
    started = time.monotonic()
    projects = [Project(read_config(file) | overrides, file) for file in files]
    for project in projects:
        if project.errors:
            raise SystemExit("\n".join(project.errors))
        project.manifest.write(project.folder / PLANNED)  # For `status` and `clean`.
    left = {project: {job.digest for job in project.pending()} for project in projects}
    pending = {key: project.jobs[key] for project in projects for key in project.jobs if key in left[project]}
    commands = {key: project.command(pending[key]) for project in projects for key in left[project]}
    order = TopologicalSorter(
        {key: {need.digest for need in job.needs} & pending.keys() for key, job in pending.items()}
    )
    order.prepare()
    ready = set(order.get_ready())
    running: dict[Future[None], str] = {}
    with ProcessPoolExecutor(jobs, PROCESSES) as pool:
        while True:
            in_order = [key for key in pending if key in ready]  # The first file first.
            for key in in_order[: jobs - len(running)]:
                ready.remove(key)
                running[pool.submit(run, *commands[key])] = key
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                key = running.pop(future)
                if error := future.exception():
                    traceback.print_exception(error)
                else:
                    order.done(key)
                    for keys in left.values():
                        keys.discard(key)
            for project in [project for project in projects if not left[project]]:
                projects.remove(project)
                publish(project.manifest, project.folder)
                run("show", str(project.folder))
                print(f"After {time.monotonic() - started:.0f} s", flush=True)
            ready.update(order.get_ready())
            if not (running or ready):
                break
    if projects:
        raise SystemExit(f"Unfinished: {', '.join(project.config.name for project in projects)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--jobs", type=int, default=8)
    parser.add_argument("--set", dest="overrides", type=yaml.safe_load, default={})
    main(**vars(parser.parse_args()))
