"""A job is one call of a stage command. Its digest comes from that call, so no setting can be forgotten."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from iodpipe.digests import digest

STORE = Path("results/_store")
RETIRED = ("blend", "refit")
"""Stages of format 1, whose stored models still serve."""

# Each stage's output, and its version. Raise that when the same call would give another result: its
# artifacts, and those made from them, then get new digests, and the old ones stay as they are.
_STAGES = {
    "scenes": ("scenes", 1),
    "download": ("data", 1),
    "adopt": ("model", 1),
    "fetch-weights": ("imagenet.safetensors", 1),
    "ingest": ("data", 1),
    "split": ("step", 2),
    "hold-out": ("parts", 1),
    "negatives": ("images.parquet", 1),
    "unlabelled": ("step", 1),
    "sample": ("step", 1),
    "merge": ("step", 1),
    "train": ("model", 1),
    "train-branch": ("model", 1),
    "class-statistics": ("model", 1),
    "join": ("model", 1),
    "label": ("candidates.parquet", 1),
    "pool": ("candidates.parquet", 1),
    "fit-thresholds": ("thresholds.parquet", 1),
    "union": ("labels", 1),
    "train-intermediate": ("model", 1),
    "teacher-targets": ("targets", 1),
    "prototypes": ("prototypes.safetensors", 1),
    "drift": ("prototypes.safetensors", 1),
    "replay": ("model", 1),
    "predict": ("detections.parquet", 1),
    "gather": ("detections.parquet", 1),
    "evaluate": ("scores.parquet", 1),
    "agree": ("scores.parquet", 1),
    "interference": ("scores.parquet", 1),
    "score-labels": ("scores.parquet", 1),
    **dict.fromkeys(RETIRED, ("model", 1)),
}
OUTPUTS = {stage: output for stage, (output, _) in _STAGES.items()}
TRAININGS = ("train", "train-intermediate", "train-branch")
VERSIONS = {stage: version for stage, (_, version) in _STAGES.items()}


def settings_text(settings: BaseModel, *only: str) -> str:
    """Settings as one word of a command. Defaults are spelled out, so that a digest follows them too."""
    return json.dumps(settings.model_dump(mode="json", include=set(only) or None), sort_keys=True)


@dataclass(frozen=True)
class Input:
    """Words of a command that a digest sees only through `key`, and the jobs that make what they name."""

    words: tuple[str, ...]
    key: str
    makers: tuple["Job", ...] = ()

    @staticmethod
    def file(path: Path, key: str) -> "Input":
        """A user's file. Its name must not be taken for an option."""
        return Input((f"./{path}" if str(path).startswith("-") else str(path),), key)

    @property
    def path(self) -> str:
        (only,) = self.words
        return only

    @property
    def stored(self) -> bool:
        return all(job.out.exists() for job in self.makers)

    def __truediv__(self, member: str) -> "Input":
        return Input((f"{self.path}/{member}",), digest(self.key, member), self.makers)

    def narrowed(self, *key: Any) -> "Input":
        """The same words, for a reader that depends on less than their makers did."""
        return Input(self.words, digest(*key), self.makers)

    @staticmethod
    def joined(parts: list["Input"]) -> "Input":
        return Input(
            tuple(word for part in parts for word in part.words),
            digest([part.key for part in parts]),
            tuple(job for part in parts for job in part.makers),
        )


@dataclass(frozen=True, eq=False)
class Job:
    stage: str
    title: str
    """For people, and no part of the digest."""
    args: tuple[str | Input, ...]

    @cached_property
    def digest(self) -> str:
        keys = [[arg.key] if isinstance(arg, Input) else arg for arg in self.args]
        return digest(self.stage, VERSIONS[self.stage], keys)

    @cached_property
    def folder(self) -> Path:
        return STORE / self.stage / self.digest

    @property
    def out(self) -> Path:
        """The payload. It appears in one rename, and Snakemake is never told of it."""
        return self.folder / OUTPUTS[self.stage]

    @property
    def marker(self) -> Path:
        return self.folder / "done"

    @property
    def needs(self) -> list["Job"]:
        return [job for arg in self.args if isinstance(arg, Input) for job in arg.makers]

    @property
    def command(self) -> list[str]:
        words = [word for arg in self.args for word in (arg.words if isinstance(arg, Input) else [arg])]
        return ["--once", f"--title={self.title}", self.stage, *words, "--out", str(self.out)]


class Jobs(dict[str, Job]):
    """By digest, each after the jobs that it needs."""

    def add(self, stage: str, title: str, *args: str | Input) -> Input:
        """The job's output, as an argument for others."""
        job = Job(stage, title, args)
        job = self.setdefault(job.digest, job)
        return Input((str(job.out),), job.digest, (job,))

    def add_shards(self, stage: str, title: str, images: int, shard_size: int, *args: str | Input) -> Input:
        """All the shards' outputs. How the work is cut up is no concern of the stages that follow."""
        count = max(1, math.ceil(images / shard_size))
        shards = [self.add(stage, title, *args, "--shard", str(shard), str(count)) for shard in range(count)]
        return Input.joined(shards).narrowed(Job(stage, title, args).digest)

    def leading_to(self, ends: list[Job], until: Callable[[Job], bool] = lambda _: False) -> dict[str, Job]:
        """`ends` and all that they need, but for the jobs that satisfy `until` and what only those need."""
        wanted, kept = {job.digest for job in ends}, {}
        for key, job in reversed(self.items()):
            if key in wanted and not until(job):
                kept[key] = job
                wanted.update(need.digest for need in job.needs)
        return dict(reversed(kept.items()))
