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
from mmengine.utils import apply_to
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from iodpipe import hardware, ranks
from iodpipe.config.execution import Execution, images_per_pass
from iodpipe.detectors.detector import Detector, Learner
from iodpipe.errors import UserError
from iodpipe.progress import log
from iodpipe.training.batches import Batches
from iodpipe.training.checkpoints import Checkpoints
from iodpipe.training.optimisation import optimiser, schedule
from iodpipe.training.passes import Pass, Passes
from iodpipe.training.watch import LossWatch, diverged


def fit(
    learner: Learner,
    detector: Detector,
    batches: Batches,
    execution: Execution,
    checkpoints: Checkpoints | None,
) -> tuple[pl.DataFrame, float]:
    """Run the detector's schedule on the learner's loss. Gives the losses, and all attempts' seconds."""
    device, stepper = next(detector.parameters()).device, optimiser(detector)
    schedulers = schedule(stepper, detector.recipe, batches.per_epoch)
    parts = [detector.model, stepper, *schedulers]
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

    model = shared(learner.train())
    passes = Passes(batches, images_per_pass(detector.recipe, execution.images_per_pass), watch.done)
    saved_at = time.monotonic()
    started = saved_at - state["seconds"]
    with _stop_requests() if checkpoints else nullcontext(Event()) as stop:
        for own in hardware.loader(passes, device):
            torch.manual_seed(np.random.default_rng([batches.seed, watch.done, ranks.own()]).integers(2**63))
            losses = accumulate(model, own, device)
            stepper.step()
            stepper.zero_grad()
            watch.note(losses, stepper.get_lr()["lr"][0])
            for scheduler in schedulers:
                scheduler.step()

            stopping = bool(ranks.summed(torch.tensor(int(stop.is_set())))) and watch.done < len(batches)
            due = time.monotonic() - saved_at >= 60 * execution.checkpoint_minutes
            if checkpoints and ranks.own() == 0 and (stopping or due):
                state = {"watch": watch.state_dict(), "seconds": time.monotonic() - started}
                checkpoints.save(watch.done, state | {"parts": [part.state_dict() for part in parts]})
                saved_at = time.monotonic()
            if stopping:
                ranks.summed(torch.tensor(0))  # One process's exit ends all, so wait for the one that saves.
                raise UserError(f"Stopped after iteration {watch.done}, and saved for the next attempt.")
    if not all(weight.isfinite().all() for weight in detector.parameters()):
        diverged("the last iteration left weights that aren't finite")
    return pl.DataFrame(watch.history), time.monotonic() - started


def shared(learner: Learner) -> Any:
    """The learner, with its gradients averaged over the processes if there are several."""
    return DistributedDataParallel(learner) if ranks.count() > 1 else learner


def accumulate(model: Any, passes: list[Pass], device: torch.device) -> dict[str, Tensor]:
    """Leave an iteration's gradients in the weights, and give its losses."""
    totals: dict[str, Tensor] = {}
    for number, (batch, share, idle) in enumerate(passes, start=1):
        batch = apply_to(batch, torch.is_tensor, lambda part: part.to(device, non_blocking=True))
        with model.no_sync() if ranks.count() > 1 and number < len(passes) else nullcontext():
            losses = model(*batch, idle=idle)
            (share * torch.stack(list(losses.values())).sum()).backward()
        totals = {name: share * loss.detach() + totals.get(name, 0) for name, loss in losses.items()}
    return totals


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
