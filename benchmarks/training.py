"""Training from image files, beside the installed mmdet under its own Runner, data set and default settings.

    python benchmarks/training.py [--recipe paper --batch 2 --iterations 6] [--source COCO.json]

Both sides get the same model, first weights, images, batch size and optimiser. Each run is a process of its
own, so that stock mmdet gets none of our settings, and the sides take turns.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch

from iodpipe.config.detectors import DETECTORS
from iodpipe.config.execution import Execution
from iodpipe.config.training import Training
from iodpipe.data import scenes, tables
from iodpipe.data.dataset import Dataset
from iodpipe.data.readers import read_listing
from iodpipe.data.split import split_step
from iodpipe.detectors import resnet
from iodpipe.detectors.detector import Detector
from iodpipe.training import train, watch
from iodpipe.weights import imagenet_file

SHIPPED = {
    "gfl": "gfl/gfl_r50_fpn_1x_coco.py",
    "faster_rcnn": "faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py",
    "deformable_detr": "deformable_detr/deformable-detr-refine-twostage_r50_16xb2-50e_coco.py",
}
SIDES = ["stock", "stock with bf16", "iodpipe"]
WARM_UP = 3


class Enough(Exception):
    pass


def ours(settings: Training, data: Dataset, tick: Callable[[], None], scratch: Path) -> None:
    tables.write(
        labels := scratch / "labels.parquet", split_step(data, data.classes, 0, "all")[1], data.classes
    )
    note = watch.LossWatch.note

    def note_and_tick(*args: Any) -> None:
        note(*args)
        tick()

    watch.LossWatch.note = note_and_tick
    train.train(
        labels,
        scratch,
        settings,
        0,
        train.Start(),
        None,
        Execution(images_per_pass=settings.train.batch_size),
    )


def stock(
    settings: Training, data: Dataset, tick: Callable[[], None], scratch: Path, source: Path, bf16: bool
) -> None:
    from mmengine.hooks import Hook
    from mmengine.runner import Runner

    config = stock_config(settings, data, source)
    config.work_dir = str(scratch)
    runner = Runner.from_cfg(config)
    runner.model.init_weights()
    resnet.load_imagenet(runner.model.backbone, imagenet_file(settings.train.weights))
    runner.model.init_weights = lambda: None
    if bf16:  # mmengine's own AmpOptimWrapper refuses a CPU.
        forward = runner.model._run_forward
        runner.model._run_forward = torch.autocast(
            "cuda" if torch.cuda.is_available() else "cpu", torch.bfloat16
        )(forward)
    runner.register_hook(type("Tick", (Hook,), {"after_train_iter": lambda *_, **__: tick()})())
    runner.train()


def stock_config(settings: Training, data: Dataset, source: Path) -> Any:
    """The shipped config, with our recipe's sizes. Its losses, assigners and loader stay."""
    import mmdet
    from mmcv.ops import multi_scale_deform_attn
    from mmdet.models.losses import focal_loss
    from mmengine import Config

    # Without compiled mmcv, its PyTorch versions serve on a GPU too.
    multi_scale_deform_attn.IS_CUDA_AVAILABLE = False
    focal_loss.sigmoid_focal_loss = lambda logits, classes, *args, **options: (
        focal_loss.py_sigmoid_focal_loss(
            logits, torch.nn.functional.one_hot(classes, logits.shape[1] + 1)[:, :-1], *args, **options
        )
    )
    recipe, config = (
        settings.train,
        Config.fromfile(Path(mmdet.__file__).parent / ".mim/configs" / SHIPPED[settings.detector]),
    )
    model = Detector.build(settings.detector, recipe, len(data.classes), settings.assigner).mmdet_config(
        len(data.classes)
    )
    sizes = {key: value for key, value in model.items() if key not in ("data_preprocessor", "train_cfg")}
    config.merge_from_dict({"model": sizes, "model.backbone.init_cfg": None})
    if DETECTORS[settings.detector].two_stage:
        config.model.train_cfg.rpn_proposal.update(nms_pre=2 * recipe.proposals, max_per_img=recipe.proposals)
        config.model.train_cfg.rcnn.sampler.num = recipe.rois

    pipeline = [
        {"type": "LoadImageFromFile"},
        {"type": "LoadAnnotations"},
        {
            "type": "Resize",
            "scale": (recipe.image_size, recipe.short_side or recipe.image_size),
            "keep_ratio": True,
        },
        {"type": "RandomFlip", "prob": 0.5},
        {"type": "PackDetInputs"},
    ]
    config.train_dataloader.batch_size = recipe.batch_size
    config.train_dataloader.dataset.update(
        data_root=None,
        ann_file=str(source),
        data_prefix={"img": str(Path(data.images["image"][0]).parent)},
        metainfo={"classes": data.classes},
        pipeline=pipeline,
    )
    optimiser = {
        "type": recipe.optimizer,
        "lr": recipe.lr / 100,
        "weight_decay": recipe.weight_decay,
    }  # As in a warm-up.
    config.optim_wrapper.optimizer = optimiser | ({"momentum": 0.9} if recipe.optimizer == "SGD" else {})
    config.optim_wrapper.clip_grad = recipe.max_grad_norm and {"max_norm": recipe.max_grad_norm}
    config.update(
        dict.fromkeys(
            f"{split}_{part}" for split in ("val", "test") for part in ("cfg", "dataloader", "evaluator")
        )
    )
    config.update(log_level="ERROR", default_hooks={"checkpoint": None}, randomness={"seed": 0})
    return config


