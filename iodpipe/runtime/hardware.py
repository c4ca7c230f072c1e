"""Choosing the device and the fast path that it offers. None of this enters an artifact's digest."""

import ctypes
import os
import platform
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import cv2
import torch
from mmengine.utils import apply_to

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


def replays_graphs(device: torch.device) -> bool:
    """Only on request, since they are untested on a real GPU."""
    return device.type == "cuda" and os.environ.get("IODPIPE_CUDA_GRAPHS") == "1"


def describe(device: torch.device) -> str:
    return (
        torch.cuda.get_device_name(device)
        if device.type == "cuda"
        else f"{torch.get_num_threads()} CPU thread(s)"
    )


def loader_threads(device: torch.device) -> int:
    """They feed a GPU; on the CPU they would only take its cores."""
    return min(8, torch.get_num_threads() + 1) if device.type == "cuda" else 0


def loader(batches: Any, device: torch.device) -> Iterator[Any]:
    """Each of the `batches` in order. Decoding frees the GIL, so threads do, which share the labels."""
    if not (threads := loader_threads(device)):
        yield from (batches[index] for index in range(len(batches)))
        return
    gpu = torch.cuda.current_device() if device.type == "cuda" else -1  # A new thread would take GPU 0.

    def load(index: int) -> Any:
        with torch.cuda.device(gpu):
            return apply_to(
                batches[index], lambda part: gpu >= 0 and torch.is_tensor(part), torch.Tensor.pin_memory
            )

    with ThreadPoolExecutor(threads) as pool:
        ahead: deque[Future[Any]] = deque()
        for index in range(len(batches)):
            ahead.append(pool.submit(load, index))
            if len(ahead) > threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
