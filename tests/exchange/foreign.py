"""Tiny models with random weights, as their own libraries save them."""

import os
from pathlib import Path

import numpy as np
import torch
from mmengine import Config

from iodpipe.config.views import USUAL_OUTPUT
from iodpipe.data.tables import CORNERS
from iodpipe.inference.detect import detect
from tests.exchange.checkpoints import SHIPPED

os.environ.setdefault("YOLO_OFFLINE", "true")
NAMES = ["cat", "dog", "bird"]
_RESNET = "backbone=dict(depth=18, base_channels=16, init_cfg=None)"
_FPN = f"{_RESNET}, neck=dict(in_channels=[16, 32, 64, 128], out_channels=32)"
_HEAD = "num_classes=3, in_channels=32, feat_channels=32, stacked_convs=1"
_FITTED = "dict(type='Resize', scale=(160, 128), keep_ratio=True)"
MMDET = {
    "retinanet": ("retinanet/retinanet_r50_fpn_1x_coco.py", f"{_FPN}, bbox_head=dict({_HEAD})", _FITTED),
    "rtmdet": (
        "rtmdet/rtmdet_tiny_8xb32-300e_coco.py",
        "backbone=dict(widen_factor=0.125, init_cfg=None), neck=dict(in_channels=[32, 64, 128],"
        f"out_channels=32), bbox_head=dict({_HEAD})",
        "dict(type='Resize', scale=(128, 128), keep_ratio=True),"
        "dict(type='Pad', size=(128, 128), pad_val=dict(img=(114, 114, 114)))",
    ),
    "fcos": (
        "fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py",
        f"{_FPN}, bbox_head=dict({_HEAD}, norm_cfg=None), data_preprocessor=dict(std=[58] * 3)",
        _FITTED,
    ),
    "yolox": (
        "yolox/yolox_s_8xb8-300e_coco.py",
        "backbone=dict(widen_factor=0.125), neck=dict(in_channels=[32, 64, 128], out_channels=32),"
        f"bbox_head=dict({_HEAD})",
        "dict(type='Resize', scale=(128, 128), keep_ratio=True), dict(type='Pad', pad_to_square=True)",
    ),
    "yolov3": (
        "yolo/yolov3_mobilenetv2_8xb24-320-300e_coco.py",
        "backbone=dict(init_cfg=None), bbox_head=dict(num_classes=3)",
        "dict(type='Resize', scale=(128, 96), keep_ratio=False)",
    ),
    "mask_rcnn": (
        "mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py",
        f"{_FPN}, rpn_head=dict(in_channels=32, feat_channels=32), test_cfg=dict(rpn=dict(max_per_img=50)),"
        "roi_head=dict(bbox_roi_extractor=dict(out_channels=32), mask_roi_extractor=dict(out_channels=32),"
        "bbox_head=dict(in_channels=32, fc_out_channels=32, num_classes=3),"
        "mask_head=dict(in_channels=32, num_convs=1, num_classes=3))",
        _FITTED,
    ),
    "dino": (
        "dino/dino-4scale_r50_8xb2-12e_coco.py",
        f"{_RESNET}, neck=dict(in_channels=[32, 64, 128]), num_queries=40, encoder=dict(num_layers=1),"
        "decoder=dict(num_layers=1), bbox_head=dict(num_classes=3), test_cfg=dict(max_per_img=100)",
        _FITTED,
    ),
}


def mmdet_config(name, more=""):
    base, model, steps = MMDET[name]
    Path("my.py").write_text(
        f"_base_ = '{SHIPPED / base}'\nmodel = dict({model})\n"
        f"pipeline = [dict(type='LoadImageFromFile'), {steps}, dict(type='PackDetInputs')]\n"
        f"test_dataloader = dict(dataset=dict(pipeline=pipeline))\n{more}"
    )
    return "my.py"


