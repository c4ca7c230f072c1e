"""A sum over the processes of one training. mmengine's would take it to the CPU, and wait for the GPU."""

import torch
import torch.distributed as dist
from torch import Tensor


def summed(values: Tensor) -> Tensor:
    """All the processes must call this. It has no gradient."""
    values = values.detach().clone()
    if dist.is_initialized():
        dist.all_reduce(values)
    return values


def least(value: int) -> int:
    """Of all the processes, which must all call this."""
    found = torch.tensor(value)
    if dist.is_initialized():
        dist.all_reduce(found, dist.ReduceOp.MIN)
    return int(found)
