"""All that a GPU should be asked, in one command: the CUDA tests, the benchmark, and each recipe's training.

python -m benchmarks.gpu [--data ../shared/data]

It needs neither Snakemake nor a network. Without chess it trains on generated scenes, and a backbone that
isn't in Hugging Face's cache starts from random weights. On a CPU it rehearses with less work.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import yaml
import yapf  # noqa: F401  Its first import writes a cache, for which the tests' processes would race.
from huggingface_hub import try_to_load_from_cache

from iodpipe.detectors.registry import DETECTORS, OWN_DETECTORS

ROOT = Path(__file__).parent.parent.absolute()
ON_GPU = torch.cuda.is_available()


def experiment(data: Path) -> dict[str, object]:
    files = {"train": data / "chess/train", "val": data / "chess/valid"}
    sources: dict[str, object] = {name: str(at / "_annotations.coco.json") for name, at in files.items()}
    if not (ON_GPU and files["train"].exists()):
        sources = {"train": {"scenes": 200 if ON_GPU else 12}, "val": {"scenes": 50 if ON_GPU else 4}}
    detectors = []
    for name, recipe in DETECTORS["gfl"].recipes.items():
        cached = isinstance(try_to_load_from_cache(str(recipe.weights), "model.safetensors"), str)
        print(f"{name} starts from {recipe.weights if cached else 'random weights'}", flush=True)
        own = {"epochs": 6, "warmup": 20} if ON_GPU else {"epochs": 1, "image_size": 128, "short_side": None}
        own |= {"batch_size": 4} | ({} if cached else {"weights": None})
        detectors.append({"name": name, "detector": "gfl", "recipe": name, "train": own})
    return {"name": "recipes", "data": sources, "steps": "3+3", "detector": detectors, "metric": "AP50"}


def main(data: Path) -> None:
    workers = str(min(12, os.cpu_count() or 1))
    tests = ["pytest", "-q", "-n", workers, "-m", "cuda", "tests/test_cuda.py", "tests/detectors"]
    speed = [*OWN_DETECTORS, "--turns=2"] if ON_GPU else ["gfl", "--turns=1", "--recipe=small"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    offline["PYTHONPATH"] = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    failed = []
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "recipes.yaml").write_text(yaml.safe_dump(experiment(data.absolute())))
        for name, words, folder, threads in (
            ("tests", tests, ROOT, {"OMP_NUM_THREADS": "1"}),
            ("benchmark", ["benchmarks.models", *speed], ROOT, {}),
            (
                "training",
                ["benchmarks.accuracy", "recipes.yaml", f"--jobs={min(3, int(workers))}"],
                scratch,
                {},
            ),
        ):
            started = time.monotonic()
            done = subprocess.run(
                [sys.executable, "-m", *words], cwd=folder, env=offline | threads, check=False
            )
            failed += [name] * bool(done.returncode)
            print(
                f"{name}: {'FAILED' if done.returncode else 'passed'} in {time.monotonic() - started:.0f} s"
            )
    if failed:
        raise SystemExit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--data", type=Path, default=ROOT.parent / "shared/data", help="the folder with chess/"
    )
    main(parser.parse_args().data)
