"""Watching the loss: progress, its history, and stopping a run that has diverged."""

import math
from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import Tensor

from iodpipe.errors import UserError
from iodpipe.progress import Progress

ITERATIONS_PER_READING = 10  # Reading a loss makes the host wait for the GPU.


class LossWatch(Hook):
    def __init__(self, iterations: int) -> None:
        self.history: list[dict[str, float]] = []
        self._unread: list[Tensor] = []
        self._progress = Progress(iterations, "iterations")

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any, outputs: dict[str, Tensor]
    ) -> None:
        self._unread.append(torch.stack(list(outputs.values())).detach())
        done = runner.iter + 1
        if done % ITERATIONS_PER_READING and done < runner.max_iters:
            return
        means = dict(zip(outputs, torch.stack(self._unread).mean(0).tolist(), strict=True))
        if not math.isfinite(means["loss"]):
            _diverged(f"the loss is {means['loss']} by iteration {done}")
        self.history.append({"iteration": done, "lr": runner.optim_wrapper.get_lr()["lr"][0], **means})
        self._progress.advance(len(self._unread), f", loss {means['loss']:.3f}")
        self._unread.clear()

    def after_train(self, runner: Runner) -> None:
        if not all(weight.isfinite().all() for weight in runner.model.parameters()):
            _diverged("the last iteration left weights that aren't finite")


def _diverged(sign: str) -> None:
    raise UserError(f"Training diverged: {sign}. Lower `train.lr`, or raise `train.warmup`.")
