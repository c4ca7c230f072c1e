import pytest
import torch

from iodpipe import hardware
from iodpipe.detectors.detector import Detector
from tests.samples import DEVICES, tiny_recipe

BACKBONES = [
    {"depth": 18},
    {"depth": 50},
    {"depth": 50, "backbone": {"type": "ResNetV1d"}},
    {"depth": 50, "backbone": {"style": "caffe"}},
    {"depth": 50, "width": 64, "backbone": {"type": "ResNeXt", "groups": 32, "base_width": 4}},
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("backbone", BACKBONES)
def test_the_fused_pyramid_is_as_near_to_fp32_as_mmdets_in_bf16(device, backbone):
    from mmdet.registry import MODELS
    from mmengine import ConfigDict

    if not hardware.has_bf16(device := torch.device(device)):
        pytest.skip("no bf16")
    torch.manual_seed(0)
    detector = Detector.build("gfl", tiny_recipe(**backbone), 2, "atss")
    for norm in detector.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            for part, low in (
                (norm.weight, 0.3),
                (norm.bias, -0.2),
                (norm.running_mean, -0.2),
                (norm.running_var, 1),
            ):
                part.data.uniform_(low, low + 0.4)
    theirs = MODELS.build(ConfigDict(detector.mmdet_config(2)))
    theirs.load_state_dict(detector.model.state_dict())
    images = torch.randn(2, 3, 96, 64, device=device).contiguous(memory_format=torch.channels_last)

    def outputs_and_gradients(model, bf16):
        model.to(device, memory_format=torch.channels_last).eval().zero_grad()
        with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
            out = torch.cat([level.float().flatten() for level in model.backbone(images)])
        out.square().mean().backward()
        return out.detach(), torch.cat([weight.grad.flatten() for weight in model.backbone.parameters()])

    runs = [
        outputs_and_gradients(*case) for case in ((theirs, False), (theirs, True), (detector.model, True))
    ]
    for exact, stock, own in zip(*runs, strict=True):
        assert not own.equal(stock)
        assert (own - exact).norm() < 2 * (stock - exact).norm()
