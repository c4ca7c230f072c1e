"""These need neither Snakemake nor a network: `pytest -m cuda`."""

import pytest
import torch

from iodpipe.config.methods import USUAL_OUTPUT
from iodpipe.config.training import Training
from iodpipe.data import tables
from iodpipe.data.split import split_step
from iodpipe.detectors.detector import Targets
from iodpipe.evaluation.score import score
from iodpipe.inference.detect import detect
from iodpipe.training.train import Start, train
from tests.detectors import stock
from tests.samples import TINY, make_scenes, read

# Each runs on the CPU too, so that the test itself is known to work.
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("assigner", ["atss", "dynamic"])
def test_the_fast_paths_loss_is_close_to_plain_fp32s(device, assigner):
    detector = stock.ours(assigner)
    _, pixels, sizes, targets = stock.batch(1, counts=(25, 9, 14))
    expected = sum(detector.loss(pixels, sizes, targets).values()).item()
    detector.recipe = detector.recipe.model_copy(update={"precision": "auto"})
    detector.place(torch.device(device))
    losses = detector.loss(
        pixels.to(device), sizes.to(device), Targets(*(column.to(device) for column in targets))
    )
    assert sum(losses.values()).item() == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("device", DEVICES)
def test_a_model_learns(device, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: device == "cuda")
    data = read(make_scenes(tmp_path / "scenes", 24))
    tables.write(labels := tmp_path / "labels.parquet", split_step(data, data.classes, 0, "all")[1])
    train(
        labels,
        tmp_path,
        Training(train=TINY | {"epochs": 40, "lr": 0.003, "backbone_lr_scale": 1}),
        0,
        Start(),
    )
    found = detect(tmp_path, data.images["image"].to_list(), USUAL_OUTPUT)
    assert score(data, found.rows).filter(metric="AP50")["value"].mean() > 60
