"""The part of a backbone that a branch doesn't share. Exports carry a copy."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn


class OwnStages(nn.Module):
    """Takes the place of a backbone whose first `shared` stages have run already."""

    def __init__(self, backbone: Any, shared: int) -> None:
        super().__init__()
        self.shared, self.out_indices = shared, backbone.out_indices
        for name in backbone.res_layers[shared:]:
            self.add_module(name, getattr(backbone, name))

    def forward(self, stages: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """From the base model's four maps to the branch's."""
        maps = list(stages[: self.shared])
        for stage in self.children():
            maps.append(stage(maps[-1]))
        return tuple(maps)
