"""These need neither Snakemake nor a network. docs/architecture.md has the command."""

import polars as pl
import pytest
import torch

from iodpipe.config.views import USUAL_OUTPUT
from iodpipe.data import images, tables
from iodpipe.data.scenes import CLASSES
from iodpipe.data.split import split_step
from iodpipe.detectors.card import Card
from iodpipe.detectors.detector import Targets
from iodpipe.evaluation.score import score
from iodpipe.inference.detect import detect
from iodpipe.methods.distillation import cache
from iodpipe.methods.distillation.teachers import Teachers
from iodpipe.methods.distillation.teaching import Teaching
from iodpipe.methods.parts.replay import Replay
from iodpipe.methods.replay.extraction import extract
from iodpipe.runtime import hardware
from iodpipe.training.settings import Training
from iodpipe.training.train import Start, train
from tests.detectors import stock
from tests.samples import DEVICES, LEARNING, TINIES, make_scenes, read
from tests.stages import EVERY_METHOD, run_without_snakemake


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


@pytest.fixture(params=[pytest.param("cpu", marks=pytest.mark.slow), DEVICES[1]])
def teach(request, tmp_path, monkeypatch):
    """Trains on some classes of a few scenes, and gives the model and its AP50 on those scenes."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: request.param != "cpu")
    if request.param == "cpu":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    data = read(make_scenes(tmp_path / "scenes", 24))

    def run(name, classes, detector, start=None, teaching=None, epochs=40):
        labels, out = tmp_path / f"{name}.parquet", tmp_path / name
        tables.write(labels, split_step(data, classes, 0, "all")[1])
        recipe = (
            TINIES[detector] | LEARNING | {"epochs": epochs} | ({"lr": 7e-4} if "detr" in detector else {})
        )
        out.mkdir()
        train(labels, out, Training(detector=detector, train=recipe), 0, start or Start(), teaching)
        scores = score(data, detect(out, data.images["image"].to_list(), USUAL_OUTPUT).rows)
        return out, scores.filter(pl.col("class_name").is_in(classes), metric="AP50")["value"].mean()

    return run


@pytest.mark.parametrize("detector", list(TINIES))
def test_a_model_learns(teach, detector):
    assert teach("model", CLASSES, detector)[1] > 60


def test_fachds_stages_run_and_the_student_learns(teach, tmp_path):
    old, _ = teach("old", CLASSES[:3], "faster_rcnn", epochs=3)
    intermediate, _ = teach("intermediate", CLASSES[3:], "faster_rcnn", epochs=3)
    teachers = Teachers.load(old, intermediate, hardware.prepare_device())
    cache.write(tmp_path, teachers, images.listed(tmp_path / "scenes"))
    model, ap50 = teach(
        "student", CLASSES[3:], "faster_rcnn", Start(old), Teaching(intermediate, 1, [tmp_path])
    )
    assert ap50 > 60
    found, _ = extract(model, tables.read(tmp_path / "student.parquet", tables.LABELS).rows, Replay())
    assert set(found.classes.tolist()) == {-1, 3, 4, 5}


@pytest.mark.parametrize(("detector", "method"), EVERY_METHOD)
@pytest.mark.cuda
def test_every_detector_and_method_gives_sound_results_on_a_gpu(here, detector, method):
    assert "CPU" not in Card.read(run_without_snakemake(detector, method)).provenance["hardware"]


@pytest.mark.cuda
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
@pytest.mark.parametrize("detector", list(TINIES))
def test_a_training_spans_two_gpus(here, detector):
    model = run_without_snakemake(detector, "psedet", processes=2)
    assert Card.read(model).provenance["hardware"].startswith("2 × ")
