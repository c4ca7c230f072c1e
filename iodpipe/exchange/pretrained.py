"""The file that an mmdet config names as its pretrained backbone, as safetensors."""

import tempfile
from pathlib import Path

import torch
from mmengine.runner import checkpoint as zoos

from iodpipe.detectors.folder import write_weights
from iodpipe.exchange.checkpoint import read_checkpoint
from iodpipe.messages.errors import UserError


def convert(file: Path, out: Path) -> None:
    write_weights(out, read_checkpoint(file)[0])


def fetch(name: str, out: Path) -> None:
    """`name` is an address, or a name in one of mmengine's lists, such as open-mmlab://darknet53."""
    scheme, _, key = name.partition("://")
    lists = {
        "open-mmlab": zoos.get_external_models,
        "torchvision": zoos.get_torchvision_models,
        "mmcls": zoos.get_mmcls_models,
    }
    address = lists[scheme]().get(key, name) if scheme in lists else name
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        try:
            torch.hub.download_url_to_file(address, str(Path(scratch, "weights.pth")), progress=False)
        except (OSError, ValueError) as error:
            raise UserError(
                f"The pretrained backbone can't be fetched from {address}: {error}\n"
                "Fetch it elsewhere, and name the file in `train: {weights: backbone.pth}`. "
                "Or start from random weights, with `train: {weights: null}`."
            ) from None
        convert(Path(scratch, "weights.pth"), out)
