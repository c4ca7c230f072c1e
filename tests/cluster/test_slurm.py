"""On the one-node cluster of scripts/with_slurm.sh: `make test-slurm`."""

import os
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest

from tests.programs import ROOT, iodpipe, snakemake, wait_for
from tests.samples import TINY, TINY_RCNN, some

pytestmark = [
    pytest.mark.slurm,
    pytest.mark.skipif("IODPIPE_TEST_SLURM" not in os.environ, reason="needs scripts/with_slurm.sh"),
]

DATA = {"train": {"scenes": 24, "size": 96}, "val": {"scenes": 8, "size": 96}}
# This cluster has no accounting, and its jobs take seconds.
SITE = "--slurm-status-command=squeue --slurm-no-account --slurm-init-seconds-before-status-checks=1"


def on_cluster(folder, config):
    return snakemake(
        folder,
        config,
        "--profile",
        ROOT / "slurm",
        *SITE.split(),
        "--retries=1",
        "--seconds-between-status-checks=1",
        cores=None,
    )


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def submitted(folder):
    lines = run("scontrol", "show", "job", "--oneliner").splitlines()
    jobs = [dict(re.findall(r"(\S+?)=(\S*)", line)) for line in lines]
    return [
        job | {"rule": re.match(r"rule_(\w+?)_wildcards", job["Comment"])[1]}
        for job in jobs
        if job.get("WorkDir") == str(folder)
    ]


@pytest.mark.slow
def test_both_papers_methods_run_with_the_resources_of_their_rules_whatever_becomes_of_the_config(here):
    config = {
        "data": DATA,
        "steps": "2+1",
        "detector": "faster_rcnn",
        "train": TINY_RCNN,
        "methods": ["psedet", "fachd"],
        "threads": 1,
    }
    with ThreadPoolExecutor() as pool:
        running = pool.submit(on_cluster, here, config)
        wait_for(lambda: submitted(here) or running.done())
        Path("my.yaml").write_text("steps: [half edited")
        running.result()

    metrics = pl.read_parquet("results/my/metrics.parquet")
    assert set(metrics.filter(step=1)["method"]) == {"psedet", "fachd"}
    jobs = submitted(here)
    assert {job["JobState"] for job in jobs} == {"COMPLETED"}
    asked = {
        (job["rule"], job.get("TresPerJob"), job["NumCPUs"], job["MinMemoryNode"], job["TimeLimit"])
        for job in jobs
    }
    gpu = "gres:gpu:1"
    assert asked == {
        ("ingest", None, "1", "4000M", "02:00:00"),
        ("train", gpu, "1", "16000M", "1-00:00:00"),
        ("train_intermediate", gpu, "1", "16000M", "1-00:00:00"),
        ("label", gpu, "1", "12000M", "04:00:00"),
        ("teacher_targets", gpu, "1", "12000M", "04:00:00"),
        ("prototypes", gpu, "1", "16000M", "04:00:00"),
        ("drift", gpu, "1", "16000M", "04:00:00"),
        ("replay", None, "1", "8000M", "00:30:00"),
        ("predict", gpu, "1", "12000M", "02:00:00"),
        ("latency", gpu, "1", "12000M", "00:10:00"),
    }


@pytest.mark.parametrize("gpus", some(1, 2))
def test_a_training_that_hits_its_time_limit_saves_and_continues(here, gpus):
    config = {
        "data": DATA,
        "steps": "2",
        "train": TINY | {"epochs": 30},
        "threads": 1,
        "gpus_per_training": gpus,
        "tensorboard": True,
    }
    with ThreadPoolExecutor() as pool:
        running = pool.submit(on_cluster, here, config)
        wait_for(
            lambda: running.done() or any(b"loss" in file.read_bytes() for file in here.rglob("events.*")),
            300,
        )
        (job,) = (job["JobId"] for job in submitted(here) if job["rule"] == "train")
        # SLURM looks at the clock twice a minute. Until then, hold the job still; its signal wakes it.
        for pid in re.findall(r"^(\d+)", run("scontrol", "listpids", job), re.MULTILINE):
            if re.search("iodpipe\0|multiprocessing", Path(f"/proc/{pid}/cmdline").read_text()):
                os.kill(int(pid), signal.SIGSTOP)
        assert re.search(r"running +train base", iodpipe("status").stdout)
        run("scontrol", "update", f"JobId={job}", "EndTime=now")
        running.result()

    attempts = [job for job in submitted(here) if job["rule"] == "train"]
    assert [(job["JobState"], job["TresPerJob"]) for job in attempts] == [
        (state, f"gres:gpu:{gpus}") for state in ("TIMEOUT", "COMPLETED")
    ]
    assert {job["NumNodes"] for job in attempts} == {"1"}
    (log,) = Path("results/_store/train").glob("*/log.txt")
    # No checkpoint was due yet, so this one was saved on the signal.
    assert int(re.search(r"Resuming after iteration (\d+)", log.read_text())[1]) >= 10
    assert ("2 × " in log.read_text()) == (gpus == 2)


def test_the_script_leaves_a_slurm_that_exists_alone():
    before = Path("/etc/slurm/slurm.conf").read_text()
    second = subprocess.run([ROOT / "scripts/with_slurm.sh", "true"], capture_output=True, text=True)
    assert (second.returncode, "stays untouched" in second.stderr) == (1, True)
    assert Path("/etc/slurm/slurm.conf").read_text() == before
    assert "idle" in run("sinfo")
