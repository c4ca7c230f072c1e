"""Replaying a function's GPU work as CUDA graphs, since Python launches small kernels slower than they run.

A recorded function may neither read a tensor's values nor make one from a Python list, except in a call
that it passes to `on_host`.
"""

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any

import torch
from mmengine.utils import apply_to
from torch import Tensor

MOST_RECORDINGS = 128  # Each keeps a copy of its inputs on the device.

_active: ContextVar["Recording | None"] = ContextVar("recording", default=None)


def is_recording() -> bool:
    return _active.get() is not None


def on_host[Result](function: Callable[..., Result], *args: Any) -> Result:
    """For what no graph can hold. It gives tensors with no gradient, whose shapes follow from the inputs'."""
    recording = _active.get()
    return recording.interrupt(function, args) if recording else function(*args)


class Recording:
    """One call's graphs, with the calls on the host between them. Making it is also its first run."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], pool: Any) -> None:
        self._pool = pool
        self._steps: list[Callable[[], None]] = []
        self._args = _cloned(args)
        self._begin()
        try:
            self._result = function(*self._args)
        finally:
            self._end()

    def interrupt[Result](self, function: Callable[..., Result], args: tuple[Any, ...]) -> Result:
        self._end()
        try:
            result = function(*args)
        finally:
            self._begin()
        self._steps.append(lambda: _overwrite(result, function(*args)))
        return result

    def replay(self, args: tuple[Any, ...]) -> None:
        _overwrite(self._args, args)
        for step in self._steps:
            step()

    def result(self) -> Any:
        """A copy, since all recordings share their memory."""
        return _cloned(self._result)

    def _begin(self) -> None:
        self._graph = torch.cuda.CUDAGraph()
        # Relaxed, since the loader's threads go on pinning memory.
        self._graph.capture_begin(self._pool, capture_error_mode="relaxed")
        _active.set(self)

    def _end(self) -> None:
        _active.set(None)
        self._graph.capture_end()
        self._graph.replay()
        self._steps.append(self._graph.replay)


class Replayed:
    """A function that runs plainly on shapes that are new, and is recorded when it meets them again.

    Besides its arguments it may use only tensors that stay where they are, such as weights and gradients.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._seen: set[Hashable] = set()
        self._recordings: dict[Hashable, Recording] = {}
        self._stream, self._pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()

    def __call__(self, *args: Any) -> Any:
        self._stream.wait_stream(torch.cuda.current_stream())  # The default stream can't be recorded.
        with torch.cuda.stream(self._stream):
            result = self._run(args)
        torch.cuda.current_stream().wait_stream(self._stream)
        return result

    def _run(self, args: tuple[Any, ...]) -> Any:
        key = repr(apply_to(args, torch.is_tensor, lambda part: part.shape))
        if key in self._recordings:
            self._recordings[key].replay(args)
        elif key in self._seen and len(self._recordings) < MOST_RECORDINGS and _has_room():
            self._recordings[key] = Recording(self._function, args, self._pool)
        else:
            self._seen.add(key)
            return self._function(*args)
        return self._recordings[key].result()


def _has_room() -> bool:
    """Graphs can't use the memory that plain runs have cached, and must leave them room for larger shapes."""
    return torch.cuda.mem_get_info()[0] > 2 * torch.cuda.max_memory_allocated()


def _cloned(tensors: Any) -> Any:
    return apply_to(tensors, torch.is_tensor, Tensor.clone)


def _overwrite(old: Any, new: Any) -> None:
    sources: list[Tensor] = []
    apply_to(new, torch.is_tensor, sources.append)
    apply_to(old, torch.is_tensor, lambda part: part.copy_(sources.pop(0)))