def one_run(options: argparse.Namespace) -> None:
    """Prints the median seconds of an iteration, and the peak memory in GiB."""
    overrides = {"batch_size": options.batch} if options.batch else {}
    overrides |= {"depth": 50, "weights": "timm/resnet50.tv_in1k"} if options.recipe == "paper" else {}
    assigner = DETECTORS[options.detector[0]].assigners[-1]  # mmdet's own.
    settings = Training(
        detector=options.detector[0], recipe=options.recipe, train=overrides, assigner=assigner
    )
    data, moments = Dataset.from_listing(read_listing(options.source), check_images=False), []

    def tick() -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        moments.append(time.perf_counter())
        if len(moments) == WARM_UP + options.iterations:
            raise Enough

    with tempfile.TemporaryDirectory() as scratch, suppress(Enough):
        if options.side == "iodpipe":
            ours(settings, data, tick, Path(scratch))
        else:
            stock(settings, data, tick, Path(scratch), options.source, "bf16" in options.side)
    peak = (
        torch.cuda.max_memory_allocated()
        if torch.cuda.is_available()
        else 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    )
    seconds = statistics.median(stop - start for start, stop in pairwise(moments[WARM_UP - 1 :]))
    print(json.dumps([seconds, peak / 2**30]))


def compare(options: argparse.Namespace) -> None:
    machine = (
        torch.cuda.get_device_name()
        if torch.cuda.is_available()
        else f"{torch.get_num_threads()} CPU threads"
    )
    print(f"{machine}, torch {torch.__version__}, recipe {options.recipe}, {options.source}")
    for detector in options.detector:
        runs: dict[str, list[list[float]]] = {side: [] for side in SIDES}
        for side in SIDES * options.rounds:
            command = [
                sys.executable,
                *sys.argv,
                "--source",
                options.source,
                "--detector",
                detector,
                "--side",
                side,
            ]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                raise SystemExit(done.stderr)
            runs[side].append(json.loads(done.stdout.splitlines()[-1]))
        medians = {side: statistics.median(seconds for seconds, _ in own) for side, own in runs.items()}
        for side, own in runs.items():
            speed, peak = medians["stock"] / medians[side], max(peak for _, peak in own)
            figures = f"{1000 * medians[side]:>7.0f} ms {speed:>6.2f}x {peak:>6.1f} GiB"
            print(f"{detector:<17}{side:<17}{figures}", flush=True)


def generated(folder: Path) -> Path:
    scenes.generate(folder, 200, 640, 0)
    content = json.loads((file := folder / "annotations.json").read_text())
    content["annotations"] = [
        box | {"area": box["bbox"][2] * box["bbox"][3]} for box in content["annotations"]
    ]
    file.write_text(json.dumps(content))
    return file


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--detector", nargs="+", default=list(SHIPPED), choices=list(SHIPPED))
    parser.add_argument("--recipe", default="small", choices=["small", "paper"])
    parser.add_argument("--source", type=Path, help="by default, generated scenes")
    parser.add_argument("--batch", type=int, help="by default, the recipe's")
    parser.add_argument("--iterations", type=int, default=12)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--side", help=argparse.SUPPRESS)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as images:
        given.source = given.source or generated(Path(images))
        (one_run if given.side else compare)(given)
