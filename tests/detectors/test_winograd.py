import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from iodpipe.detectors import winograd
from iodpipe.detectors.detector import Detector
from tests.samples import tiny_recipe


def pair(*channels, **options):
    plain = nn.Conv2d(*channels, **{"kernel_size": 3, "padding": 1} | options)
    quick = copy.deepcopy(plain)
    winograd.speed_up(quick)
    return quick, plain


def is_used(output):
    step = output.grad_fn
    while step and not isinstance(step, torch.autograd.function.BackwardCFunction):
        step = step.next_functions[0][0] if step.next_functions else None
    return bool(step)


@settings(max_examples=25)
@given(st.integers(1, 22), st.integers(1, 22), st.booleans(), st.booleans(), st.booleans())
def test_outputs_and_gradients_are_torchs_on_any_map(height, width, bias, channels_last, is_first):
    torch.manual_seed(0)
    layers = pair(64, 68, bias=bias)
    maps = torch.randn(400 // (height * width) + 1, 64, height, width)
    if channels_last:
        maps, *layers = (one.to(memory_format=torch.channels_last) for one in (maps, *layers))
    maps.requires_grad_(not is_first)
    gradient, found = torch.randn(len(maps), 68, height, width), []
    for layer in layers:
        output = layer(maps).mul_(2)  # As a ReLU changes it in place.
        inputs = [*layer.parameters(), *[maps] * (not is_first)]
        found.append([output, *torch.autograd.grad(output, inputs, gradient)])
    assert is_used(found[0][0])
    assert found[0][0].is_contiguous() == found[1][0].is_contiguous()
    for own, theirs in zip(*found, strict=True):
        assert (own - theirs).norm() < 1e-5 * theirs.norm()


@pytest.mark.parametrize(
    "options",
    [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding": 0}, {"padding_mode": "reflect"}],
    ids=str,
)
def test_other_convolutions_are_left_alone(options):
    (quick, plain), maps = pair(128, 128, **options), torch.randn(1, 128, 24, 24)
    assert quick(maps).equal(plain(maps))


def test_a_detector_uses_it_only_in_training_in_fp32():
    detector = Detector.build("gfl", tiny_recipe(channels=64), 2, "atss")
    layer, maps = detector.model.bbox_head.gfl_reg, torch.randn(1, 64, 24, 24)
    assert is_used(layer(maps))
    with torch.autocast("cpu"):
        assert not is_used(layer(maps))
    detector.eval()
    assert not is_used(layer(maps))
