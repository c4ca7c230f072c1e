from math import log

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from iodpipe.detectors.faster_rcnn import matching, rpn
from iodpipe.detectors.faster_rcnn.matching import Padded, match, sample
from iodpipe.detectors.faster_rcnn.model import FasterRCNN
from iodpipe.detectors.faster_rcnn.roi_align import roi_align
from iodpipe.detectors.losses import softened_cross_entropy
from iodpipe.detectors.registry import DETECTORS
from tests.detectors import stock

EVERY = 10**6  # So large a sample that none is left to chance.


def shipped():
    config = stock.shipped_config("faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py").model
    config.roi_head.bbox_roi_extractor.roi_layer.use_torchvision = True
    return config


def twin(detector):
    from mmdet.registry import MODELS

    config, recipe = shipped(), detector.recipe
    config.backbone.update(depth=18, base_channels=16, frozen_stages=-1, norm_eval=False, init_cfg=None)
    config.neck.update(in_channels=[16, 32, 64, 128], out_channels=64)
    config.rpn_head.update(in_channels=64, feat_channels=64)
    config.roi_head.bbox_roi_extractor.update(out_channels=64)
    config.roi_head.bbox_roi_extractor.roi_layer.sampling_ratio = recipe.roi_samples
    config.roi_head.bbox_head.update(in_channels=64, fc_out_channels=64, num_classes=stock.CLASSES)
    config.train_cfg.rpn.sampler.num = config.train_cfg.rcnn.sampler.num = EVERY
    config.train_cfg.rpn_proposal.update(nms_pre=2 * recipe.proposals, max_per_img=recipe.proposals)
    config.test_cfg.rpn.update(nms_pre=recipe.proposals, max_per_img=recipe.proposals)
    model = MODELS.build(config)
    model.load_state_dict(detector.model.state_dict())
    return model


@pytest.mark.parametrize(
    ("seed", "counts", "samples"), [(0, (6, 0, 3), 0), (1, (25, 9, 14), 1), (2, (1, 1, 1), 2)]
)
def test_loss_and_gradients_equal_stock_faster_rcnns(seed, counts, samples, monkeypatch):
    monkeypatch.setattr(rpn, "SAMPLED_ANCHORS", EVERY)
    detector = stock.two_stage(seed=seed, finest_stride=4, rois=EVERY, roi_samples=samples)
    stock.assert_same_loss_and_gradients(detector, twin(detector), seed, counts)


@pytest.mark.parametrize("samples", [0, 1])
def test_detections_equal_stock_faster_rcnns(samples):
    detector = stock.two_stage(finest_stride=4, roi_samples=samples)
    stock.assert_same_detections(detector, twin(detector))


def test_the_paper_recipe_is_the_model_that_mmdet_ships():
    from mmdet.registry import MODELS

    ours, theirs = (
        FasterRCNN(DETECTORS["faster_rcnn"].recipes["paper"], 80, "max_iou").model,
        MODELS.build(shipped()),
    )
    assert stock.layout(ours) == stock.layout(theirs)
    assert repr(ours.roi_head.bbox_roi_extractor) == repr(theirs.roi_head.bbox_roi_extractor)


@given(st.integers(0, 10_000), st.integers(1, 3))
def test_roi_align_equals_torchvisions(seed, samples):
    from mmdet.models import SingleRoIExtractor

    layer = {"type": "RoIAlign", "output_size": 7, "sampling_ratio": samples, "use_torchvision": True}
    extractor, rng = SingleRoIExtractor(layer, 2, [8, 16, 32]), torch.Generator().manual_seed(seed)
    pyramid = [torch.randn(2, 2, 320 // stride, 416 // stride, generator=rng) for stride in (8, 16, 32)]
    boxes = (torch.rand(2, 9, 2, 2, generator=rng).sort(2).values * torch.tensor([416, 320])).flatten(2)
    boxes[0, :2] = torch.tensor([[0, 0, 416, 320], [0, 0, 0, 0]])
    rois = torch.cat([torch.arange(18)[:, None] // 9, boxes.flatten(0, 1)], dim=1)
    assert_close(
        roi_align(extractor, pyramid, boxes).flatten(0, 1),
        extractor(pyramid, rois).flatten(1),
        atol=1e-4,
        rtol=0,
    )


@pytest.mark.parametrize(
    ("positives", "negatives", "expected"), [(10, 30, (2, 6)), (1, 30, (1, 7)), (10, 3, (2, 3))]
)
def test_sampling_fills_the_positive_share_and_then_the_rest(positives, negatives, expected):
    kinds = torch.tensor([[1] * positives + [-1] * negatives + [0] * 5])
    index, drawn = sample(kinds == 1, kinds == -1, 8, 0.25)
    taken = kinds.gather(1, index)[drawn].tolist()
    assert (taken.count(1), taken.count(-1), len(taken)) == (*expected, sum(expected))


def test_matching_in_chunks_changes_nothing(monkeypatch):
    boxes, regions = Padded.of(stock.batch(0)[-1], 3).boxes, stock.batch(1, counts=(90, 0, 0))[-1].boxes[None]
    expected = match(regions, boxes, min_pos_iou=0.3)
    monkeypatch.setattr(matching, "_PAIRS_AT_ONCE", 1)
    assert_close(match(regions, boxes, min_pos_iou=0.3), expected)


def test_q_softens_the_target_between_the_class_and_the_background():
    loss = softened_cross_entropy(torch.tensor([0.1, 0.6, 0.3]).log(), torch.tensor(1), torch.tensor(0.75))
    assert loss.item() == pytest.approx(-0.75 * log(0.6) - 0.25 * log(0.3))


def test_a_proposal_label_teaches_the_rpn_and_not_the_head():
    detector, (_, pixels, sizes, targets) = stock.two_stage(), stock.batch(0)

    def losses(**changes):
        torch.manual_seed(0)
        return {
            name: loss.item()
            for name, loss in detector.loss(pixels, sizes, targets._replace(**changes)).items()
        }

    full, partial = losses(), losses(proposal_only=targets.real)
    assert partial["loss_rpn_bbox"] == full["loss_rpn_bbox"] > 0
    assert partial["loss_bbox"] == 0 < full["loss_bbox"]
    assert partial == losses(proposal_only=targets.real, classes=(targets.classes + 1) % 3)


def test_growing_the_head_keeps_the_old_logits_and_boxes_and_moves_the_background():
    old, grown = stock.two_stage(3), stock.two_stage(5, seed=1)
    grown.inherit(old.model.state_dict())
    pooled = torch.randn(4, 64 * 49)
    (old_logits, old_deltas), (logits, deltas) = old.head(pooled), grown.head(pooled)
    assert_close(logits[:, [0, 1, 2, 5]], old_logits)
    assert_close(logits[:, 3:5], old_logits[:, :3].mean(1, keepdim=True).expand(-1, 2))
    assert_close(deltas[:, :12], old_deltas)


def test_an_intermediate_model_takes_all_but_the_previous_ones_classes():
    old, other = stock.two_stage(3), stock.two_stage(2, seed=1)
    other.inherit(old.model.state_dict(), keep_classes=False)
    assert other.head.shared_fcs[0].weight.equal(old.head.shared_fcs[0].weight)
    assert other.head.fc_cls.weight.equal(stock.two_stage(2, seed=1).head.fc_cls.weight)
