"""Checking that an installation can do its work, by doing a little of it."""

import platform
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

import iodpipe
from iodpipe.detectors.registry import DETECTORS, OWN_DETECTORS
from iodpipe.messages.errors import UserError, explanation
from iodpipe.runtime import gpus
from iodpipe.storage import locks

_PACKAGES = [
    "torch",
    "torchvision",
    "mmdet",
    "mmengine",
    "polars",
    "snakemake",
    "snakemake-executor-plugin-slurm",
]


def examine() -> None:
    failed = 0
    for check in (_packages, _workflow, _images, _devices, _detectors, _folder, _cluster):
        try:
            verdict, finding = "ok", check()
        except Exception as error:  # Whatever is broken, the other checks are still worth having.
            verdict, finding, failed = (
                "FAIL",
                explanation(error) or f"{type(error).__name__}: {error}",
                failed + 1,
            )
        print(f"{verdict:<6}{check.__name__[1:]:<11}{finding}", flush=True)
    if failed:
        raise UserError(f"{failed} check(s) failed.")


def _packages() -> str:
    found = (f"{name} {version(name)}" for name in _PACKAGES)
    return ", ".join([f"iodpipe {iodpipe.__version__}", f"Python {platform.python_version()}", *found])


def _workflow() -> str:
    return str(Path(iodpipe.WORKFLOW).resolve(strict=True))


def _images() -> str:
    import cv2

    return f"OpenCV {cv2.__version__}"


def _devices() -> str:
    import torch

    from iodpipe.runtime import hardware

    hardware.default_device()
    if len(gpus.visible()) > torch.cuda.device_count():
        raise UserError(
            f"There are {len(gpus.visible())} GPU(s), but torch can use {torch.cuda.device_count()}. "
            f"Install a build of torch that fits the driver; this one is for CUDA {torch.version.cuda}."
        )
    devices = [torch.device("cuda", index) for index in range(torch.cuda.device_count())] or [
        torch.device("cpu")
    ]
    return "; ".join(
        f"{hardware.describe(one)}, {hardware.PRECISIONS[hardware.half_precision(one) or torch.float32]}"
        for one in devices
    )


def _detectors() -> str:
    import torch

    from iodpipe.detectors.detector import Detector, Targets
    from iodpipe.runtime import hardware

    device = hardware.prepare_device()
    with device:
        pixels, sizes = torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8), torch.full((2, 2), 64)
        zero, yes = torch.zeros(1, dtype=torch.long), torch.tensor([True])
        targets = Targets(torch.tensor([[8.0, 8, 48, 48]]), zero, yes.float(), yes, ~yes, zero)
    for name in OWN_DETECTORS:
        kind = DETECTORS[name]
        detector = Detector.build(name, kind.recipes["small"], 2, kind.assigners[0]).place(device)
        torch.stack(list(detector.loss(pixels, sizes, targets).values())).sum().backward()
    return f"{', '.join(OWN_DETECTORS)} ran forward and backward on {device.type}"


def _folder() -> str:
    with tempfile.TemporaryDirectory(dir=".") as scratch, locks.lock(Path(scratch, "lock")):
        return f"{Path.cwd()} takes files and locks; {shutil.disk_usage('.').free / 1e9:.0f} GB free"


def _cluster() -> str:
    return (
        "sbatch is here, for --profile slurm"
        if shutil.which("sbatch")
        else "no sbatch, so no --profile slurm here"
    )
