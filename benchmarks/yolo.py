"""A YOLOv8n that Ultralytics trains from random weights for a given time, on one of our label tables.

python -m benchmarks.yolo LABELS.parquet VAL OUT --minutes 10 --size 384

It is scored as our models are, and OUT/weights/last.pt can be an experiment's `start`.
Run it on a quiet machine: Ultralytics takes every core, and beside another job is ten times as slow.
"""

import argparse
import os
from pathlib import Path

import polars as pl

from iodpipe.config.views import USUAL_OUTPUT
from iodpipe.data.dataset import Dataset
from iodpipe.data.readers import read_listing
from iodpipe.evaluation.score import score
from iodpipe.exchange import adopt
from iodpipe.inference.detect import detect
from iodpipe.inference.latency import measure

BATCH = 8


def main(labels: Path, val: Path, out: Path, minutes: float, size: int) -> None:
    os.environ.setdefault("YOLO_OFFLINE", "true")
    from ultralytics import YOLO

    from iodpipe.cli.export import export

    out = out.absolute()
    export(labels, out / "data", to="yolo")
    # By default it would add up 64 images for each step, which leaves a short run too few steps.
    budget = {"time": minutes / 60, "imgsz": size, "batch": BATCH, "nbs": BATCH, "workers": 0, "cache": "ram"}
    quiet = {"val": False, "plots": False, "amp": False, "pretrained": False, "exist_ok": True}
    YOLO("yolov8n.yaml").train(
        data=out / "data/data.yaml", project=out.parent, name=out.name, **budget, **quiet
    )

    weights, truth = out / "weights/last.pt", Dataset.from_listing(read_listing(val), check_images=False)
    (out / "model").mkdir()
    adopt.from_library(adopt.read(weights, "ultralytics", None, None), weights, out / "model")
    found = detect(out / "model", truth.images["image"].to_list(), USUAL_OUTPUT)
    scores = score(truth, found.rows).filter(pl.col("class_name").is_in(found.classes))
    print(
        scores.filter(pl.col("metric").is_in(["AP", "AP50"])).group_by("metric").agg(pl.col("value").mean())
    )
    print(measure({"YOLOv8n": out / "model"}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("labels", "val", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--size", type=int, default=384)
    main(**vars(parser.parse_args()))
