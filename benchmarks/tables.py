"""Threshold fitting beside scikit-learn, and evaluation beside pycocotools, from files to their results.

python -m benchmarks.tables
"""

import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import generated
from benchmarks.turns import Pace, Tick, compare
from iodpipe.data import tables
from iodpipe.evaluation.metrics import by_scope
from iodpipe.evaluation.score import score_files
from iodpipe.methods.pseudo_labels.settings import Selector
from iodpipe.methods.pseudo_labels.thresholds import fit_thresholds

QUEUE = 100


def kmeans_per_image_and_class(file: Path) -> None:
    """PseDet's Algorithm 1, as it is written."""
    from sklearn.cluster import KMeans

    queues: dict[str, np.ndarray] = {}
    for (_, name), rows in pl.read_parquet(file).partition_by("image", "class_name", as_dict=True).items():
        queue = queues[name] = np.r_[queues.get(name, np.zeros(QUEUE)), rows["score"]][-QUEUE:]
        fit = KMeans(2).fit(queue[:, None])
        queue[fit.labels_ == fit.cluster_centers_.argmax()].min()


def our_thresholds(file: Path, selector: Selector) -> None:
    fit_thresholds(tables.read(file, tables.BOXES), selector)


def pycocotools_once(truth: Path, found: Path) -> None:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    wanted = COCO(truth)
    scorer = COCOeval(wanted, wanted.loadRes(str(found)), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()


def our_scopes(truth: Path, found: Path) -> None:
    by_scope(score_files([truth], found), [generated.NAMES[:40], generated.NAMES[40:]])


def _repeat(work: Callable[[], None], tick: Tick) -> None:
    while True:
        work()
        tick()


def show(title: str, **works: Callable[[], None]) -> None:
    """Against the first."""
    timings = compare({name: partial(_repeat, work) for name, work in works.items()}, Pace(1, 0, 3, 1, 0.5))
    baseline = next(iter(timings.values())).seconds
    for name, (seconds, peak) in timings.items():
        print(
            f"{title:<26}{name:<13}{1000 * seconds:>9.1f} ms {baseline / seconds:>7.1f}x {peak:>5.1f} GiB",
            flush=True,
        )


def main(folder: Path) -> None:
    truth, found, results = folder / "truth.json", folder / "found.parquet", folder / "found.json"
    for images in (50, 500):
        generated.write_candidates(found, images)
        show(
            f"thresholds, {images} images",
            sklearn=partial(kmeans_per_image_and_class, found),
            queue=partial(our_thresholds, found, Selector(queue=QUEUE)),
            default=partial(our_thresholds, found, Selector()),
        )
    for images in (100, 5000):
        generated.write_coco(truth, images)
        rows = generated.detections(images)
        tables.write(found, generated.as_table(rows, folder), generated.NAMES)
        results.write_text(json.dumps(rows.to_dicts()))
        show(
            f"evaluation, {images} images",
            pycocotools=partial(pycocotools_once, truth, results),
            parquet=partial(our_scopes, truth, found),
            json=partial(our_scopes, truth, results),
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
