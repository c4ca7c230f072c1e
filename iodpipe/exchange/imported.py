"""What is read from another library's files."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from iodpipe.config.recipes import Recipe
from iodpipe.detectors.card import BranchCard


@dataclass(frozen=True)
class Imported:
    detector: str
    recipe: dict[str, Any]
    """The keys that the files decide."""
    classes: list[str]
    weights: dict[str, Tensor]

    # Of a model of mmdet's.
    model: Any = None
    config_files: list[Path] = field(default_factory=list)
    thresholds: dict[str, float] = field(default_factory=dict)
    branches: list[BranchCard] = field(default_factory=list)
    """Of an export of ours. `model` and `weights` are then its base model's."""
    branch_weights: dict[str, Tensor] = field(default_factory=dict)
    renumbering: list[list[int]] = field(default_factory=list)
    untrainable: str = ""
    """Why its loss can't be computed, if so."""
    backbone_weights: dict[str, Tensor] = field(default_factory=dict)
    """Of the branches' own backbone, if they have one."""

    @property
    def branch_backbone(self) -> Recipe | None:
        return self.branches[-1].recipe if self.backbone_weights else None
