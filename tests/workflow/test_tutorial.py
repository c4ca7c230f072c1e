import os
import sys
from pathlib import Path

import pandas as pd
import polars as pl
from PIL import Image

from iodpipe.data.scenes import CLASSES
from tests.exchange.checkpoints import train_with_stock_runner, write_config
from tests.programs import blocks, run
from tests.samples import LEARNING, TINY, edit_json, make_batch, make_scenes, read
from tests.stages import run_plan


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


def test_the_tutorial_as_written(here, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(elsewhere := tmp_path_factory.mktemp("before"))
    old = make_scenes(elsewhere / "old", 80)
    edit_json(old, lambda content: [box.update(area=1) for box in content["annotations"]])  # For mmdet.
    run_plan({"data": {"train": str(old)}, "steps": "3", "train": TINY | LEARNING | {"epochs": 12}})
    model = elsewhere / "results/my/best/seed0/step0/model"
    train_with_stock_runner(
        write_config(here / "my_gfl.py", "gfl"), old, tuple(CLASSES[:3]), here / "my_gfl.pth", model
    )
    monkeypatch.chdir(here)
    batch = make_scenes(here / "march/images", 80, seed=1)
    write_yolo(here / "march", read(batch), CLASSES[3:5])
    batch.unlink()
    for file in Path("march/images").iterdir():  # Another scene.
        Image.open(file).point(lambda value: 255 - value // 2).save(file)
    make_batch(here / "old", CLASSES[:3], 3, 40)
    Path("old/annotations.json").rename("old/val.json")
    make_scenes(here / "photos", 2, seed=2)
    before = {path: path.stat().st_mtime_ns for path in Path("march").rglob("*")}

    activated = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    shown = [
        run(["bash", "-e", "-c", commands], env=activated) for commands in blocks("docs/tutorial.md", "sh")
    ]
    assert "Verdict: ship results/warehouse/best/seed0/step1/model" in shown[1].stdout
    scope = {}
    for code in blocks("docs/tutorial.md", "python"):
        exec(code, scope)
    assert scope["table"].equals(pd.read_parquet("found.parquet"))
    assert scope["facts"]["classes"] == CLASSES[:5]
    assert len(scope["scores"])
    assert all(Path(name).exists() for name in ("labels.png", "drawn/000001.jpg", "review.json"))
    assert before == {path: path.stat().st_mtime_ns for path in Path("march").rglob("*")}

    last = pl.read_parquet("results/warehouse/metrics.parquet").filter(level="summary")
    assert last.filter(scope="new", metric="AP50", step=1)["value"].item() > 40
