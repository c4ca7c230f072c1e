"""The chess yardstick, as our command and as stock mmdet's config, for the benchmarks of whole runs."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import polars as pl
from mmengine import Config

from iodpipe.config.scenario import classes_of
from iodpipe.config.yaml_files import read_config
from iodpipe.plan.experiment import Experiment

ROOT = Path(__file__).parent.parent.absolute()
FILE = ROOT / "experiments/chess-6-6.yaml"
RESULTS = Path("results/chess-6-6")


def parser(description: str) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    options.add_argument("--data", type=Path, default=ROOT.parent / "shared/data", help="has chess/")
    options.add_argument("--as-stock", action="store_true", help=argparse.SUPPRESS)
    return options


def run(data: Path, *settings: str, target: Path | str = "all") -> None:
    snakemake = [sys.executable, "-m", "snakemake", target, "--snakefile", ROOT / "Snakefile", "--cores=all"]
    command = [*snakemake, "--configfile", FILE, "--config", f"data_root={data}", *settings]
    subprocess.run(command, check=True, capture_output=True)


def our_ap(data: Path, *settings: str) -> float:
    """Of all classes, after the last step."""
    run(data, *settings)
    return (
        pl.read_parquet(RESULTS / "metrics.parquet").filter(scope="all", metric="AP", step=1)["value"].item()
    )


def stock_ap(module: str, data: Path) -> float:
    """What the module prints last under `--as-stock`, in a process that has none of our settings."""
    command = [sys.executable, "-m", module, "--data", data, "--as-stock"]
    done = subprocess.run(
        command, check=True, capture_output=True, env=os.environ | {"PYTHONPATH": str(ROOT)}
    )
    return float(done.stdout.splitlines()[-1])


def show(name: str, side: Callable[[], float]) -> None:
    started, score = time.perf_counter(), side()
    print(f"{name:<9}{time.perf_counter() - started:>6.0f} s {score:>6.1f} AP", flush=True)


def settings(data: Path) -> Experiment:
    """With mmdet's own assigner."""
    return Experiment.parse(read_config(FILE) | {"assigner": "atss", "data_root": data}, str(FILE))


def renumbered(given: Experiment, split: str) -> Path:
    """A copy of the split's COCO file. pycocotools takes a match to the annotation 0 for a miss."""
    source, copy = Path(str(given.sources[split])), Path(f"{split}.json")
    content = json.loads(source.read_text(encoding="utf-8"))
    for box in content["annotations"]:
        box["id"] += 1
    for image in content["images"]:
        image["file_name"] = str(source.parent / image["file_name"])
    copy.write_text(json.dumps(content))
    return copy.absolute()


def stock_config(given: Experiment, train: Path) -> Config:
    """To train all classes on the whole schedule, and score them."""
    from benchmarks import stock

    recipe, val = given.train, renumbered(given, "val")
    config = stock.config_of(given, classes_of(given.split_steps), train, val, Path())
    config.train_cfg.max_epochs = recipe.epochs
    config.param_scheduler[0].end = recipe.warmup
    config.param_scheduler[1].update(end=recipe.epochs, milestones=list(recipe.drop_after))
    config.optim_wrapper.paramwise_cfg = {"custom_keys": {"backbone": {"lr_mult": recipe.backbone_lr_scale}}}
    config.default_hooks.checkpoint = {"type": "CheckpointHook", "interval": recipe.epochs}
    config.test_evaluator.ann_file = str(val)
    return config
