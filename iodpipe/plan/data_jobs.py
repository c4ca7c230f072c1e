"""The jobs that read an experiment's data and split it into steps."""

from itertools import accumulate, pairwise
from typing import NamedTuple

from iodpipe.config.experiment import Scenes, Source
from iodpipe.config.scenario import Protocol
from iodpipe.plan.fingerprint import Fingerprint
from iodpipe.plan.job import VERSIONS, Input, Jobs


class Ingested(NamedTuple):
    folder: Input
    images: Input
    fingerprint: Fingerprint


class Step(NamedTuple):
    images: Input
    labels: Input


def ingest(jobs: Jobs, split: str, source: Source, fingerprint: Fingerprint) -> Ingested:
    if isinstance(source, Scenes):
        options = [f"--count={source.scenes}", f"--size={source.size}", f"--seed={source.seed}"]
        args = [jobs.add("scenes", f"{split} scenes", *options) / "annotations.json"]
    else:
        args = [Input((f"--fingerprint={fingerprint.whole}",), ""), Input.file(source, fingerprint.whole)]
    folder = jobs.add("ingest", f"{split} data", *args)
    images = (folder / "images.parquet").narrowed(VERSIONS["ingest"], fingerprint.images)
    return Ingested(folder, images, fingerprint)


def steps(jobs: Jobs, train: Ingested, groups: list[list[str]], protocol: Protocol) -> list[Step]:
    bounds = [0, *accumulate(map(len, groups))]
    shares = pairwise(str(bound / bounds[-1]) for bound in bounds)
    return [
        _split(jobs, f"step {index}", train, group, index, protocol, share)
        for index, (group, share) in enumerate(zip(groups, shares, strict=True))
    ]


def joint_step(jobs: Jobs, train: Ingested, groups: list[list[str]]) -> Step:
    classes = [name for group in groups for name in group]
    return _split(jobs, "all classes", train, classes, len(groups) - 1, "with_new_classes", ())


def _split(
    jobs: Jobs,
    title: str,
    train: Ingested,
    classes: list[str],
    index: int,
    protocol: Protocol,
    share: tuple[str, ...],
) -> Step:
    """Its outputs are identified by its own classes' boxes, so that editing another class changes neither."""
    shared = ["--share", *share] if protocol == "disjoint" else []
    boxes = [VERSIONS["ingest"], VERSIONS["split"], [train.fingerprint.classes[name] for name in classes]]
    images = boxes if protocol == "with_new_classes" else [VERSIONS["split"], train.images.key, shared]
    labels = [boxes, images] if protocol == "disjoint" else [boxes]
    options = [f"--step={index}", f"--images={protocol}", *shared, *(f"--class={name}" for name in classes)]
    folder = jobs.add("split", title, train.folder.narrowed(boxes, images), *options)
    return Step((folder / "images.parquet").narrowed(images), (folder / "labels.parquet").narrowed(labels))
