"""Training from image files. A unit is an iteration."""

import math
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from mmengine.hooks import Hook

from benchmarks import stock
from benchmarks.case import Case, weights_of
from benchmarks.turns import Side, Tick
from iodpipe.detectors import fusion
from iodpipe.training import small_objects, train, watch


def sides(case: Case) -> dict[str, Side]:
    model = case.model("first", case.classes)
    return {
        "stock": partial(theirs, case, model, False, None),
        "stock with bf16": partial(theirs, case, model, True, None),
        "iodpipe": partial(ours, case, train.Start(model), None),
    }


def ours(case: Case, start: train.Start, teaching: train.Teaching | None, tick: Tick) -> None:
    note = watch.LossWatch.note

    def note_and_tick(*args: Any) -> None:
        note(*args)
        tick()

    with (
        patch.object(fusion, "MEMO_BYTES", 0),  # As on a large data set. `whole` times a small one.
        patch.object(small_objects, "FEWEST_BOXES", math.inf),  # Links make a rare class common.
        patch.object(watch.LossWatch, "note", note_and_tick),
    ):
        train.train(case.labels, Path(tempfile.mkdtemp(dir=case.folder)), case.settings, 0, start, teaching)


def theirs(case: Case, model: Path, bf16: bool, adapt: Callable[[Any], None] | None, tick: Tick) -> None:
    config = stock.config_of(case.settings, case.classes, case.source, case.source, case.folder)
    loader = config.train_dataloader  # Repeated, so that no epoch ends and its workers never pause.
    loader.dataset = {"type": "RepeatDataset", "times": 1000, "dataset": loader.dataset}
    runner = stock.runner_of(config)
    runner.model.load_state_dict(weights_of(model))
    if adapt:
        adapt(runner.model)
    if bf16:
        stock.in_bf16(runner.model)
    runner.register_hook(type("Tick", (Hook,), {"after_train_iter": lambda *_, **__: tick()})())
    runner.train()
