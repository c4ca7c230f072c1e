"""With stand-in devices: names that no driver knows."""

import os
import subprocess
import sys
from itertools import combinations
from pathlib import Path

import pytest

from iodpipe.messages.errors import UserError
from iodpipe.plan.project import Project
from iodpipe.plan.resources import gpus_and_threads
from iodpipe.runtime import gpus
from tests.programs import ROOT

JOB = """
import os, sys, time
from iodpipe.runtime import gpus
with gpus.leased(int(sys.argv[1])):
    print(os.environ["CUDA_VISIBLE_DEVICES"], time.time(), flush=True)
    time.sleep(float(sys.argv[2]))
    print(time.time())
"""


@pytest.fixture(autouse=True)
def machine(here, monkeypatch):
    (here / "nvidia-smi").write_text(
        '#!/bin/sh\nfor i in 0 1 2 3; do echo "GPU $i: Stand-in (UUID: GPU-$i)"; done'
    )
    (here / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{here}:{os.environ['PATH']}")
    monkeypatch.setenv("TMPDIR", str(here))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def job(count, seconds, **variables):
    command = [sys.executable, "-c", JOB, str(count), str(seconds)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | variables)


@pytest.mark.parametrize(
    ("inherited", "names"),
    [(None, list("0123")), ("3, 1", ["3", "1"]), ("", []), ("-1", []), ("GPU-ab,-1,2", ["GPU-ab"])],
)
def test_an_inherited_choice_is_respected(monkeypatch, inherited, names):
    if inherited is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", inherited)
    assert gpus.visible() == names


def test_concurrent_jobs_never_share_a_device_and_use_them_all():
    counts = [1, 2, 1, 1, 3, 1, 2, 1]
    jobs = [job(count, 0.5, CUDA_VISIBLE_DEVICES="5,2,7") for count in counts]
    leases = [
        (set(names.split(",")), float(start), float(stop))
        for names, start, stop in (one.communicate()[0].split() for one in jobs)
    ]
    assert [len(names) for names, *_ in leases] == counts
    assert set.union(*(names for names, *_ in leases)) == {"5", "2", "7"}
    together = [(a[0], b[0]) for a, b in combinations(leases, 2) if a[1] < b[2] and b[1] < a[2]]
    assert together
    assert all(first.isdisjoint(second) for first, second in together)


def test_a_killed_job_frees_its_device():
    with job(4, 600) as first:
        first.stdout.readline()
        with job(1, 0) as second:
            with pytest.raises(subprocess.TimeoutExpired):
                second.wait(1)
            first.kill()
            assert second.communicate(timeout=30)[0].startswith("0 ")


def test_slurm_jobs_that_each_see_a_device_0_dont_wait_for_each_other():
    with job(1, 600, CUDA_VISIBLE_DEVICES="0", SLURM_JOB_ID="1") as first:
        first.stdout.readline()
        assert (
            job(1, 0, CUDA_VISIBLE_DEVICES="0", SLURM_JOB_ID="2").communicate(timeout=30)[0].startswith("0 ")
        )
        first.kill()


def test_more_than_there_are():
    with pytest.raises(UserError, match="only 4"), gpus.leased(5):
        pass


@pytest.mark.parametrize(
    ("config", "local", "expected"),
    [
        ({}, True, {"train": (1, 8), "label": (1, 8)}),
        ({"recipe": "paper"}, True, {"train": (4, 32), "label": (1, 8)}),
        ({"recipe": "paper", "images_per_pass": 16}, True, {"train": (1, 8), "label": (1, 8)}),
        ({"gpus_per_training": 8, "threads": 2}, True, {"train": (4, 8), "label": (1, 2)}),
        ({"recipe": "paper"}, False, {"train": (1, 8), "label": (1, 8)}),
        ({"gpus_per_training": 8}, False, {"train": (8, 64), "label": (1, 8)}),
    ],
)
def test_the_gpus_and_threads_of_a_job_on_32_cores(config, local, expected):
    config = {"data": {"train": {"scenes": 9}}, "steps": "2+2"} | config
    project = Project(config, Path("my.yaml"))
    machine = (32, 4) if local else (None, 0)
    asked = {
        job.stage: gpus_and_threads(job, project.config, *machine)
        for job in project.jobs.values()
        if job.stage in expected
    }
    assert asked == expected


def test_a_gpu_that_torch_cant_use_stops_the_job_and_0_gpus_is_the_cpu(monkeypatch):
    import torch

    from iodpipe.runtime import hardware

    if torch.cuda.is_available():
        pytest.skip("this GPU works")
    with pytest.raises(UserError, match=r"(?s)torch can't use it.*card and driver: GPU 0: Stand-in"):
        hardware.prepare_device()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with gpus.leased(0):
        assert hardware.prepare_device().type == "cpu"


def test_a_gpus_loader_has_a_thread_for_each_core(monkeypatch):
    import torch

    from iodpipe.runtime import hardware

    monkeypatch.setattr(torch, "get_num_threads", lambda: 32)
    assert hardware.loader_threads(torch.device("cuda")) > 32


def test_without_flock_a_killed_job_still_frees_its_device(here):
    (here / "sitecustomize.py").write_text(
        "import errno, fcntl\nfrom iodpipe.storage import locks\n"
        "def flock(*_): raise OSError(errno.ENOSYS, 'no flock')\n"
        "fcntl.flock, locks.LEASE_SECONDS = flock, 1\n"
    )
    paths = os.pathsep.join([str(here), str(ROOT)])
    with job(4, 600, PYTHONPATH=paths) as first:
        first.stdout.readline()
        with job(1, 0, PYTHONPATH=paths) as second:
            with pytest.raises(subprocess.TimeoutExpired):
                second.wait(2.5)
            assert list(here.rglob("*.lease"))
            first.kill()
            assert second.communicate(timeout=30)[0][0] in "0123"
