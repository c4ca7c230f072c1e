"""Stock mmdet as the reference, and random batches to compare on."""

from pathlib import Path

import mmdet
import torch
from mmengine import Config
from mmengine.structures import InstanceData
from torch.testing import assert_close

from iodpipe.config.views import USUAL_OUTPUT
from iodpipe.data import canvas
from iodpipe.detectors import folder, winograd
from iodpipe.detectors.card import Card
from iodpipe.detectors.detector import Detector, Targets
from iodpipe.detectors.faster_rcnn import FasterRCNNRecipe
from iodpipe.detectors.registry import DETECTORS
from iodpipe.inference.views import Found, View, best_of_view, fuse
from tests.samples import TINY_RCNN, tiny_recipe

CLASSES = 3


def shipped_config(name="gfl/gfl_r50_fpn_1x_coco.py"):
    return Config.fromfile(Path(mmdet.__file__).parent / ".mim/configs" / name)


def ours(assigner="atss", classes=CLASSES, seed=0):
    """In fp32, with a head that is far from uniform."""
    torch.manual_seed(seed)
    detector = Detector.build("gfl", tiny_recipe(precision="fp32"), classes, assigner)
    head = detector.model.bbox_head
    for layer in (head.gfl_cls, head.gfl_reg):
        torch.nn.init.normal_(layer.weight, std=0.08)
    return detector


def two_stage(classes=CLASSES, seed=0, **overrides):
    """A Faster R-CNN in fp32, with heads that are far from uniform."""
    torch.manual_seed(seed)
    recipe = FasterRCNNRecipe().overridden(TINY_RCNN | {"precision": "fp32"} | overrides)
    detector = Detector.build("faster_rcnn", recipe, classes, "max_iou")
    for layer in (detector.head.fc_cls, detector.head.fc_reg, detector.model.rpn_head.rpn_cls):
        torch.nn.init.normal_(layer.weight, std=0.2)
    return detector


def saved(path, detector, groups):
    name = next(name for name, kind in DETECTORS.items() if detector.assigner in kind.assigners)
    card = Card(
        detector=name,
        groups=groups,
        recipe=detector.recipe,
        assigner=detector.assigner,
        seed=0,
        provenance={},
    )
    path.mkdir(exist_ok=True)
    folder.save(path, card, detector)
    return path


def assert_same_loss_and_gradients(detector, reference, seed, counts):
    images, pixels, sizes, targets = batch(seed, counts=counts)
    losses = detector.loss(pixels, sizes, targets)
    data = reference.data_preprocessor(as_mmdet(images, targets), training=True)
    # Another layout or kernel rounds differently, and then a ReLU here and there opens in one model only.
    winograd.speed_up(reference)
    data["inputs"] = data["inputs"].contiguous(memory_format=torch.channels_last)
    total, expected = reference.parse_losses(reference(**data, mode="loss"))
    assert_close(
        losses, {name: expected[name] for name in expected if name.startswith("loss_")}, rtol=1e-4, atol=1e-6
    )

    sum(losses.values()).backward()
    total.backward()
    for (name, own), theirs in zip(detector.model.named_parameters(), reference.parameters(), strict=True):
        assert (own.grad - theirs.grad).norm() <= 1e-4 * theirs.grad.norm() + 1e-6, name


def assert_same_detections(detector, reference):
    images, pixels, sizes, targets = batch(0, sizes=[(300, 250)], counts=[0])
    with torch.no_grad():
        expected = reference.eval().test_step(as_mmdet(images, targets))[0].pred_instances
        raw = Found(*(column[0].numpy() for column in detector.eval().detect(pixels, sizes)))
    best = best_of_view(raw, View((300, 250), (300, 250), False), USUAL_OUTPUT)
    found = list(map(torch.from_numpy, fuse([best], USUAL_OUTPUT, detector.nms_iou)))
    assert len(expected) > 30
    # By class and corner, since scores that are nearly equal may swap.
    own, theirs = (
        torch.tensor(
            sorted(
                torch.column_stack([classes, boxes, scores]).tolist(), key=lambda row: (row[0], sum(row[1:5]))
            )
        )
        for boxes, scores, classes in (found, (expected.bboxes, expected.scores, expected.labels))
    )
    assert_close(own, theirs, rtol=0, atol=1e-3)
    assert_close(found[1], expected.scores, rtol=0, atol=1e-3)


def layout(model):
    """What two configs must agree on to give the same model."""
    model.train()
    weights = {name: (weight.shape, weight.requires_grad) for name, weight in model.named_parameters()}
    return weights, [(type(module), module.training) for module in model.backbone.modules()]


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
    return images, pixels, sizes, real_targets(corners.flatten(1), classes, owners)


def real_targets(boxes, classes, owners):
    yes = torch.ones(len(owners), dtype=torch.bool)
    return Targets(boxes, classes, yes.float(), yes, ~yes, owners)


def as_mmdet(images, targets):
    from mmdet.structures import DetDataSample

    samples = []
    for index, image in enumerate(images):
        own, shape = targets.image == index, tuple(image.shape[:2])
        sample = DetDataSample(metainfo={"img_shape": shape, "ori_shape": shape, "scale_factor": (1, 1)})
        sample.gt_instances = InstanceData(bboxes=targets.boxes[own], labels=targets.classes[own])
        samples.append(sample)
    return {"inputs": [image.flip(-1).permute(2, 0, 1) for image in images], "data_samples": samples}
