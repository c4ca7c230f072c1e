"""A config and a checkpoint that mmdet runs without iodpipe."""

import inspect
import re
from pathlib import Path
from pprint import pformat

import torch

from iodpipe.detectors import foundation, junction, mmdet_compat, own_stages, thresholds
from iodpipe.detectors.branched import Branched, base_of, load
from iodpipe.detectors.foreign import Foreign
from iodpipe.detectors.registry import DETECTORS
from iodpipe.exchange import branched, in_mmdet
from iodpipe.messages.errors import UserError

MODULE = "mmdet_extras"
"""The export's one module, which its config imports from its own folder."""
_OWN_FOLDER = 'import sys\n\nsys.path.append(r"""{{ fileDirname }}""")\n'


def write_mmdet(model: Path, out: Path) -> None:
    card, detector = load(model)
    base = base_of(detector)
    pooled = isinstance(base, Foreign) and not (card.is_plain or card.branch_backbone)
    if pooled or not DETECTORS[card.detector].trainable:
        raise UserError(f"{model} has parts that an export to mmdet can't hold. Use --to onnx.")
    beside = card.branch_backbone if not card.is_plain else None
    if isinstance(detector, Branched) and not card.is_plain:
        network, weights = branched.to_mmdet(card, detector)
    else:  # A state dict has the layers' versions, without which mmdet would rename some keys.
        network, weights = base.mmdet_config(len(card.classes)), base.model.state_dict()
    metainfo = {"classes": tuple(card.classes)}
    pipeline = [
        {"type": "LoadImageFromFile"},
        *([{"type": in_mmdet.BranchImage.__name__, "scale": beside.size_limits}] if beside else []),
        *base.test_pipeline(),
        {
            "type": "PackDetInputs",
            "meta_keys": (
                "img_id",
                "img_path",
                "ori_shape",
                "img_shape",
                "scale_factor",
                *["branch_image"] * bool(beside),
            ),
        },
    ]
    data = {
        "type": "CocoDataset",
        "ann_file": "",
        "metainfo": metainfo,
        "pipeline": pipeline,
        "test_mode": True,
    }
    config = {
        "custom_imports": {"imports": [MODULE]},
        "default_scope": "mmdet",
        "model": network,
        "score_thresholds": list(map(thresholds.read(model).get, card.classes)),
        "test_dataloader": {
            "batch_size": 1,
            "sampler": {"type": "DefaultSampler", "shuffle": False},
            "dataset": data,
        },
        "visualizer": {"type": "DetLocalVisualizer", "name": "visualizer"},
    }
    text = "".join(
        f"{key} = {pformat(value, width=100, sort_dicts=False)}\n" for key, value in config.items()
    )
    # mmengine fills in anything in double braces before it runs a config, inside strings too.
    (out / "config.py").write_text(_OWN_FOLDER + text.replace("{{", r"\x7b\x7b"), encoding="utf-8")
    parts = [
        mmdet_compat,
        foundation,
        junction,
        own_stages,
        in_mmdet,
    ]  # Always all: a program imports only its first export's.
    source = re.sub(r"^from iodpipe.*\n", "", "\n\n".join(map(inspect.getsource, parts)), flags=re.MULTILINE)
    (out / f"{MODULE}.py").write_text(source, encoding="utf-8")
    torch.save({"state_dict": weights, "meta": {"dataset_meta": metainfo}}, out / "checkpoint.pth")
