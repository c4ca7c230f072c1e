"""A config and a checkpoint as a user of stock mmdet has them."""

from pathlib import Path

import mmdet

SHIPPED = Path(mmdet.__file__).parent / ".mim/configs"
_SMALL_RESNET = "depth=18, base_channels=16, frozen_stages=-1, norm_eval=False, init_cfg=None"
_FPN = f"backbone=dict({_SMALL_RESNET}), neck=dict(in_channels=[16, 32, 64, 128], out_channels=64)"
_DETR = (
    f"backbone=dict({_SMALL_RESNET}), neck=dict(in_channels=[32, 64, 128]), num_queries=40,"
    "encoder=dict(num_layers=1), decoder=dict(num_layers=2), bbox_head=dict(num_classes=3)"
)
_RCNN = (
    f"{_FPN}, rpn_head=dict(in_channels=64, feat_channels=64), roi_head=dict("
    "bbox_roi_extractor=dict(out_channels=64),"
    "bbox_head=dict(in_channels=64, fc_out_channels=64, num_classes=3))"
)
MODELS = {
    "gfl": (
        "gfl/gfl_r50_fpn_1x_coco.py",
        f"{_FPN}, bbox_head=dict(num_classes=3, in_channels=64, feat_channels=64, stacked_convs=1)",
    ),
    "faster_rcnn": ("faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py", _RCNN),
    "caffe": ("faster_rcnn/faster-rcnn_r50-caffe_fpn_1x_coco.py", _RCNN),
    "deformable_detr": ("deformable_detr/deformable-detr-refine-twostage_r50_16xb2-50e_coco.py", _DETR),
    "plain_detr": ("deformable_detr/deformable-detr_r50_16xb2-50e_coco.py", _DETR),
}


def write_config(file, name, more=""):
    base, model = MODELS[name]
    file.write_text(
        f"_base_ = '{SHIPPED / base}'\nmodel = dict({model})\n"
        "pipeline = [dict(type='LoadImageFromFile'), dict(type='Resize', scale=(96, 96), keep_ratio=True),"
        " dict(type='PackDetInputs')]\n"
        f"test_dataloader = dict(dataset=dict(pipeline=pipeline))\n{more}"
    )
    return file


def train_with_stock_runner(config_file, annotations, classes, out):
    """One iteration, so that the checkpoint holds all that mmengine's do: logs, optimiser and schedule."""
    from mmengine import Config
    from mmengine.runner import Runner

    config = Config.fromfile(config_file)
    pipeline = [config.pipeline[0], {"type": "LoadAnnotations"}, *config.pipeline[1:]]
    config.train_dataloader.update(num_workers=0, persistent_workers=False)
    config.train_dataloader.dataset.update(
        data_root=str(annotations.parent),
        ann_file=annotations.name,
        data_prefix={"img": ""},
        metainfo={"classes": classes},
        pipeline=pipeline,
        indices=2,
    )
    config.update(
        dict.fromkeys(
            f"{split}_{part}" for split in ("val", "test") for part in ("cfg", "dataloader", "evaluator")
        )
    )
    config.merge_from_dict(
        {
            "work_dir": str(out.parent / "work_dir"),
            "log_level": "ERROR",
            "train_cfg.max_epochs": 1,
            "optim_wrapper.optimizer.lr": 1e-9,
        }
    )
    Runner.from_cfg(config).train()
    return (out.parent / "work_dir/epoch_1.pth").rename(out)
