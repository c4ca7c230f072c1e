"""PseDet's six views of GFL, from image files to a file of boxes. A unit is all of the case's images."""

import math
from functools import partial
from pathlib import Path

import torch

from benchmarks import stock
from benchmarks.case import Case, weights_of
from benchmarks.turns import Side, Tick
from iodpipe.config.views import Views
from iodpipe.data import tables
from iodpipe.detectors import folder
from iodpipe.inference.detect import detect_with
from iodpipe.training.batches import Batches

SIX = Views()
OVER_THRESHOLD = 1000  # Pairs of point and class in an image, before NMS.


def sides(case: Case) -> dict[str, Side]:
    model = case.model("teacher", case.classes)
    _make_it_find_boxes(case, model)
    return {
        "stock": partial(_theirs, case, model, False),
        "stock with bf16": partial(_theirs, case, model, True),
        "iodpipe": partial(_ours, case, model),
    }


@torch.no_grad()
def _make_it_find_boxes(case: Case, model: Path) -> None:
    """An untrained model would leave both sides nothing to fuse."""
    card, detector = folder.load(model)
    batches = Batches(
        tables.read(case.labels, tables.LABELS).rows,
        card.classes,
        card.recipe.overridden({"batch_size": 1}),
        0,
    )
    logits = detector.eval().outputs(*batches[0][:2])[0].flatten()
    detector.model.bbox_head.gfl_cls.bias += (
        math.log(SIX.min_score / (1 - SIX.min_score)) - logits.topk(OVER_THRESHOLD).values[-1]
    )
    folder.save(model, card, detector)


def _ours(case: Case, model: Path, tick: Tick) -> None:
    loaded = folder.load(model)
    while True:
        found = detect_with(*loaded, case.paths, SIX)
        tables.write(case.folder / "found.parquet", found.rows, found.classes)
        tick()


def _theirs(case: Case, model: Path, bf16: bool, tick: Tick) -> None:
    config = stock.config_of(case.settings, case.classes, case.source, case.source, case.folder)
    runner = stock.six_view_runner(config)
    runner.model.module.load_state_dict(weights_of(model))
    if bf16:
        stock.in_bf16(runner.model.module)
    while True:
        runner.test()
        tick()
