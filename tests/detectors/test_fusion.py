import pytest
import torch
from mmdet.registry import MODELS
from mmengine import ConfigDict

from iodpipe.detectors import fusion
from iodpipe.detectors.detector import Detector
from iodpipe.runtime import hardware
from tests.samples import tiny_recipe

HAS_BF16 = hardware.has_bf16(torch.device("cpu"))

BACKBONES = [
    {"depth": 18},
    {"depth": 50},
    {"depth": 50, "backbone": {"type": "ResNetV1d"}},
    {"depth": 50, "backbone": {"style": "caffe"}},
    {"depth": 50, "backbone": {"type": "ResNeXt", "groups": 32, "base_width": 4}},
]


def backbones(seed=0, **overrides):
    """Ours and mmdet's, with the same weights and a frozen first stage."""
    torch.manual_seed(seed)
    detector = Detector.build("gfl", tiny_recipe(width=64, weights="frozen", **overrides), 2, "atss")
    own, theirs = detector.model.backbone, MODELS.build(ConfigDict(detector.mmdet_config(2)["backbone"]))
    for norm in filter(lambda layer: isinstance(layer, torch.nn.BatchNorm2d), own.modules()):
        for part, low in (
            (norm.weight, 0.3),
            (norm.bias, -0.2),
            (norm.running_mean, -0.2),
            (norm.running_var, 1),
        ):
            part.data.uniform_(low, low + 0.4)
    theirs.load_state_dict(own.state_dict())
    return own.to(memory_format=torch.channels_last), theirs


def maps(backbone, images, *, training, bf16=HAS_BF16):
    backbone.train(training)
    with torch.autocast("cpu", enabled=bf16), torch.set_grad_enabled(training):
        levels = backbone(images.contiguous(memory_format=torch.channels_last))
    return torch.cat([level.float().flatten(1) for level in levels], dim=1)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("overrides", BACKBONES)
def test_the_maps_are_mmdets_in_fp32(overrides, training):
    images = torch.randn(2, 3, 96, 64)
    found, exact = (maps(one, images, training=training, bf16=False) for one in backbones(**overrides))
    assert found.requires_grad == training
    assert 0 < (found - exact).norm() < 1e-5 * exact.norm()


@pytest.mark.skipif(not HAS_BF16, reason="needs a CPU with bf16")
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("overrides", BACKBONES)
def test_the_maps_are_as_near_to_fp32_as_mmdets_in_bf16(overrides, training):
    (own, theirs), images = backbones(**overrides), torch.randn(2, 3, 96, 64)
    exact = maps(theirs, images, training=training, bf16=False)
    found, stock = (maps(one, images, training=training) for one in (own, theirs))
    assert found.requires_grad == training
    assert not found.equal(stock)
    assert (found - exact).norm() < 2 * (stock - exact).norm()


@pytest.mark.parametrize("bf16", sorted({False, HAS_BF16}))
@pytest.mark.parametrize("room", [0, 3])
def test_the_memo_changes_no_bit_and_keeps_its_limit(monkeypatch, room, bf16):
    monkeypatch.setattr(fusion, "MEMO_BYTES", room * 64 * 24 * 16 * (2 if bf16 else 4))
    (used, _), images = backbones(), torch.randn(5, 3, 96, 64)
    for members in ([0, 1], [1, 2], [3, 4], [2, 0], [4, 1]):
        assert maps(used, images[members], training=True, bf16=bf16).equal(
            maps(backbones()[0], images[members], training=True, bf16=bf16)
        )
    assert len(used.forward._memo) == room


@pytest.mark.parametrize("training", [False, True])
def test_loaded_weights_take_effect(training):
    (used, _), (other, _), images = backbones(0), backbones(1), torch.randn(1, 3, 64, 64)
    maps(used, images, training=training)
    used.load_state_dict(other.state_dict())
    assert maps(used, images, training=training).equal(maps(other, images, training=training))
