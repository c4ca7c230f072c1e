"""Choosing the device and the fast path that it offers. None of this enters an artifact's digest."""

import ctypes
import platform
import signal
from typing import Any

import cv2
import torch
from torch.utils.data import DataLoader, Dataset

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # From glibc's malloc.h.


def prepare_device() -> torch.device:
    cv2.setNumThreads(0)  # Its threads would compete with torch's, and with other jobs'.
    if torch.cuda.is_available():
        return torch.device("cuda")
    if platform.libc_ver()[0] == "glibc":
        # glibc gives each large tensor back to the kernel, and the next iteration faults it in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
    return torch.device("cpu")


def has_bf16(device: torch.device) -> bool:
    """Emulated bf16 is slower than fp32, so it doesn't count."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def describe(device: torch.device) -> str:
    return (
        torch.cuda.get_device_name(device)
        if device.type == "cuda"
        else f"{torch.get_num_threads()} CPU thread(s)"
    )


def loader_workers(device: torch.device) -> int:
    """Workers feed a GPU; on the CPU they would only take its cores."""
    return min(8, torch.get_num_threads()) if device.type == "cuda" else 0


def loader(batches: Dataset[Any], device: torch.device) -> DataLoader[Any]:
    """Load ready-made batches in order."""
    on_gpu, workers = device.type == "cuda", loader_workers(device)
    # Polars's threads, which have run by now, don't survive a fork.
    context = "spawn" if workers else None
    return DataLoader(
        batches,
        None,
        num_workers=workers,
        pin_memory=on_gpu,
        multiprocessing_context=context,
        worker_init_fn=_outlive_a_stop,
        generator=torch.Generator(),  # It would draw from the model's.
    )


def _outlive_a_stop(_worker: int) -> None:
    """SLURM and Ctrl-C signal every process, and a worker's death would end a training before it saves."""
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: signal.alarm(25))
