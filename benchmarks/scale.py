"""The time and peak memory of whole commands that must answer at once, on generated inputs of COCO's size.

python benchmarks/commands.py
"""

import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from iodpipe.data import tables

ROOT = Path(__file__).parent.parent
IMAGES, CLASSES, CANDIDATES = 118_000, 70, 10_000_000
REPEATS = 5


def write_candidates(file: Path) -> None:
    rng = np.random.default_rng(0)
    names = [f"class {index}" for index in range(CLASSES)]
    corners = np.sort(rng.uniform(0, 640, (CANDIDATES, 2, 2)).astype("f4"), axis=1).reshape(-1, 4)
    rows = pl.DataFrame(corners, tables.CORNERS).with_columns(
        image=pl.format(
            "data/coco/train2017/{}.jpg",
            pl.Series(np.sort(rng.integers(IMAGES, size=CANDIDATES))).cast(pl.String).str.zfill(12),
        ),
        class_name=pl.Series(names).gather(rng.integers(CLASSES, size=CANDIDATES)),
        score=0.05 + 0.95 * rng.random(CANDIDATES) ** 6,
        step=0,
    )
    tables.write(file, tables.shaped(rows, tables.CANDIDATES), names)
    tables.write(
        file.with_name("real.parquet"),
        tables.shaped(rows[::100].with_columns(class_name=pl.lit("new"), score=1), tables.BOXES),
    )


def measure(title: str, *words: str | Path, repeats: int = REPEATS) -> None:
    seconds, peaks = [], []
    for _ in range(repeats):
        started = time.perf_counter()
        child = subprocess.Popen(
            [sys.executable, "-m", *words], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            raise SystemExit(f"{title} failed")
        seconds.append(time.perf_counter() - started)
        peaks.append(usage.ru_maxrss / 2**20)
    print(f"{title:<48}{statistics.median(seconds):>6.2f} s {max(peaks):>6.2f} GiB", flush=True)


def main() -> None:
    # Elsewhere, since a child's peak memory starts from its parent's.
    writer = multiprocessing.get_context("spawn").Process(
        target=write_candidates, args=[Path("found.parquet")]
    )
    writer.start()
    writer.join()
    measure(
        "fit-thresholds, 10 million candidates",
        "iodpipe",
        "fit-thresholds",
        "found.parquet",
        "--out=cuts.parquet",
    )
    measure(
        "union", "iodpipe", "union", "real.parquet", "found.parquet", "cuts.parquet", "--out=step", repeats=1
    )
    inspect = ["iodpipe", "inspect", "step/candidates.parquet"]
    measure("inspect", *inspect)
    measure("inspect --class --min-score", *inspect, "--class=class 7", "--min-score=0.5")
    measure("inspect --image --rows", *inspect, "--image=117999", "--rows")
    measure("inspect --diff", *inspect, "--diff=step/labels.parquet", repeats=1)

    table = ROOT / "experiments/psedet-table-2.yaml"
    seeds = "[0, 1, 2, 3, 4]"
    measure("iodpipe plan, Table 2 with five seeds", "iodpipe", "plan", table, "--set", f"{{seeds: {seeds}}}")
    dry_run = ["snakemake", "--snakefile", ROOT / "Snakefile", "--cores=2", "-n", "--configfile", table]
    measure("snakemake -n, the same", *dry_run, "--config", f"seeds={seeds}", repeats=3)
    measure("iodpipe --help", "iodpipe", "--help")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
