"""A config and a checkpoint that stock mmdet runs without iodpipe."""

import shutil
from pathlib import Path
from pprint import pformat

import torch

from iodpipe.detectors import folder, mmdet_compat

MODULE = "mmdet_extras"
"""The export's one module, which its config imports from its own folder."""
_OWN_FOLDER = 'import sys\n\nsys.path.append(r"""{{ fileDirname }}""")\n'


def write_mmdet(model: Path, out: Path) -> None:
    card, detector = folder.load(model)
    recipe, metainfo = card.recipe, {"classes": tuple(card.classes)}
    pipeline = [
        {"type": "LoadImageFromFile"},
        {
            "type": "Resize",
            "scale": recipe.size_limits,
            "keep_ratio": True,
        },
        {
            "type": "PackDetInputs",
            "meta_keys": ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor"),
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
        "model": detector.mmdet_config(len(card.classes)),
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
    shutil.copyfile(mmdet_compat.__file__, out / f"{MODULE}.py")
    weights = detector.model.state_dict()  # With the layers' versions, or mmdet would rename some keys.
    torch.save({"state_dict": weights, "meta": {"dataset_meta": metainfo}}, out / "checkpoint.pth")
