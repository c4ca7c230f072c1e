"""Watching the loss: progress, its history, and stopping a run that has diverged."""

import math
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import get_rank, get_world_size
from torch import Tensor

from iodpipe.messages.errors import UserError
from iodpipe.messages.progress import Progress
from iodpipe.runtime import distributed

ITERATIONS_PER_READING = 10  # Reading a loss makes the host wait for the GPU.


class LossWatch:
    def __init__(self, iterations: int, state: dict[str, Any] | None, tensorboard: Path | None) -> None:
        self.history: list[dict[str, float]] = state["history"] if state else []
        self.done: int = state["done"] if state else 0
        self._unread: list[Tensor] = state["unread"] if state else []
        self._iterations = iterations
        self._progress = Progress(iterations, "iterations", self.done)
        self._board = _board(tensorboard, self.done) if tensorboard and get_rank() == 0 else None

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history, "done": self.done, "unread": self._unread}

    def note(self, losses: dict[str, Tensor], lr: float) -> None:
        values = distributed.summed(torch.stack(list(losses.values()))) / get_world_size()
        self._unread.append(values)
        self.done += 1
        if self.done % ITERATIONS_PER_READING == 0 or self.done == self._iterations:
            means = torch.stack([row.to(values.device) for row in self._unread]).mean(0).tolist()
            self._unread.clear()
            self._read({"lr": lr, "loss": sum(means), **dict(zip(losses, means, strict=True))})
        self._progress.advance(1, f", loss {self.history[-1]['loss']:.3f}" if self.history else "")

    def _read(self, values: dict[str, float]) -> None:
        if not math.isfinite(values["loss"]):
            diverged(f"the loss is {values['loss']} by iteration {self.done}")
        self.history.append({"iteration": self.done, **values})
        if self._board:
            for name, value in values.items():
                self._board.add_scalar(name, value, self.done)
            self._board.flush()


def diverged(sign: str) -> None:
    raise UserError(f"Training diverged: {sign}. Lower `train.lr`, or raise `train.warmup`.")


def _board(folder: Path, done: int) -> Any:
    from torch.utils.tensorboard import SummaryWriter

    return SummaryWriter(str(folder), purge_step=done + 1)
