"""A job is one call of a stage. Its digest comes from the call's values, so no setting can be forgotten."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from inspect import Parameter
from pathlib import Path
from typing import Any, NamedTuple

from iodpipe.messages.errors import UserError
from iodpipe.stages import STAGES
from iodpipe.stages.format_1 import DEFAULTS, ENCODINGS
from iodpipe.stages.record import Stage, flag, stage_named
from iodpipe.storage import snapshots
from iodpipe.storage.digests import digest
from iodpipe.storage.manifest import STORE


class Origin(NamedTuple):
    """Of a user's images, as in their `Fingerprint`."""

    place: str
    snapshot: str


@dataclass(frozen=True)
class Input:
    """Files as a job's argument, and the jobs that make them. A digest sees them only through `key`."""

    paths: tuple[str, ...]
    key: str
    """Empty if another argument's key covers this one too."""
    makers: tuple["Job", ...] = ()
    gone: bool = False
    """Whether these are a user's files that have been deleted, or tables that name such images."""
    origins: frozenset[Origin] = frozenset()
    """Of the images that these files name."""
    snapshot: str = ""
    """Of a user's files, as they were when `key` was taken."""

    @staticmethod
    def file(path: Path, key: str, **more: Any) -> "Input":
        """A user's file. Its name must not be taken for an option."""
        return Input((f"./{path}" if str(path).startswith("-") else str(path),), key, **more)

    def naming(self, other: "Input | None") -> "Input":
        """The same files, for a reader whose output names only the images of `other`, or none."""
        return replace(self, gone=bool(other and other.gone), origins=other.origins if other else frozenset())

    @property
    def path(self) -> str:
        (only,) = self.paths
        return only

    @property
    def stored(self) -> bool:
        return all(job.out.exists() for job in self.makers)

    def __truediv__(self, member: str) -> "Input":
        return replace(self, paths=(f"{self.path}/{member}",), key=digest(self.key, member))

    def narrowed(self, *key: Any) -> "Input":
        """The same files, for a reader that depends on less than their makers did."""
        return replace(self, key=digest(*key))


class Images(NamedTuple):
    table: Input
    most: int
    """How many there are at most, which decides the number of shards."""


@dataclass(frozen=True, eq=False)
class Job:
    stage: str
    title: str
    """For people, and no part of the digest."""
    args: dict[str, Any]
    """By the names of the stage's parameters."""

    @property
    def record(self) -> Stage:
        return STAGES[self.stage]

    @cached_property
    def digest(self) -> str:
        """Its place in the store. When data moves, tables are made again with the new paths, and no model."""
        places = sorted({origin.place for origin in self.origins} - {""})
        return digest(self.key, places) if places and self.record.names_images else self.key

    @cached_property
    def key(self) -> str:
        """An argument at its default is no part of it, so a stage can gain a parameter."""
        rest = dict(self.args)
        encoded: list[Any] = []
        for entry in ENCODINGS.get(self.stage, "").split():
            tag, joint, name = entry.rpartition("=" if "=" in entry else ":")
            for value in _each(rest.pop(name, [])):
                words = [[value.key]] if isinstance(value, Input) else _words(value)
                encoded += [f"{tag}={words[0]}"] if joint == "=" else [tag] * bool(tag) + words
        for name, value in sorted(rest.items()):
            keys = [one.key if isinstance(one, Input) else one for one in _each(value)]
            neutral = DEFAULTS.get((self.stage, name), self.record.parameters[name].default)
            if value != neutral and not (_inputs(value) and not any(keys)):
                encoded.append({name: keys})
        return digest(self.stage, self.record.version, encoded)

    @cached_property
    def out(self) -> Path:
        """It appears in one rename. Snakemake is never told of it, since it deletes a job's outputs first."""
        return STORE / self.stage / self.digest / self.record.output

    def needs_for(self, parameter: str) -> list["Job"]:
        return [job for given in _inputs(self.args.get(parameter)) for job in given.makers]

    @cached_property
    def needs(self) -> list["Job"]:
        return [job for parameter in self.args for job in self.needs_for(parameter)]

    @cached_property
    def inputs(self) -> list[Input]:
        return [given for value in self.args.values() for given in _inputs(value)]

    @cached_property
    def origins(self) -> frozenset[Origin]:
        return frozenset(origin for given in self.inputs for origin in given.origins)

    @property
    def touches_gone(self) -> bool:
        return any(given.gone for given in self.inputs)

    @property
    def opens_files(self) -> bool:
        return self.record.gpu or self.record.reads_source

    @property
    def can_run(self) -> bool:
        return bool(self.record.run) and not (self.opens_files and self.touches_gone)

    @property
    def command(self) -> list[str]:
        """The words after `iodpipe`."""
        records = {given.snapshot for given in self.inputs}
        records |= {origin.snapshot for origin in self.origins if self.opens_files}
        checks = [f"--unchanged={file}" for file in sorted(records) if file]
        words = [*checks, "--once", f"--title={self.title}", self.stage]
        for name, parameter in self.record.parameters.items():
            given = _each(self.args.get(name, []))
            for value in (
                one for entry in given for one in (entry.paths if isinstance(entry, Input) else [entry])
            ):
                own = _words(value)
                if parameter.kind is Parameter.KEYWORD_ONLY:
                    own = [f"{flag(name)}={own[0]}"] if len(own) == 1 else [flag(name), *own]
                words += own
        return [*words, f"--out={self.out}"]


