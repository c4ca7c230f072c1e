"""Which artifacts of the store make up an experiment's results."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from iodpipe.messages.errors import UserError
from iodpipe.storage.files import write_text

STORE = Path("results/_store")
FEATURES = STORE / "features"
PLANNED, PUBLISHED = ".planned.json", ".published.json"
"""In an experiment's folder: the manifest of the last run that started, and of the last that finished."""
BRANCH_RECIPE = "branch_recipe"
"""Among a variant's settings, if its branches have their own backbone. It is no key of a config."""


@dataclass
class Run:
    """One model of one method and seed."""

    method: str
    joint: bool
    seed: int
    step: int
    files: dict[str, str]
    """From a name in the step's folder to a path in the store."""
    scores: dict[str, list[str]]
    """From a split to the paths of its class scores."""
    assessment: dict[str, str] = field(default_factory=dict)
    """The paths of its `assessment`, of the detections `before` and `after`, and of any `latency`."""
    truth: list[str] = field(default_factory=list)
    """The validation sets that its detections are of."""

    def sources(self, name: str) -> tuple[Path, ...]:
        """Of a result. A model folder also gets its thresholds."""
        more = (
            [Path(self.assessment["assessment"], "thresholds.json")]
            if name == "model" and self.assessment
            else []
        )
        return Path(self.files[name]), *more

    @property
    def folder(self) -> Path:
        return Path(self.method, f"seed{self.seed}", f"step{self.step}")


@dataclass
class Variant:
    """One detector in one scenario."""

    detector: str
    scenario: str
    folder: str
    """Within the experiment's. It has a level for the detector and the scenario only if there are several."""
    settings: dict[str, Any]
    groups: list[list[str]]
    data: list[dict[str, str]]
    """For each step, from a split to the folder that holds all its annotations."""
    runs: list[Run]


@dataclass
class Artifact:
    stage: str
    title: str
    path: str


@dataclass
class Manifest:
    name: str
    variants: list[Variant]
    artifacts: list[Artifact]
    version: int = 1
    """Of the experiment's folder and its report."""
    revision: int = 0
    """The highest among its results."""
    forced: list[int] = field(default_factory=list)
    """The revisions that this experiment's own forced reruns began."""
    folders: list[str] = field(default_factory=list, compare=False)
    """The working folders that have run it."""
    ungrouped: list[str] = field(default_factory=list, compare=False)
    """The keys of the data that it split under format 1, which didn't look for copies of a picture."""

    @property
    def models(self) -> set[str]:
        return {run.files["model"] for variant in self.variants for run in variant.runs}

    @property
    def results(self) -> dict[Path, tuple[Path, ...]]:
        """From a path in the experiment's folder to the paths in the store that it is made of."""
        return {
            variant.folder / run.folder / name: run.sources(name)
            for variant in self.variants
            for run in variant.runs
            for name in run.files
        }

    def write(self, file: Path) -> None:
        write_text(file, msgspec.json.encode(self).decode())

    @staticmethod
    def read(file: Path) -> "Manifest":
        if not file.is_file():
            raise UserError(f"{file.parent} has no results yet. Give an experiment's folder, results/<name>.")
        try:
            return msgspec.json.decode(file.read_bytes(), type=Manifest)
        except msgspec.DecodeError as error:
            raise UserError(
                f"{file} is not a manifest: {error}. Delete it, and run the experiment again."
            ) from None


def earlier_manifests(folder: Path) -> list[Manifest]:
    """Of an experiment's last started and last finished run, as far as they can be read."""
    found = []
    for name in (PLANNED, PUBLISHED):
        with suppress(UserError):
            found.append(Manifest.read(folder / name))
    return found


def in_store(folder: Path, path: str | Path) -> Path:
    """A manifest's path, in the results that hold the experiment's `folder`, wherever those are now."""
    return Path(os.path.normpath(folder / ".." / Path(path).relative_to(STORE.parent)))


def split_file(split: str, name: str) -> str:
    """The test split is reported apart, so that no query of `metrics.parquet` meets it by accident."""
    return name if split == "val" else f"{split}-{name}"
