import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

from iodpipe.config.views import USUAL_OUTPUT
from iodpipe.detectors import branched
from iodpipe.inference.detect import detect
from tests.exchange.test_export import IN_ONNXRUNTIME, PHOTO, assert_ours, found_in_mmdet
from tests.samples import TINY_FOUNDATION, make_scenes
from tests.stages import call, run_without_snakemake

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def model(here):
    """With a branch. Its scores are raised, so that it finds something."""
    card, whole = branched.load(run_without_snakemake("gfl", "best", **TINY_FOUNDATION, precision="fp32"))
    torch.manual_seed(0)
    for part in (whole.base, whole.branches[0].detector):
        torch.nn.init.normal_(part.class_layer.weight, std=0.08)
        part.class_layer.bias.data += 3
    Path("model").mkdir()
    branched.save(Path("model"), card, whole)
    make_scenes(here / "photos", 2)


def test_onnxruntime_gives_our_detections_at_any_size():
    call("export", "model", "--out=model.onnx")
    for size in [(96, 72), (120, 300), (640, 640)]:
        Image.open("photos/000001.jpg").resize(size).save(PHOTO)
        exec(IN_ONNXRUNTIME, scope := {})
        assert_ours(scope["boxes"], scope["scores"], scope["classes"])


def test_mmdet_gives_our_detections_and_the_export_is_read_back():
    call("export", "model", "--out=exported")
    assert_ours(*found_in_mmdet(sys.executable, ""))
    call("adopt", "exported/checkpoint.pth", "--config=exported/config.py", "--out=back")
    assert detect(Path("back"), [PHOTO], USUAL_OUTPUT).rows.height > 20
