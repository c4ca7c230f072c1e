import math
import statistics
from functools import partial
from pathlib import Path

import polars as pl
import pytest
import torch
from mmengine.dist import get_rank, get_world_size
from torch.testing import assert_close

from iodpipe.data import tables
from iodpipe.data.scenes import CLASSES
from iodpipe.data.split import split_step
from iodpipe.detectors.boxes import iou
from iodpipe.detectors.card import Card
from iodpipe.detectors.gfl.model import decode, dense_loss
from iodpipe.messages.errors import UserError
from iodpipe.methods.distillation.response_student import ResponseStudent, of_new_classes
from iodpipe.methods.distillation.responses import (
    after_nms,
    box_loss,
    class_loss,
    outstanding,
    side_divergence,
)
from iodpipe.methods.method import Method
from iodpipe.plan.project import Project
from iodpipe.runtime import distributed
from iodpipe.training.batches import Batches
from iodpipe.training.gradients import Gradients
from iodpipe.training.launch import in_processes
from iodpipe.training.micro_batches import MicroBatches
from tests.detectors import stock
from tests.samples import TINY, make_scenes, read, tiny_recipe
from tests.stages import call, run_without_snakemake
from tests.training.test_resume import crash, result

OLD, NEW = CLASSES[:3], CLASSES[3:]


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)


@pytest.fixture
def labels(here):
    return split_step(read(make_scenes(here / "scenes", 12)), NEW, 1, "all")[1]


def test_a_point_stands_out_among_its_own_images_points():
    # Mean 1 and deviation √6 put the bar at 5.9. In the second, 1.2 and √4.8 put it at 5.6.
    values = torch.tensor([[0, 0, 0, 0, 0, 6, 99], [0, 0, 0, 0, 2, 5.4, 0], [3] * 7])
    valid = torch.tensor([[True] * 6 + [False]] * 3)
    assert outstanding(values, valid).nonzero().tolist() == [[0, 5]]


def test_nms_is_within_an_image_and_a_class_at_the_least_overlap():
    boxes = torch.tensor([[0, 0, 10, 10], [8, 8, 18, 18], [-30, -30, 9, 9], [50, 50, 60, 60.0]]).expand(
        2, 4, 4
    )
    logits = torch.tensor([[3, 0], [2, 0], [0, 1], [4, 0.0]]).expand(2, 4, 2)
    chosen = torch.tensor([[True, True, True, False], [False] * 4])
    assert after_nms(chosen, boxes, logits).tolist() == [[True, False, True, False], [False] * 4]


def test_the_class_loss_is_each_images_mean_squared_error():
    student = torch.tensor([[1, 2], [3, 0], [9, 9.0]]).expand(2, 3, 2)
    chosen = torch.tensor([[True, True, False], [False] * 3])
    assert class_loss(student, torch.zeros(2, 3, 2), chosen).tolist() == [(1 + 4 + 9 + 0) / 4, 0]


def test_the_box_loss_on_two_bins():
    teacher, student = torch.tensor([10 * math.log(3), 0]), torch.zeros(2)  # At T = 10: ¾, ¼ and ½, ½.
    one_side = 100 * (0.75 * math.log(1.5) + 0.25 * math.log(0.5)) / 2
    assert side_divergence(student, teacher).item() == pytest.approx(one_side, rel=1e-5)
    logits = torch.tensor([[-5, 0.0]], requires_grad=True)  # The best score is ½.
    loss = box_loss(torch.stack([student, *[teacher] * 3])[None], teacher.expand(1, 4, 2), logits)
    assert loss.item() == pytest.approx(0.25 * 0.5 * one_side / 4, rel=1e-5) and not loss.requires_grad


def learner(elastic, weight=1.0):
    student, teacher = stock.ours("dynamic", classes=6, seed=1), stock.ours()
    own = ResponseStudent(student, teacher, elastic=elastic, weight=weight).train()
    student.model.backbone.eval()  # As under ImageNet weights.
    return own, teacher


def point_by_point(old, sides, taught, taught_sides, grid, elastic):
    """Both terms of one image, whose padding has been cut away."""

    def over_the_bar(values):
        bar = statistics.mean(values) + 2 * statistics.stdev(values)
        return [at for at, value in enumerate(values) if value > bar]

    scores = [max(row) for row in taught.sigmoid().tolist()]
    points = over_the_bar(scores) if elastic else range(len(scores))
    errors = [error**2 for at in points for error in (old[at] - taught[at]).tolist()]
    boxes, kept, total = decode(taught_sides, *grid), [], 0
    for at in sorted(over_the_bar([row.max().item() for row in taught_sides]), key=lambda at: -scores[at]):
        rivals = [other for other in kept if taught[other].argmax() == taught[at].argmax()]
        if all(iou(boxes[at], boxes[other]) <= 0.005 for other in rivals):
            kept.append(at)
            p, q = ((logits[at].double() / 10).softmax(-1) for logits in (taught_sides, sides))
            total += old[at].sigmoid().max().item() * (p * (p / q).log()).sum().item() / 17 * 100
    return statistics.mean(errors or [0]), 0.25 * total / 4


