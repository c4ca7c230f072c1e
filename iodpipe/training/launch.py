"""Running a function in several processes of one machine, under torchrun's launcher."""

import logging
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.elastic.multiprocessing.api import SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.launcher.api import LaunchConfig, elastic_launch

from iodpipe.messages import progress
from iodpipe.messages.errors import UserError, explanation
from iodpipe.storage.files import write_text


def in_processes(count: int, work: Callable[[], None]) -> None:
    """Each takes its own GPU if there are any, and its share of the threads."""
    if count == 1:
        return work()
    if 0 < (gpus := torch.cuda.device_count()) < count:
        raise UserError(
            f"{count} processes need as many GPUs, but there are {gpus}. Lower `gpus_per_training`."
        )
    config = LaunchConfig(
        min_nodes=1,
        max_nodes=1,
        nproc_per_node=count,
        max_restarts=0,
        run_id="iodpipe",
        rdzv_backend="c10d",
        rdzv_endpoint="127.0.0.1:0",
        local_addr="127.0.0.1",
    )
    threads = max(1, torch.get_num_threads() // count)
    with tempfile.TemporaryDirectory() as scratch:
        fault = Path(scratch, "fault")
        logging.disable(logging.ERROR)  # The launcher would tell of a failure in a page of its own.
        try:
            elastic_launch(config, _as_rank)(work, threads, progress.prefix(), fault)
        except (ChildFailedError, SignalException) as error:
            if fault.exists():
                raise UserError(fault.read_text(encoding="utf-8")) from None
            if isinstance(error, SignalException):
                raise UserError(
                    "Stopped by a signal. The next attempt starts from the last checkpoint."
                ) from None
            raise
        finally:
            logging.disable(logging.NOTSET)
    return None


def _as_rank(work: Callable[[], None], threads: int, prefix: str, fault: Path) -> None:
    rank = int(os.environ["LOCAL_RANK"])
    progress.show(prefix, logging.ERROR if rank else logging.INFO)
    torch.set_num_threads(threads)
    if torch.cuda.is_available():
        torch.cuda.set_device(rank)
    dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
    try:
        work()
    except Exception as error:
        if not (message := explanation(error)):
            raise
        write_text(fault, message)
        sys.exit(1)
    dist.destroy_process_group()