def _each(value: Any) -> list[Any]:
    """A switch that is off has no value."""
    return value if isinstance(value, list) else [] if value is False else [value]


def _inputs(value: Any) -> list[Input]:
    return [one for one in _each(value) if isinstance(one, Input)]


def _words(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [json.dumps(value, sort_keys=True)]
    return [] if value is True else list(map(str, value)) if isinstance(value, tuple) else [str(value)]


class Jobs(dict[str, Job]):
    """By digest, each after the jobs that it needs."""

    @cached_property
    def file(self) -> Callable[[Path], Input]:
        """A user's file as an argument, which a digest follows by content. It is read once for all jobs."""

        def as_it_is(path: Path) -> Input:
            ((content, _),) = (found := snapshots.take([path])).values()
            return Input.file(path, content, snapshot=str(snapshots.keep(found)))

        return cache(as_it_is)

    def add(self, stage: str, title: str, /, **args: Any) -> Input:
        """The job's output, as an argument for others. None stands for an argument that isn't given."""
        job = _job(stage, title, args)
        job = self.setdefault(job.digest, job)
        output = Input((str(job.out),), job.key, (job,), job.touches_gone, job.origins)
        return output if job.record.names_images else output.naming(None)

    def add_shards(self, stage: str, title: str, images: Images, shard_size: int, /, **args: Any) -> Input:
        """All the shards' outputs. How the work is cut up is no concern of the stages that follow."""
        count, args = max(1, math.ceil(images.most / shard_size)), args | {"images": images.table}
        shards = [self.add(stage, title, **args, shard=(index, count)) for index in range(count)]
        makers = tuple(shard.makers[0] for shard in shards)
        key = digest(_job(stage, title, args).key)
        return Input(tuple(shard.path for shard in shards), key, makers, origins=shards[0].origins)

    def leading_to(self, ends: list[Job], until: Callable[[Job], bool] = lambda _: False) -> dict[str, Job]:
        """`ends` and all that they need, but for the jobs that satisfy `until` and what only those need."""
        wanted, kept = {job.digest for job in ends}, {}
        for key, job in reversed(self.items()):
            if key in wanted and not until(job):
                kept[key] = job
                wanted.update(need.digest for need in job.needs)
        return dict(reversed(kept.items()))


def _job(stage: str, title: str, args: dict[str, Any]) -> Job:
    record = stage_named(stage)
    for name in args:
        record.require_parameter(name)
    for name, parameter in record.parameters.items():
        if parameter.default is Parameter.empty and name not in (*args, "out"):
            raise UserError(f"The stage {record.name} needs the argument '{name}' in {title}.")
    return Job(record.name, title, {name: value for name, value in args.items() if value not in (None, [])})
