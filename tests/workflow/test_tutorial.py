import json
import os
import shutil
import sys
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

import iodpipe
from iodpipe.data.scenes import CLASSES
from tests.programs import blocks, run
from tests.samples import make_scenes, read


def write_yolo(folder, data, classes):
    (folder / "labels").mkdir()
    (folder / "data.yaml").write_text(f"names: {classes}")
    for image, name, x1, y1, x2, y2, width, height in (
        data.boxes.join(data.images, on="image")
        .select("image", "class_name", "x1", "y1", "x2", "y2", "width", "height")
        .rows()
    ):
        if name in classes:
            with (folder / "labels" / f"{Path(image).stem}.txt").open("a") as file:
                print(
                    classes.index(name),
                    (x1 + x2) / 2 / width,
                    (y1 + y2) / 2 / height,
                    (x2 - x1) / width,
                    (y2 - y1) / height,
                    file=file,
                )


@pytest.mark.slow
def test_the_tutorial_as_written(here, real_data):
    content = json.loads((real_data / "coco-50/annotations/instances_train2017.json").read_text())
    cars = sorted({box["image_id"] for box in content["annotations"] if box["category_id"] == 3})
    kept = {*cars[:3], *(image["id"] for image in content["images"][:5])}
    content["images"] = [image for image in content["images"] if image["id"] in kept]
    content["annotations"] = [box for box in content["annotations"] if box["image_id"] in kept]
    Path("old").mkdir()
    for image in content["images"]:
        shutil.copy(real_data / "coco-50/train2017" / image["file_name"], "old")
    Path("old/val.json").write_text(json.dumps(content))
    batch = make_scenes(here / "march/images", 40, seed=1)
    write_yolo(here / "march", read(batch), CLASSES[3:5])
    batch.unlink()
    make_scenes(here / "photos", 2, seed=2)
    before = {path: path.stat().st_mtime_ns for path in Path("march").rglob("*")}

    activated = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    shown = [
        run(["bash", "-e", "-c", commands], env=activated) for commands in blocks("docs/tutorial.md", "sh")
    ]
    assert "Verdict: " in shown[1].stdout
    scope = {}
    for code in blocks("docs/tutorial.md", "python"):
        exec(code, scope)
    assert scope["table"].equals(pd.read_parquet("found.parquet"))
    assert scope["facts"]["classes"] == ["person", "car", *CLASSES[3:5]]
    best = iodpipe.load("results/warehouse/best/seed0/step1/model").predict("photos/000000.jpg").iloc[0]
    assert scope["boxes"][0] == pytest.approx(list(best[["x1", "y1", "x2", "y2"]]), abs=1)
    assert scope["scores"][0] == pytest.approx(best["score"], abs=0.02)
    assert all(Path(name).exists() for name in ("labels.png", "drawn/000001.jpg", "review.json"))
    assert before == {path: path.stat().st_mtime_ns for path in Path("march").rglob("*")}

    last = pl.read_parquet("results/warehouse/metrics.parquet").filter(level="summary")
    assert last.filter(scope="new", metric="AP50", step=1)["value"].item() > 40
    old = last.filter(metric="AP50", scope="old", step=1)["value"].item()
    assert old == pytest.approx(last.filter(metric="AP50", scope="all", step=0)["value"].item(), abs=0.5)