@pytest.mark.parametrize("elastic", [True, False])
@torch.no_grad()
def test_a_batchs_terms_equal_a_loop_over_its_images(elastic):
    own, teacher = learner(elastic, weight=3)
    _, pixels, sizes, targets = stock.batch(0)
    found = own.loss(pixels, sizes, targets._replace(classes=targets.classes + 3))

    logits, sides, grid = own.student.outputs(pixels, sizes)
    outputs = logits[..., :3], sides, *teacher.outputs(pixels, sizes)[:2]
    by_image = [
        point_by_point(
            *(one[at, valid] for one in outputs), (grid.points[valid], grid.strides[valid]), elastic
        )
        for at, valid in enumerate(grid.valid)
    ]
    terms = dense_loss(logits[..., 3:], sides, grid, targets, "dynamic")
    expected = {name: (term.total / term.count.clamp(min=1)).item() for name, term in terms.items()}
    expected["loss_distill_cls"] = 3 * sum(one for one, _ in by_image)
    if elastic:
        expected["loss_distill_bbox"] = 3 * sum(one for _, one in by_image)
    assert min(expected.values()) > 0 and not grid.valid.all()
    assert {name: loss.item() for name, loss in found.items()} == pytest.approx(expected, rel=1e-3)
    assert not teacher.training and set(own.parameters()) == set(own.student.parameters())


def gradients(labels, batch_size, per_pass):
    own, _ = learner(elastic=True)
    passes = MicroBatches(Batches(labels, CLASSES, tiny_recipe(batch_size=batch_size), 0), per_pass)[0]
    losses = Gradients(own, torch.device("cpu")).accumulate(passes)
    means = {name: distributed.summed(loss) / get_world_size() for name, loss in losses.items()}
    return means, torch.cat([weight.grad.flatten() for weight in own.parameters()])


def assert_same(found, expected):
    assert_close(found[0], expected[0], rtol=1e-3, atol=0)
    assert (found[1] - expected[1]).norm() < 1e-3 * expected[1].norm()


def test_passes_add_up_to_the_batch(labels):
    assert_same(gradients(labels, 5, 2), gradients(labels, 5, 5))


def save_gradients(labels, cases):
    torch.save([gradients(labels, *case) for case in cases], f"rank{get_rank()}.pt")


@pytest.mark.slow
def test_two_processes_add_up_to_the_batch(labels):
    cases = [(5, 9), (1, 9), (3, 1)]  # In the second, a process is idle.
    in_processes(2, partial(save_gradients, labels, cases))
    for (batch_size, _), found in zip(cases, torch.load("rank1.pt"), strict=True):
        assert_same(found, gradients(labels, batch_size, batch_size))


def command(out, *more):
    recipe = str(TINY | {"epochs": 2}).replace("None", "null")
    return ["train-responses", "labels.parquet", "--previous=old", f"--out={out}", f"--set={recipe}", *more]


@pytest.mark.slow
def test_a_resumed_training_ends_with_the_same_bytes(labels, capsys):
    tables.write(Path("labels.parquet"), labels, NEW)
    stock.saved(Path("old"), stock.ours(), [OLD])
    call(*command("whole"))
    crash(command("broken", "--checkpoint-minutes=0"), 3)
    call(*command("broken"))
    assert "Resuming after iteration 3" in capsys.readouterr().err
    assert result("broken") == result("whole")


@pytest.mark.slow
def test_both_presets_run_from_a_plan_without_pseudo_labels(here):
    for method, terms in (("erd", ["cls", "bbox"]), ("lwf", ["cls"])):
        model = run_without_snakemake("gfl", method)
        columns = pl.read_parquet(model / "history.parquet").columns
        assert [name for name in columns if "distill" in name] == [f"loss_distill_{term}" for term in terms]
        assert Card.read(model).groups == [OLD, NEW]
        assert set(pl.read_parquet(model.parent / "labels.parquet")["source"]) == {"annotation"}


def test_boxes_of_old_classes_are_left_out(labels):
    table = tables.Table(labels, NEW)
    assert set(of_new_classes(table, NEW[:2]).rows["class_name"]) == {NEW[2]}
    with pytest.raises(UserError, match="only new classes"):
        of_new_classes(table, NEW)


@pytest.mark.parametrize(("detector", "method"), [("faster_rcnn", "erd"), ("deformable_detr", "lwf")])
def test_other_detectors_are_refused_at_planning(here, detector, method):
    config = {"data": {"train": {"scenes": 9}}, "steps": "3+3", "detector": detector, "methods": method}
    with pytest.raises(UserError, match=f"{method} .* can't run on {detector}"):
        Project(config, Path("my.yaml"))


def test_pseudo_labels_are_refused():
    with pytest.raises(UserError, match="pseudo_labels: false"):
        Method.parse({"name": "psedet", "responses": {}}, "my.yaml")
