"""The chess yardstick's joint run as a whole command from cold, beside stock mmdet's train and test.

python -m benchmarks.whole [--data ../shared/data]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

from iodpipe.config.scenario import classes_of
from iodpipe.config.yaml_files import read_config
from iodpipe.plan.experiment import Experiment

ROOT = Path(__file__).parent.parent.absolute()
YARDSTICK = ROOT / "experiments/chess-6-6.yaml"


def ours(data: Path) -> float:
    settings = ["methods=[joint]", "assigner=atss", f"data_root={data}"]  # mmdet's own assigner.
    snakemake = [sys.executable, "-m", "snakemake", "--snakefile", ROOT / "Snakefile", "--cores=all"]
    subprocess.run(
        [*snakemake, "--configfile", YARDSTICK, "--config", *settings], check=True, capture_output=True
    )
    return (
        pl.read_parquet("results/chess-6-6/metrics.parquet").filter(scope="all", metric="AP")["value"].item()
    )


def theirs(data: Path) -> float:
    command = [sys.executable, "-m", "benchmarks.whole", "--data", data, "--as-stock"]
    done = subprocess.run(
        command, check=True, capture_output=True, env=os.environ | {"PYTHONPATH": str(ROOT)}
    )
    return float(done.stdout.splitlines()[-1])


def train_and_test(data: Path) -> float:
    """In one process, which spares mmdet a second start."""
    from benchmarks import stock
    from iodpipe.detectors import backbones
    from iodpipe.detectors.imagenet import imagenet_file

    settings = Experiment.parse(
        read_config(YARDSTICK) | {"assigner": "atss", "data_root": data}, str(YARDSTICK)
    )
    recipe, classes = settings.train, classes_of(settings.split_steps)
    train, val = (_renumbered(Path(str(settings.sources[split])), Path(split)) for split in ("train", "val"))
    config = stock.config_of(settings, classes, train, val, Path())
    config.train_cfg.max_epochs = recipe.epochs
    config.param_scheduler[0].end = recipe.warmup
    config.param_scheduler[1].update(end=recipe.epochs, milestones=list(recipe.drop_after))
    config.optim_wrapper.paramwise_cfg = {"custom_keys": {"backbone": {"lr_mult": recipe.backbone_lr_scale}}}
    config.default_hooks.checkpoint = {"type": "CheckpointHook", "interval": recipe.epochs}
    config.test_evaluator.ann_file = str(val)
    runner = stock.runner_of(config)
    backbones.load_imagenet(runner.model.backbone, imagenet_file(str(recipe.weights)))
    runner.train()
    return 100 * runner.test()["coco/bbox_mAP"]


def _renumbered(source: Path, folder: Path) -> Path:
    """pycocotools takes a match to the annotation 0 for a miss."""
    content = json.loads(source.read_text(encoding="utf-8"))
    for box in content["annotations"]:
        box["id"] += 1
    for image in content["images"]:
        image["file_name"] = str(source.parent / image["file_name"])
    folder.mkdir()
    (folder / source.name).write_text(json.dumps(content))
    return folder / source.name


def compare(data: Path, rounds: int) -> None:
    for name, side in [("stock", theirs), ("iodpipe", ours)] * rounds:
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            started = time.perf_counter()
            score = side(data)
            print(f"{name:<9}{time.perf_counter() - started:>6.0f} s {score:>6.1f} AP", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--data", type=Path, default=ROOT.parent / "shared/data", help="the folder with chess/"
    )
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--as-stock", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.as_stock:
        print(train_and_test(given.data))
    else:
        compare(given.data.absolute(), given.rounds)
