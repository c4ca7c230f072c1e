"""The training loop. Data order and randomness follow from the iteration's number, so it resumes exactly."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from threading import Event
from typing import Any

import numpy as np
import polars as pl
import torch
from mmengine.dist import get_rank
from torch import Tensor

from iodpipe.config.execution import Execution, images_per_pass
from iodpipe.detectors.detector import Detector, Learner
from iodpipe.messages.errors import UserError
from iodpipe.messages.progress import log
from iodpipe.runtime import distributed, hardware
from iodpipe.training.batches import Batches
from iodpipe.training.checkpoints import Checkpoints
from iodpipe.training.gradients import Gradients
from iodpipe.training.micro_batches import MicroBatch, MicroBatches
from iodpipe.training.optimisation import build_optimizer, schedule
from iodpipe.training.watch import LossWatch, diverged

_SHARE_OF_MEMORY = 0.8  # Of what is free. The rest is for the optimiser, and for gaps.


def fit(
    learner: Learner,
    detector: Detector,
    batches: Batches,
    execution: Execution,
    checkpoints: Checkpoints | None,
) -> tuple[pl.DataFrame, float]:
    """Run the detector's schedule on the learner's loss. Gives the losses, and all attempts' seconds."""
    device, optimizer = next(detector.parameters()).device, build_optimizer(detector)
    schedulers = schedule(optimizer, detector.recipe, batches.per_epoch)
    gradients = Gradients(learner.train(), device, fp16=detector.dtype == torch.float16)
    parts = [detector.model, optimizer, *schedulers, gradients.scaler]
    state: dict[str, Any] = (checkpoints and checkpoints.latest()) or {
        "parts": [],
        "watch": None,
        "seconds": 0,
    }
    for part, saved in zip(parts, state.pop("parts"), strict=False):
        if saved:  # A scaler that wasn't in use has no state.
            part.load_state_dict(saved)
    watch = LossWatch(len(batches), state["watch"], execution.tensorboard)
    if watch.done:
        log.info(f"Resuming after iteration {watch.done} of {len(batches)}")

    passes = MicroBatches(batches, _images_per_pass(detector, execution, device), watch.done)
    saved_at = time.monotonic()
    started = saved_at - state["seconds"]
    with _stop_requests() if checkpoints else nullcontext(Event()) as stop:
        for own in hardware.loader(passes, device):
            losses = _within_memory(gradients, learner, passes, own, watch.done)
            gradients.step(optimizer.optimizer, detector.recipe.max_grad_norm)
            watch.note(losses, optimizer.get_lr()["lr"][0])
            for scheduler in schedulers:
                scheduler.step()

            stopping = bool(distributed.summed(torch.tensor(int(stop.is_set())))) and watch.done < len(
                batches
            )
            due = time.monotonic() - saved_at >= 60 * execution.checkpoint_minutes
            if checkpoints and get_rank() == 0 and (stopping or due):
                state = {"watch": watch.state_dict(), "seconds": time.monotonic() - started}
                checkpoints.save(watch.done, state | {"parts": [part.state_dict() for part in parts]})
                saved_at = time.monotonic()
            if stopping:
                # One process's exit ends all, so wait for the one that saves.
                distributed.summed(torch.tensor(0))
                raise UserError(f"Stopped after iteration {watch.done}, and saved for the next attempt.")
    if not all(weight.isfinite().all() for weight in detector.parameters()):
        diverged("the last iteration left weights that aren't finite")
    return pl.DataFrame(watch.history), time.monotonic() - started


def _images_per_pass(detector: Detector, execution: Execution, device: torch.device) -> int:
    if (free := hardware.free_memory(device)) is None:
        return images_per_pass(detector.recipe, execution.images_per_pass)
    pixels = distributed.least(int(_SHARE_OF_MEMORY * free)) // detector.bytes_per_pixel
    return images_per_pass(detector.recipe, execution.images_per_pass, pixels)


def _within_memory(
    gradients: Gradients, learner: Learner, passes: MicroBatches, loaded: list[MicroBatch], iteration: int
) -> dict[str, Tensor]:
    """If memory runs out, the iteration starts again with half as many images in a pass."""
    while True:
        if len(loaded[0].batch[0]) > passes.per_pass:  # It was loaded before a halving.
            loaded = passes[iteration - passes.start]
        torch.manual_seed(np.random.default_rng([passes.batches.seed, iteration, get_rank()]).integers(2**63))
        try:
            return gradients.accumulate(loaded)
        except torch.OutOfMemoryError:
            if not passes.halve():
                raise
        learner.zero_grad()
        torch.cuda.empty_cache()
        log.info(f"Memory ran out, so a pass now has {passes.per_pass} image(s)")


@contextmanager
def _stop_requests() -> Iterator[Event]:
    """SLURM sends SIGTERM at the time limit and on pre-emption, some seconds before it kills."""
    asked = Event()
    before = {stop: signal.signal(stop, lambda *_: asked.set()) for stop in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield asked
    finally:
        for stop, handler in before.items():
            signal.signal(stop, handler)
