"""Stock mmdet as the reference, and random batches to compare on."""

from pathlib import Path

import mmdet
import torch
from mmengine import Config
from mmengine.structures import InstanceData

from iodpipe.data import canvas
from iodpipe.detectors.detector import Detector, Targets
from tests.samples import tiny_recipe

CLASSES = 3


def shipped_config():
    return Config.fromfile(Path(mmdet.__file__).parent / ".mim/configs/gfl/gfl_r50_fpn_1x_coco.py")


def ours(assigner="atss", classes=CLASSES, seed=0):
    """In fp32, with a head that is far from uniform."""
    torch.manual_seed(seed)
    detector = Detector.build("gfl", tiny_recipe(precision="fp32"), classes, assigner)
    head = detector.model.bbox_head
    for layer in (head.gfl_cls, head.gfl_reg):
        torch.nn.init.normal_(layer.weight, std=0.08)
    return detector


def twin(detector):
    """mmdet's own GFL config, shrunk to our sizes, with our weights."""
    from mmdet.registry import MODELS

    config = shipped_config().model
    config.backbone.update(depth=18, base_channels=16, frozen_stages=-1, norm_eval=False, init_cfg=None)
    config.neck.update(in_channels=[16, 32, 64, 128], out_channels=64)
    config.bbox_head.update(num_classes=CLASSES, in_channels=64, feat_channels=64, stacked_convs=1)
    model = MODELS.build(config)
    model.load_state_dict(detector.model.state_dict())
    return model


def batch(seed, sizes=((200, 150), (120, 190), (90, 60)), counts=(6, 0, 3)):
    """The images, and our pixels, sizes and targets of them."""
    rng = torch.Generator().manual_seed(seed)
    images = [
        torch.randint(256, (height, width, 3), generator=rng, dtype=torch.uint8) for width, height in sizes
    ]
    pixels, sizes = map(torch.from_numpy, canvas.stack([image.numpy() for image in images]))
    owners = torch.repeat_interleave(torch.tensor(counts))
    corners = torch.rand(len(owners), 2, 2, generator=rng).sort(dim=1).values * sizes[owners, None]
    classes = torch.randint(CLASSES, owners.shape, generator=rng)
    return images, pixels, sizes, Targets(corners.flatten(1), classes, torch.ones(len(owners)), owners)


def as_mmdet(images, targets):
    from mmdet.structures import DetDataSample

    samples = []
    for index, image in enumerate(images):
        own, shape = targets.image == index, tuple(image.shape[:2])
        sample = DetDataSample(metainfo={"img_shape": shape, "ori_shape": shape, "scale_factor": (1, 1)})
        sample.gt_instances = InstanceData(bboxes=targets.boxes[own], labels=targets.classes[own])
        samples.append(sample)
    return {"inputs": [image.flip(-1).permute(2, 0, 1) for image in images], "data_samples": samples}
