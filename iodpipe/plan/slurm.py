"""What Snakemake's SLURM plugin gets wrong about a job's state."""

import sys
from typing import Any


def fail_preempted_jobs() -> None:
    """The plugin waits for SLURM to resume a pre-empted job, which under PreemptMode=CANCEL it never does.

    A job that is requeued is pending by the next query. One that isn't has failed, and gets its next attempt.
    """
    plugin: Any = sys.modules.get("snakemake_executor_plugin_slurm")
    if not (query := getattr(plugin, "query_job_status", None)):
        return
    preempted: set[str] = set()

    async def query_job_status(*args: Any) -> tuple[dict[str, str] | None, Any]:
        nonlocal preempted
        states, seconds = await query(*args)
        if states is None:
            return states, seconds
        before, preempted = preempted, {job for job, state in states.items() if state == "PREEMPTED"}
        return states | dict.fromkeys(before & preempted, "FAILED"), seconds

    plugin.query_job_status = query_job_status
