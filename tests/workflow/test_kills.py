import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import polars as pl
import pytest

from tests.programs import snakemake, snakemake_command
from tests.samples import LEARNING, TINY

CONFIG = {
    "data": {"train": {"scenes": 40, "size": 96}, "val": {"scenes": 8, "size": 96}},
    "steps": "2+2",
    "train": TINY | LEARNING | {"epochs": 10},
    "threads": 1,
    "shard_size": 20,
    "checkpoint_minutes": 0.005,
}


def detections():
    return [pl.read_parquet(f"results/my/best/seed0/step{step}/detections.parquet").rows() for step in (0, 1)]


@pytest.mark.slow
def test_a_pipeline_killed_at_random_moments_ends_as_an_undisturbed_one(here, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    started = time.monotonic()
    snakemake(here, CONFIG)
    whole, expected = time.monotonic() - started, detections()
    assert all(expected)
    shutil.rmtree("results")

    rng = random.Random(kills := 20)
    while kills:
        with Path("log.txt").open("w") as log:
            run = subprocess.Popen(
                snakemake_command(here, CONFIG), stdout=log, stderr=log, start_new_session=True
            )
        try:
            assert run.wait(whole * rng.uniform(0.02, 0.4)) == 0, Path("log.txt").read_text()
        except subprocess.TimeoutExpired:
            os.killpg(run.pid, signal.SIGKILL)
            run.wait()
            kills -= 1
            snakemake(here, CONFIG, "--unlock")
        else:  # It has finished in spite of the kills so far. The rest get a fresh run.
            assert detections() == expected
            shutil.rmtree("results")
    snakemake(here, CONFIG)
    assert detections() == expected
    assert not list(Path("results/_store").glob("*/*/.*checkpoints"))
