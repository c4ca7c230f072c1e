"""Which artifacts of the store make up an experiment's results."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class Run:
    """One model of one method and seed."""

    method: str
    joint: bool
    seed: int
    step: int
    files: dict[str, str]
    """From a name in the step's folder to a path in the store."""
    scores: dict[str, str]
    """From a split to the path of its class scores."""


@dataclass
class Manifest:
    settings: dict[str, Any]
    scenario: str
    groups: list[list[str]]
    runs: list[Run] = field(default_factory=list)

    @property
    def links(self) -> dict[Path, Path]:
        """From a path in the experiment's folder to a path in the store."""
        return {
            Path(run.method, f"seed{run.seed}", f"step{run.step}", name): Path(target)
            for run in self.runs
            for name, target in run.files.items()
        }


def split_file(split: str, name: str) -> str:
    """The test split is reported apart, so that no query of `metrics.parquet` meets it by accident."""
    return name if split == "val" else f"{split}-{name}"
