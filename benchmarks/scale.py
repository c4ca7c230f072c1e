"""The time and peak memory of whole commands, on generated inputs of COCO's size or a multiple of it.

python -m benchmarks.scale [--times 10]
"""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import generated

ROOT = Path(__file__).parent.parent
OLD_CLASSES = 70


def write_inputs(images: int) -> None:
    generated.write_images(Path("coco"), images)
    generated.write_coco(Path("coco/train.json"), images)
    generated.write_candidates(Path("found.parquet"), images, OLD_CLASSES)
    generated.write_candidates(Path("few.parquet"), 10)


def measure(title: str, *words: str | Path, repeats: int = 1) -> None:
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


def stages(times: int) -> None:
    # Elsewhere, since a child's peak memory starts from its parent's.
    writer = multiprocessing.get_context("spawn").Process(
        target=write_inputs, args=[times * generated.COCO_IMAGES]
    )
    writer.start()
    writer.join()
    new = [f"--class={name}" for name in generated.NAMES[OLD_CLASSES:]]
    measure("ingest", "iodpipe", "ingest", "coco/train.json", "--out=data")
    measure("split", "iodpipe", "split", "data", *new, "--images=all", "--step=1", "--out=new")
    measure("fit-thresholds", "iodpipe", "fit-thresholds", "found.parquet", "--out=cuts.parquet")
    union = ["iodpipe", "union", "new/labels.parquet", "found.parquet", "cuts.parquet"]
    measure("union", *union, "--out=step")
    measure("union --max-overlap", *union, "--max-overlap=0.5", "--out=other")


def quick_commands() -> None:
    inspect = ["iodpipe", "inspect", "step/candidates.parquet"]
    measure("inspect", *inspect, repeats=3)
    measure("inspect --diff", *inspect, "--diff=step/labels.parquet")
    measure("iodpipe --help", "iodpipe", "--help", repeats=5)
    measure(
        "fit-thresholds, 10 images",
        "iodpipe",
        "fit-thresholds",
        "few.parquet",
        "--out=cuts.parquet",
        repeats=5,
    )
    snakemake = ["snakemake", "--snakefile", ROOT / "Snakefile", "--cores=2", "--configfile"]
    measure(
        "snakemake -n, Table 2 with five seeds",
        *snakemake,
        ROOT / "experiments/psedet-table-2.yaml",
        "-n",
        "--config",
        "seeds=[0,1,2,3,4]",
        repeats=3,
    )
    Path("tiny.yaml").write_text(
        "data: {train: {scenes: 8}, val: {scenes: 8}}\nsteps: 3+3\n"
        "train: {weights: null, epochs: 1, image_size: 64}\n"
    )
    measure("snakemake, a tiny experiment", *snakemake, "tiny.yaml")
    measure("snakemake, the same again", *snakemake, "tiny.yaml", repeats=3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--times", type=int, default=1)
    times = parser.parse_args().times
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        stages(times)
        if times == 1:
            quick_commands()
