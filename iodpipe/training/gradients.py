"""From an iteration's passes to the gradients of the weights."""

from contextlib import nullcontext
from typing import Any

import torch
from mmengine.dist import get_world_size
from mmengine.utils import apply_to
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from iodpipe.detectors.detector import Learner
from iodpipe.runtime import graphs
from iodpipe.training.micro_batches import MicroBatch


class Gradients:
    """They are averaged over the processes, if there are several. Only a lone process can `replay` graphs."""

    def __init__(self, learner: Learner, device: torch.device, *, replay: bool = False) -> None:
        self._model: Any = DistributedDataParallel(learner) if get_world_size() > 1 else learner
        self._device = device
        self.replays = replay and learner.recordable and get_world_size() == 1
        """If so, the passes' targets must be padded, and the gradients zeroed where they are."""
        self._run = graphs.Replayed(self._backward) if self.replays else self._backward

    def accumulate(self, passes: list[MicroBatch]) -> dict[str, Tensor]:
        """Add to the weights' gradients, and give the iteration's losses."""
        totals: dict[str, Tensor] = {}
        for number, one in enumerate(passes, start=1):
            one = apply_to(one, torch.is_tensor, lambda part: part.to(self._device, non_blocking=True))
            with self._model.no_sync() if get_world_size() > 1 and number < len(passes) else nullcontext():
                losses = self._run(*one)
            totals = {name: loss + totals[name] for name, loss in losses.items()} if totals else losses
        return totals

    def _backward(self, batch: list[Any], share: float, idle: bool) -> dict[str, Tensor]:
        losses = self._model(*batch, idle=idle)
        values = share * torch.stack(list(losses.values()))
        values.sum().backward()
        return dict(zip(losses, values.detach(), strict=True))
