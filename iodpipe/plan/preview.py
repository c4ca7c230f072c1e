"""What a config would do, before it costs anything."""

import functools
from collections import Counter
from pathlib import Path

from iodpipe.config.scenario import classes_of, shares
from iodpipe.data import images
from iodpipe.data.dataset import Dataset
from iodpipe.data.hold_out import hold_out
from iodpipe.data.readers import read_listing
from iodpipe.data.split import split_step
from iodpipe.messages.errors import abridged
from iodpipe.messages.printing import print_table
from iodpipe.plan.curriculum import Curriculum, Step
from iodpipe.plan.dataset_index import DatasetIndex
from iodpipe.plan.experiment import Experiment
from iodpipe.plan.project import Project
from iodpipe.storage.integrity import is_cut_off


def show_plan(project: Project, every_job: bool) -> None:
    for (config, sources, variant), curriculum in zip(project.parts, project.curricula, strict=True):
        methods = ", ".join(method.name for method in config.methods)
        print(
            f"{variant.detector}, steps {variant.scenario}, images: {config.images}, "
            f"seeds {config.seeds}: {methods}"
        )
        counts = _image_counts(config, sources, curriculum)
        rows = [
            (step, counts[step], len(group), abridged(group, 12)) for step, group in enumerate(sources.groups)
        ]
        print_table(["step", "images", "classes", ""], rows, left=(3,))

    pending = {job.digest for job in project.pending()}
    if every_job:
        rows_of_jobs = [
            (job.stage, job.title, "to run" if key in pending else "cached", job.out.parent)
            for key, job in project.jobs.items()
        ]
        print_table(["stage", "job", "state", "folder"], rows_of_jobs, left=range(4))
    else:
        total, left = (
            Counter(job.stage for key, job in project.jobs.items() if key in keys)
            for keys in (project.jobs, pending)
        )
        print_table(
            ["stage", "jobs", "cached", "to run"],
            ((stage, count, count - left[stage], left[stage]) for stage, count in total.items()),
        )
    print(f"{len(pending)} of {len(project.jobs)} jobs would run.", *project.notices, sep="\n")
    for error in project.errors:
        print(f"It can't run yet: {error}")


def _image_counts(config: Experiment, sources: DatasetIndex, curriculum: Curriculum) -> list[str]:
    """Exact for files that are at hand. Of data that is gone or yet to come, only its size is known."""
    counts = []
    for step, share in enumerate(shares(sources.groups)):
        splits = sources.data[source := step if config.batches else 0]
        if not (train := splits.get("train")):
            counts.append("start model")
        elif files := _stored_images(curriculum.steps[step]):
            counts.append(str(len({path for file in files for path in images.listed(file)})))
        elif train.source in sources.absent:
            counts.append("?")
        elif train.fingerprint.gone or not isinstance(train.source, Path):
            exact = config.images == "all" and "val" in splits
            counts.append(f"{'' if exact else 'up to '}{train.fingerprint.image_count}")
        else:
            data, known = _read(train.source), classes_of(sources.groups[: step + 1])
            if sources.holds_out(source):
                data = hold_out(data, config.hold_out, train.fingerprint.shown if config.batches else [])[0]
            classes = (
                [name for name in known if name in train.fingerprint.shown]
                if config.batches
                else sources.groups[step]
            )
            chosen = set(split_step(data, classes, step, config.images, share)[0]["image"])
            if config.batches and train.fingerprint.negatives:
                chosen |= set(data.negatives["image"])
            parted = any(map(sources.holds_out, range(source + 1)))  # Copies of a picture will shift it.
            counts.append(f"{'about ' * parted}{len(chosen)}")
    return counts


def _stored_images(step: Step) -> list[Path]:
    files = [Path(table.path) for table in (step.images.table, step.negatives) if table]
    return files if all(file.exists() and not is_cut_off(file) for file in files) else []


@functools.lru_cache(maxsize=1)
def _read(source: Path) -> Dataset:
    return Dataset.from_listing(read_listing(source), check_images=False)
