"""A made-up experiment of 80 classes, 5 steps, 8 methods and 2 seeds, whose models never existed."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
from PIL import Image
from safetensors.numpy import save_file

from iodpipe.config.metrics import METRICS
from iodpipe.config.public import PUBLIC
from iodpipe.data import tables
from iodpipe.data.dataset import Dataset
from iodpipe.detectors.card import CARD, HISTORY, PROTOTYPES, Card
from iodpipe.plan.project import Project
from iodpipe.report.view import publish
from tests.stages import call

HOSTILE = ["<img src=x onerror=alert(1)>", "</script></svg>$\\frac{$", '=HYPERLINK("x") & 50%', "猫 ü"]
CLASSES = HOSTILE + PUBLIC["coco2017"].classes[4:]
METHODS = [
    "finetune",
    "pseudo",
    "pseudo+spatial",
    "psedet",
    "mixture",
    {"name": "my_fachd", "preset": "fachd"},
    "psedet+fachd",
    "joint",
]


def publish_large(rng):
    """Fills the store with what each job's readers need. Noise makes the largest pictures."""
    paths = [f"<b>{index}\"'.png" for index in range(24)]
    for path in paths:
        Image.fromarray(rng.integers(256, size=(360, 360, 3), dtype=np.uint8)).save(path)
    corners = np.sort(rng.uniform(0, 360, (4000, 2, 2)), axis=1).reshape(-1, 4)
    boxes = pl.DataFrame(corners, tables.CORNERS).with_columns(
        image=rng.choice(paths, 4000),
        class_name=rng.choice(CLASSES, 4000),
        score=rng.random(4000) ** 3,
        step=0,
    )
    boxes = boxes.with_columns(
        quality="score",
        threshold=0.4,
        kept=pl.col("score") > 0.4,
        source=pl.lit("pseudo"),
        role=pl.lit("target"),
    )
    truth = tables.shaped(
        boxes[:100].with_columns(area=1, crowd=False, difficult=False, score=1), tables.ANNOTATIONS
    )
    groups = [CLASSES[:40], *(CLASSES[at : at + 10] for at in range(40, 80, 10))]

    config = {
        "data": {"train": "a", "val": "b"},
        "steps": groups,
        "methods": METHODS,
        "detector": "faster_rcnn",
        "seeds": [0, 1],
    }
    project = Project(config, Path("large.yaml"))
    made = {"seconds": 99, "hardware": "none", "torch": "0", "version": "0"}
    card = Card(
        detector="faster_rcnn",
        groups=groups,
        recipe=project.config.train,
        assigner="max_iou",
        seed=0,
        provenance=made,
    )
    assessed, waiting = None, []
    for job in project.jobs.values():
        if job.stage == "ingest":
            Dataset(pl.DataFrame({"image": paths, "width": 360, "height": 360}), truth, CLASSES).save(job.out)
        elif job.stage in ("split", "fit-thresholds"):
            tables.write(job.out if job.out.suffix else job.out / "labels.parquet", boxes[:9], CLASSES)
        elif job.stage == "union":
            tables.write(
                job.out / "candidates.parquet",
                boxes.filter(pl.col("class_name").is_in(CLASSES[:70])),
                CLASSES[:70],
            )
            tables.write(job.out / "labels.parquet", boxes.filter("kept"), CLASSES)
        elif job.stage == "gather":
            known = CLASSES[: 40 + 10 * int(job.title[-1])] if "step" in job.title else CLASSES
            rows = pl.concat([boxes[:100].sample(60, seed=int(rng.integers(99))), boxes.sample(600, seed=1)])
            tables.write(job.out, rows.filter(pl.col("class_name").is_in(known)), known)
        elif job.stage == "evaluate":
            rows = [(name, metric, rng.uniform(20, 60)) for name in CLASSES for metric in METRICS]
            tables.write(job.out, pl.DataFrame(rows, tables.SCORES, orient="row"))
        elif job.stage == "interference":
            rows = [(name, "FalseNew", rng.uniform(0, 0.1)) for name in CLASSES[40:]]
            tables.write(job.out, pl.DataFrame(rows, tables.SCORES, orient="row"))
        elif job.stage == "assess" and "step 4" in job.title and not assessed:
            call(*(word for word in project.command(job) if not word.startswith("--previous")))
            assessed = job.out
        elif job.stage == "assess":
            waiting.append(job.out)
        elif job.stage == "latency":
            tables.write(
                job.out,
                pl.DataFrame({"side": ["before", "after"], "ms": 9.0, "MB": 50.0, "hardware": "none"}),
            )
        elif job.out.name == "model":
            tables.write(
                job.out / HISTORY, pl.DataFrame({"iteration": np.arange(9000), "loss": rng.random(9000)})
            )
            (job.out / CARD).write_text(card.model_dump_json())
            if job.stage == "replay":
                ones = {name: np.ones(80) for name in ("drifts", "radii", "compensations")}
                save_file(ones | {"classes": np.arange(80)}, job.out / PROTOTYPES)
    for out in waiting:
        shutil.copytree(assessed, out)
    publish(project.manifest, project.folder)
    return project.folder
