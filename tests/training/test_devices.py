"""One batch on several processes, or in several passes. On the CPU, with gloo."""

from functools import partial

import polars as pl
import pytest
import torch
from mmengine.dist import get_rank, get_world_size
from torch.testing import assert_close

from iodpipe.data.scenes import CLASSES
from iodpipe.data.split import split_step
from iodpipe.detectors.card import Card
from iodpipe.detectors.detector import Detector
from iodpipe.messages.errors import UserError
from iodpipe.runtime import distributed
from iodpipe.training.batches import Batches
from iodpipe.training.gradients import Gradients
from iodpipe.training.launch import in_processes
from iodpipe.training.micro_batches import MicroBatches
from tests.samples import make_scenes, read, tiny_recipe
from tests.stages import EVERY_METHOD, run_without_snakemake


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)


@pytest.fixture
def labels(here):
    return split_step(read(make_scenes(here / "scenes", 5)), CLASSES, 0, "all")[1]


def gradients(labels, batch_size, per_pass, detector="gfl", assigner="dynamic"):
    """The first iteration's losses and gradients, with batch norm frozen as under ImageNet weights."""
    torch.manual_seed(0)
    recipe = tiny_recipe(detector, precision="fp32", batch_size=batch_size)
    model = Detector.build(detector, recipe, len(CLASSES), assigner)
    model.model.backbone.eval()
    passes = MicroBatches(Batches(labels, CLASSES, recipe, 0), per_pass)[0]
    losses = Gradients(model, torch.device("cpu")).accumulate(passes)
    means = {name: distributed.summed(loss) / get_world_size() for name, loss in losses.items()}
    return means, torch.cat([weight.grad.flatten() for weight in model.parameters()])


def save_gradients(labels, cases):
    found = [gradients(labels, *case) for case in cases]
    torch.save(found, f"rank{get_rank()}.pt")


def test_two_processes_give_gfls_loss_and_gradients_of_one(labels):
    # Shares of three and two images; one and none; and two passes of which the second has one image.
    cases = [
        (5, 9, "gfl", "dynamic"),
        (5, 9, "gfl", "atss"),
        (1, 9, "gfl", "dynamic"),
        (3, 1, "gfl", "dynamic"),
    ]
    in_processes(2, partial(save_gradients, labels, cases))
    for (batch, _, *model), *by_rank in zip(
        cases, torch.load("rank0.pt"), torch.load("rank1.pt"), strict=True
    ):
        losses, expected = gradients(labels, batch, batch, *model)
        for own_losses, own in by_rank:
            assert_close(own_losses, losses, rtol=1e-4, atol=1e-6)
            assert (own - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize("model", [("gfl", "dynamic"), ("deformable_detr", "hungarian")])
def test_passes_hold_every_image_once_and_add_up_to_the_batchs_gradient(labels, model):
    passes = MicroBatches(Batches(labels, CLASSES, tiny_recipe(batch_size=5), 0), 2)[0]
    assert [len(one.batch[0]) for one in passes] == [2, 2, 1]
    (losses, whole), (summed, accumulated) = (gradients(labels, 5, per_pass, *model) for per_pass in (5, 2))
    assert_close(summed, losses, rtol=1e-4, atol=0)
    assert (accumulated - whole).norm() < 1e-3 * whole.norm()


def fail_in_the_second():
    if get_rank():
        raise torch.OutOfMemoryError("CUDA out of memory.")
    distributed.summed(torch.zeros(1))


@pytest.mark.slow
def test_a_fault_in_one_process_ends_all_with_its_message():
    with pytest.raises(UserError, match="images_per_pass"):
        in_processes(2, fail_in_the_second)


@pytest.fixture(scope="module")
def one_store(tmp_path_factory):
    return tmp_path_factory.mktemp("ddp")


@pytest.mark.slow
@pytest.mark.parametrize(("detector", "method"), EVERY_METHOD)
def test_every_detector_and_method_trains_in_two_processes(one_store, monkeypatch, detector, method):
    monkeypatch.chdir(one_store)
    # Batches of two images and of one, which leaves the second process idle.
    model = run_without_snakemake(detector, method, processes=2, batch_size=2)
    assert Card.read(model).provenance["hardware"].startswith("2 × ")
    assert pl.read_parquet(model.parent / "labels.parquet")["image"].n_unique() % 2 == 1
    assert pl.read_parquet(model / "history.parquet")["loss"].is_finite().all()
