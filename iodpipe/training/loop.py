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

from iodpipe.config.execution import Execution, images_per_pass
from iodpipe.detectors.detector import Detector, Learner
from iodpipe.messages.errors import UserError
from iodpipe.messages.progress import log
from iodpipe.runtime import distributed, hardware
from iodpipe.training.batches import Batches
from iodpipe.training.checkpoints import Checkpoints
from iodpipe.training.gradients import Gradients
from iodpipe.training.micro_batches import MicroBatches
from iodpipe.training.optimisation import build_optimizer, schedule
from iodpipe.training.watch import LossWatch, diverged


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
    parts = [detector.model, optimizer, *schedulers]
    state: dict[str, Any] = (checkpoints and checkpoints.latest()) or {
        "parts": [],
        "watch": None,
        "seconds": 0,
    }
    for part, saved in zip(parts, state.pop("parts"), strict=False):
        part.load_state_dict(saved)
    watch = LossWatch(len(batches), state["watch"], execution.tensorboard)
    if watch.done:
        log.info(f"Resuming after iteration {watch.done} of {len(batches)}")

    gradients = Gradients(learner.train(), device, replay=detector.bf16 and hardware.replays_graphs(device))
    per_pass = images_per_pass(detector.recipe, execution.images_per_pass)
    passes = MicroBatches(batches, per_pass, watch.done, padded=gradients.replays)
    weights = [weight for weight in detector.parameters() if weight.requires_grad]
    saved_at = time.monotonic()
    started = saved_at - state["seconds"]
    with _stop_requests() if checkpoints else nullcontext(Event()) as stop:
        for own in hardware.loader(passes, device):
            torch.manual_seed(np.random.default_rng([batches.seed, watch.done, get_rank()]).integers(2**63))
            losses = gradients.accumulate(own)
            if detector.recipe.max_grad_norm:  # mmengine's clipping would wait for the GPU, to log the norm.
                torch.nn.utils.clip_grad_norm_(weights, detector.recipe.max_grad_norm)
            optimizer.step()
            optimizer.zero_grad(set_to_none=not gradients.replays)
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
