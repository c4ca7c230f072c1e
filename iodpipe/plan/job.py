"""A job is one call of a stage command. Its digest comes from that call, so no setting can be forgotten."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

STORE = Path("results/_store")

# Raise a stage's version when the same call would give another result. Its artifacts, and those made from
# them, then get new digests, and the old ones stay as they are.
VERSIONS = {
    "scenes": 1,
    "fetch-weights": 1,
    "ingest": 1,
    "split": 1,
    "train": 1,
    "label": 1,
    "pool": 1,
    "fit-thresholds": 1,
    "union": 1,
    "predict": 1,
    "evaluate": 1,
}


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Input:
    """Words of a command that a digest sees only through `key`, and the jobs that make what they name."""

    words: tuple[str, ...]
    key: str
    makers: tuple["Job", ...] = ()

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
    out_name: str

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
        return self.folder / self.out_name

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

    def output(self, member: str = "") -> Input:
        return Input((str(self.out / member),), digest(self.digest, member), (self,))
