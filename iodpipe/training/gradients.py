"""From an iteration's passes to a step of the weights."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from mmengine.dist import get_world_size
from mmengine.utils import apply_to
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from iodpipe.detectors.detector import Learner
from iodpipe.runtime import distributed
from iodpipe.training.micro_batches import MicroBatch


class Gradients:
    """They are those of the whole batch's loss, however it is shared among processes and passes."""

    def __init__(self, learner: Learner, device: torch.device, *, fp16: bool = False) -> None:
        self._learner, self._device = learner, device
        self._model: Any = DistributedDataParallel(learner) if get_world_size() > 1 else learner
        self.scaler = torch.amp.GradScaler(device.type, init_scale=2.0**12, enabled=fp16)
        """Without it, small gradients would vanish in fp16."""

    def accumulate(self, passes: list[MicroBatch]) -> dict[str, Tensor]:
        """Add to the weights' gradients, and give the iteration's losses."""
        passes = apply_to(passes, torch.is_tensor, lambda part: part.to(self._device, non_blocking=True))
        counts = self._counts(passes) if len(passes) > 1 else None
        totals: dict[str, Tensor] = {}
        for number, (batch, idle) in enumerate(passes, start=1):
            with self._model.no_sync() if get_world_size() > 1 and number < len(passes) else nullcontext():
                losses = self._model(*batch, idle=idle, counts=counts)
                self.scaler.scale(torch.stack(list(losses.values())).sum()).backward()
            totals = {name: loss.detach() + totals.get(name, 0) for name, loss in losses.items()}
        return totals

    def step(self, optimizer: torch.optim.Optimizer, max_norm: float | None) -> None:
        if max_norm:  # mmengine's clipping would wait for the GPU, to log the norm.
            self.scaler.unscale_(optimizer)
            weights = [weight for group in optimizer.param_groups for weight in group["params"]]
            torch.nn.utils.clip_grad_norm_(weights, max_norm)
        self.scaler.step(optimizer)
        self.scaler.update()
        optimizer.zero_grad()

    def _counts(self, passes: list[MicroBatch]) -> Tensor:
        """What each term is divided by depends on the predictions, so it takes a forward pass of its own."""
        with torch.no_grad(), self._without_trace():
            own = [
                torch.stack([term.count for term in self._learner.losses(*batch).values()]) * float(not idle)
                for batch, idle in passes
            ]
        return distributed.summed(torch.stack(own).sum(0))

    @contextmanager
    def _without_trace(self) -> Iterator[None]:
        """On the random numbers, and on batch norm's statistics."""
        buffers = [(buffer, buffer.clone()) for buffer in self._learner.buffers()]
        with torch.random.fork_rng([self._device] if self._device.type == "cuda" else []):
            yield
        for buffer, before in buffers:
            buffer.copy_(before)
