"""Choosing the device and the fast path that it offers. None of this enters an artifact's digest."""

import ctypes
import platform
import warnings
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import cv2
import torch
from mmengine.utils import apply_to

from iodpipe.messages.errors import UserError
from iodpipe.runtime import gpus

PRECISIONS = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # From glibc's malloc.h.


def prepare_device() -> torch.device:
    cv2.setNumThreads(0)  # Its threads would compete with torch's, and with other jobs'.
    if (device := default_device()).type == "cuda":
        return device
    if platform.libc_ver()[0] == "glibc":
        # glibc gives each large tensor back to the kernel, and the next iteration faults it in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
    return device


def default_device() -> torch.device:
    """The CPU only where no GPU is present or asked for."""
    if not (torch.cuda.is_available() or gpus.visible()):
        return torch.device("cpu")
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device="cuda").add(1).item()  # An old card is available, but has no kernels.
    except (RuntimeError, AssertionError) as error:
        build = (
            f"is built for CUDA {torch.version.cuda}" if torch.version.cuda else "is built for the CPU alone"
        )
        raise UserError(
            f"A GPU is present or asked for, but torch can't use it: {str(error).splitlines()[0]}\n"
            f"torch {torch.__version__} {build}, and {gpus.driver()}. Install a torch that fits the card and "
            "its driver, or set CUDA_VISIBLE_DEVICES= to use the CPU."
        ) from None
    return torch.device("cuda")


def has_bf16(device: torch.device) -> bool:
    """Emulated bf16 is slower than fp32, so it doesn't count."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def half_precision(device: torch.device) -> torch.dtype | None:
    """A T4 or a V100 has only fp16, and older cards are no faster in it."""
    if has_bf16(device):
        return torch.bfloat16
    return (
        torch.float16
        if device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 0)
        else None
    )


def free_memory(device: torch.device) -> int | None:
    """In bytes, of a GPU."""
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else None


def describe(device: torch.device) -> str:
    return (
        torch.cuda.get_device_name(device)
        if device.type == "cuda"
        else f"{torch.get_num_threads()} CPU thread(s)"
    )


def loader_threads(device: torch.device) -> int:
    """They feed a GPU; on the CPU they would only take its cores."""
    return torch.get_num_threads() + 1 if device.type == "cuda" else 0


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
