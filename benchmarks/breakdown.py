"""How near training comes to the machine's rate of matrix products, and where its time goes.

python -m benchmarks.breakdown [gfl faster_rcnn deformable_detr] [--recipe paper] [--source COCO.json]
"""

import argparse
import re
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import training
from benchmarks.case import Case
from iodpipe.data import scenes, tables
from iodpipe.detectors import folder
from iodpipe.detectors.registry import OWN_DETECTORS
from iodpipe.runtime import hardware
from iodpipe.training.batches import Batches
from iodpipe.training.train import Start

# The first pattern that a kernel's name matches decides.
KINDS = {
    "sampling": "grid_sampl|roi_align|embedding_bag|nms",
    "products": "conv(?!ert)|mm$|gemm|xmma|nvjet|cutlass|cudnn|fprop|wgrad|dgrad|attention",
    "norms": "norm|moments|fusedparams|internalgrad|gammabeta",
    "optimiser": "fused_|foreach|multi_tensor",
    "copies": "copy|cat|clone|fill|memcpy|memset",
    "other kernels": "",
}


def matmul_rate(device: torch.device) -> float:
    """FLOP/s, in the precision that training takes here."""
    side, kind = (
        8192 if device.type == "cuda" else 2048,
        torch.bfloat16 if hardware.has_bf16(device) else torch.float32,
    )
    matrix = torch.randn(side, side, device=device, dtype=kind)
    return 2 * side**3 / min(_seconds(lambda: matrix @ matrix) for _ in range(8))


def _seconds(work: Callable[[], object]) -> float:
    started = _now()
    work()
    return _now() - started


def _now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def _operations(case: Case, model: Path, device: torch.device) -> float:
    """Of the first epoch's mean iteration. The fp32 path's kernels are all known to torch's counter."""
    card, detector = folder.load(model)
    batches = Batches(tables.read(case.labels, tables.LABELS).rows, card.classes, card.recipe, 0)
    pixels, sizes, targets = batches[0]
    with FlopCounterMode(display=False) as counter:
        losses = (
            detector.to(device)
            .train()
            .loss(pixels.to(device), sizes.to(device), targets._make(part.to(device) for part in targets))
        )
        sum(losses.values()).backward()
    mean = sum(batches[index][0].numel() for index in range(batches.per_epoch)) / batches.per_epoch
    return counter.get_total_flops() * mean / pixels.numel()


def break_down(case: Case, device: torch.device, rate: float, kernels: int) -> None:
    """After a warm-up, one stretch of whole epochs is timed and another profiled."""
    model, gpu = case.model("first", case.classes), device.type == "cuda"
    stretch = len(case.paths) // case.settings.train.batch_size * (4 if gpu else 1)
    activity = torch.profiler.ProfilerActivity
    profile, moments, done = (
        torch.profiler.profile(activities=[activity.CUDA if gpu else activity.CPU]),
        [],
        0,
    )

    def tick() -> None:
        nonlocal done
        if (done := done + 1) % stretch == 0:
            moments.append(_now())
        if done == 3 * stretch:
            profile.start()
        if done == 4 * stretch:
            profile.stop()
            raise InterruptedError

    with suppress(InterruptedError):
        training.ours(case, Start(model), None, tick)
    seconds = (moments[2] - moments[1]) / stretch
    spent = Counter(
        {
            event.key: (event.self_device_time_total if gpu else event.self_cpu_time_total) / 1e6 / stretch
            for event in profile.key_averages()
        }
    )
    shares: Counter[str] = Counter()
    whole = max(spent.total(), seconds if gpu else (moments[3] - moments[2]) / stretch)
    for name, own in spent.items():
        shares[next(kind for kind, pattern in KINDS.items() if re.search(pattern, name.lower()))] += (
            own / whole
        )
    shares["idle" if gpu else "loading and Python"] = 1 - shares.total()
    reached = _operations(case, model, device) / seconds
    title = f"{case.settings.detector} {case.settings.recipe}"
    print(f"{title}: {1000 * seconds:.1f} ms, {reached / 1e12:.3g} TFLOP/s, {reached / rate:.0%} of the rate")
    print("   ", ", ".join(f"{kind} {share:.0%}" for kind, share in shares.most_common()), flush=True)
    for name, own in spent.most_common(kernels):
        print(f"{1000 * own:>10.2f} ms  {name[:150]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("detectors", nargs="*", default=OWN_DETECTORS)
    parser.add_argument("--recipe", nargs="+", default=["small"], choices=["small", "paper"])
    parser.add_argument("--source", type=Path, help="by default, generated scenes")
    parser.add_argument("--kernels", type=int, default=0, help="list this many of the slowest")
    given, device = parser.parse_args(), hardware.prepare_device()
    warnings.simplefilter("ignore")
    rate = matmul_rate(device)
    print(f"{hardware.describe(device)}: matrix products run at {rate / 1e12:.3g} TFLOP/s")
    with tempfile.TemporaryDirectory() as scratch:
        if not given.source:
            scenes.generate(Path(scratch), 48, 640, 0)
        for recipe in given.recipe:
            batch, images = (None, 48) if recipe == "small" else (4, 4) if device.type == "cuda" else (2, 2)
            for detector in given.detectors:
                source = given.source or Path(scratch, "annotations.json")
                case = Case.make(
                    Path(scratch, f"{detector}-{recipe}"), source, detector, recipe, batch, images
                )
                break_down(case, device, rate, given.kernels)


if __name__ == "__main__":
    main()