def settled(model, run):
    """Batch norm's statistics for noise, so that scores differ from place to place."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
            layer.momentum = 1
            layer.train()
    with torch.no_grad():
        run()
    return model.eval()


def mmdet_files(name):
    from mmdet.apis import init_detector

    torch.manual_seed(0)
    model = init_detector(Config.fromfile(mmdet_config(name)), palette="random", device="cpu")
    for key, weight in model.named_parameters():
        if "cls" in key or "conv_pred" in key:
            weight.data = 0.05 * torch.randn_like(weight)
    settled(model, lambda: model.extract_feat(torch.randn(2, 3, 128, 128)))
    torch.save({"state_dict": model.state_dict(), "meta": {"dataset_meta": {"classes": NAMES}}}, "my.pth")
    return {"config": "my.py", "checkpoint": "my.pth"}, model


def transformers_folder(name):
    import transformers as library

    torch.manual_seed(0)
    stages = {
        "hidden_sizes": [16, 16, 32, 32],
        "depths": [1] * 4,
        "embedding_size": 16,
        "layer_type": "basic",
    }
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "num_queries": 40}
    sizes |= {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "id2label": dict(enumerate(["N/A", *NAMES]))}
    if name == "detr":
        config = library.DetrConfig(backbone_config=library.ResNetConfig(**stages, out_indices=[4]), **sizes)
        processor = library.DetrImageProcessor(size={"shortest_edge": 128, "longest_edge": 200})
    else:
        kind = {"rt_detr": library.RTDetrConfig, "d_fine": library.DFineConfig}[name]
        config = kind(
            backbone_config=library.RTDetrResNetConfig(**stages, out_indices=[2, 3, 4]),
            encoder_in_channels=[16, 32, 32],
            encoder_hidden_dim=32,
            decoder_in_channels=[32] * 3,
            **sizes,
        )
        processor = library.RTDetrImageProcessor(size={"height": 128, "width": 128})
    model = library.AutoModelForObjectDetection.from_config(config)
    for key, weight in model.named_parameters():
        if weight.ndim == 2:
            torch.nn.init.normal_(weight, std=1 if "query_position" in key else weight.shape[1] ** -0.5)
        elif "class_embed" in key:
            weight.data.zero_()
    settled(model.eval(), lambda: model(torch.rand(2, 3, 128, 128))).save_pretrained("saved")
    processor.save_pretrained("saved")
    return {"transformers": "saved"}


def ultralytics_file(name):
    from ultralytics.nn.tasks import DetectionModel

    torch.manual_seed(0)
    model = DetectionModel(f"{name}.yaml", nc=3, verbose=False)
    model.names = dict(enumerate(NAMES))
    for key, weight in model.model[-1].named_parameters():
        if "cv3" in key and key.endswith(".2.bias"):
            weight.data.fill_(-1)
        elif "cv3" in key and key.endswith(".2.weight"):
            weight.data *= 0.1
    settled(model.eval(), lambda: model(torch.rand(4, 3, 128, 128).cummax(2)[0] * torch.rand(4, 3, 1, 128)))
    torch.save(
        {"model": None, "ema": model.half(), "train_args": {"imgsz": 128, "task": "detect"}}, "best.pt"
    )
    return {"ultralytics": "best.pt"}


def found_by(model, photo):
    """Rows of a box, 100 times its score, and 100 times its class."""
    found = detect(Path(model), [photo], USUAL_OUTPUT)
    classes = [100 * found.classes.index(name) for name in found.rows["class_name"]]
    return np.c_[found.rows.select(CORNERS), 100 * found.rows["score"], classes]


def assert_same(ours, boxes, scores, classes, size, within=0.1):
    """Our best boxes are theirs, once clipped, and their best is ours."""
    theirs = np.c_[np.clip(boxes, 0, np.tile(size, 2)), 100 * np.asarray(scores), 100 * np.asarray(classes)]
    theirs = theirs[(theirs[:, 2:4] > theirs[:, :2]).all(1)]
    apart = abs(ours[:10, None] - theirs).max(axis=2)
    assert len(ours) >= 3 and apart.min(axis=1).max() < within
    assert abs(ours[0, 4] - theirs[:, 4].max()) < within
