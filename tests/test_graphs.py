"""A recorded training step against a plain one. On the CPU, a graph is a list of calls to kernels."""

from contextlib import nullcontext
from unittest.mock import Mock

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from iodpipe.detectors.detector import Detector
from iodpipe.detectors.faster_rcnn import model as faster_rcnn
from iodpipe.detectors.faster_rcnn import roi_align
from iodpipe.runtime import graphs
from iodpipe.training.gradients import Gradients
from iodpipe.training.micro_batches import MicroBatch
from tests.detectors import stock
from tests.samples import DEVICES, tiny_recipe

NEED_THE_HOST = {"_local_scalar_dense", "nonzero", "masked_select", "bincount", "lift_fresh", "nms", "equal"}


class ListedGraph(TorchDispatchMode):
    """It runs the calls as it lists them, so its first replay has nothing to do."""

    def capture_begin(self, *_, **__):
        self.calls, self.ran = [], True
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)

    def __torch_dispatch__(self, kernel, _, args=(), kwargs=None):
        assert kernel.overloadpacket.__name__ not in NEED_THE_HOST
        result = kernel(*args, **kwargs or {})
        if not kernel.is_view and torch.Tag.inplace_view not in kernel.tags:
            self.calls.append(
                (kernel, *tree_map_only(torch.Tensor, torch.detach, (args, kwargs or {}, result)))
            )
        return result

    @torch.no_grad()
    def replay(self):
        for kernel, args, kwargs, result in [] if self.ran else self.calls:
            for old, new in zip(tree_leaves(result), tree_leaves(kernel(*args, **kwargs)), strict=True):
                if old is not None:
                    old.data.copy_(new)
        self.ran = False


@pytest.fixture(params=DEVICES)
def device(request, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    if request.param == "cpu":
        stand_ins = dict.fromkeys(["Stream", "current_stream", "graph_pool_handle"], Mock())
        for name, value in (stand_ins | {"CUDAGraph": ListedGraph, "stream": nullcontext}).items():
            monkeypatch.setattr(torch.cuda, name, value)
        monkeypatch.setattr(graphs, "_has_room", lambda: True)
        monkeypatch.setattr(roi_align, "_by_rows", roi_align._on_every_level)
    return torch.device(request.param)


def learner(name, assigner):
    torch.manual_seed(0)
    # Enough regions that all are drawn, and the same anchors each time.
    more = {"rois": 400} if name == "faster_rcnn" else {}
    return Detector.build(name, tiny_recipe(name, precision="fp32", **more), stock.CLASSES, assigner)


@pytest.mark.parametrize(
    ("name", "assigner"),
    [("gfl", "atss"), ("gfl", "dynamic"), ("faster_rcnn", "max_iou"), ("deformable_detr", "hungarian")],
)
def test_replays_of_evened_batches_give_the_plain_losses_and_gradients(device, name, assigner, monkeypatch):
    monkeypatch.setattr("iodpipe.detectors.faster_rcnn.rpn.SAMPLED_ANCHORS", 10_000)
    assert faster_rcnn.POSITIVE_SHARE * 400 > 60 + 16
    plain, recorded = (learner(name, assigner).place(device) for _ in range(2))
    steps = Gradients(plain, device), Gradients(recorded, device, replay=True)
    shapes = [[(96, 64), (70, 50)], [(64, 96), (60, 90)], [(90, 60), (96, 40)]]
    for turn in range(7):
        _, pixels, sizes, targets = stock.batch(turn, shapes[turn % 3], (turn, 3))
        expected = steps[0].accumulate([MicroBatch([pixels, sizes, targets], 0.5, False)])
        losses = steps[1].accumulate([MicroBatch([pixels, sizes, targets.pad(2, 16)], 0.5, False)])
        assert_close(losses, expected, rtol=1e-3, atol=1e-5)
        wanted, found = (
            torch.cat([weight.grad.flatten() for weight in one.parameters()]) for one in (plain, recorded)
        )
        assert (found - wanted).norm() <= 1e-2 * wanted.norm()
        plain.zero_grad(), recorded.zero_grad(set_to_none=False)
    assert len(steps[1]._run._recordings) == 2


def test_without_room_on_the_device_nothing_is_recorded(device, monkeypatch):
    monkeypatch.setattr(graphs, "_has_room", lambda: False)
    states = []
    doubled = graphs.Replayed(lambda values: states.append(graphs.is_recording()) or 2 * values)
    assert [doubled(torch.full((1,), value, device=device)).item() for value in (1, 2, 3)] == [2, 4, 6]
    assert states == [False] * 3
