"""Against the plugin's own functions, with no cluster."""

import asyncio
from types import SimpleNamespace

import pytest
import snakemake_executor_plugin_slurm as plugin
from snakemake_executor_plugin_slurm.utils import set_gres_string

from iodpipe.plan import slurm
from iodpipe.plan.rules import StageRule
from iodpipe.stages import STAGES


class Resources(dict):
    __getattr__ = dict.get


@pytest.mark.parametrize(("stage", "gpus", "nodes"), [("ingest", "", None), ("train", " --gpus=a100:4", 1)])
def test_a_default_gpu_model_reaches_only_gpu_jobs_and_those_take_one_node(stage, gpus, nodes):
    own = StageRule(SimpleNamespace(order=lambda _: {"gpus": 4}), STAGES[stage], set()).resources
    values = {key: value(SimpleNamespace(job="")) if callable(value) else value for key, value in own.items()}
    assert set_gres_string(SimpleNamespace(resources=Resources({"gpu_model": "a100"} | values))) == gpus
    assert values.get("nodes") == nodes


def test_a_job_that_stays_preempted_has_failed_and_one_that_is_requeued_has_not(monkeypatch):
    answers = iter([{"1": "PREEMPTED", "2": "PREEMPTED"}, None, {"1": "PREEMPTED", "2": "PENDING"}])

    async def query(*_):
        return next(answers), 0

    monkeypatch.setattr(plugin, "query_job_status", query)
    slurm.fail_preempted_jobs()
    first, _, last = (asyncio.run(plugin.query_job_status("squeue", None))[0] for _ in range(3))
    assert (first["1"], last) == ("PREEMPTED", {"1": "FAILED", "2": "PENDING"})
