import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from iodpipe.detectors.deformable_detr.levels import Shapes
from iodpipe.detectors.deformable_detr.sampling import weighted_samples
from iodpipe.detectors.deformable_detr.set_loss import match, set_loss
from iodpipe.detectors.detector import Detector
from iodpipe.detectors.registry import DETECTORS
from iodpipe.training.optimisation import build_optimizer
from tests.detectors import stock
from tests.samples import DEVICES, tiny_recipe

VARIANTS = {
    "-refine-twostage": {},
    "-refine": {"encoder_proposals": False},
    "": {"encoder_proposals": False, "refine_boxes": False},
}


def shipped(variant="-refine-twostage"):
    return stock.shipped_config(f"deformable_detr/deformable-detr{variant}_r50_16xb2-50e_coco.py")


def ours(variant="-refine-twostage", classes=stock.CLASSES, **overrides):
    """In fp32, and with none of the zeros that would hide a fault."""
    torch.manual_seed(0)
    recipe = tiny_recipe("deformable_detr", precision="fp32", queries=40, **VARIANTS[variant], **overrides)
    detector = Detector.build("deformable_detr", recipe, classes, "hungarian")
    for name, weight in detector.model.named_parameters():
        if not name.startswith("backbone."):
            weight.data += 0.02 * torch.randn_like(weight)
    return detector


def twin(detector, variant="-refine-twostage"):
    from mmdet.registry import MODELS

    config = shipped(variant).model
    config.update(num_queries=40)
    config.data_preprocessor.update(pad_size_divisor=32)
    config.backbone.update(
        depth=18,
        base_channels=16,
        frozen_stages=-1,
        norm_eval=False,
        init_cfg=None,
        norm_cfg={"type": "BN", "requires_grad": True},
    )
    config.neck.update(in_channels=[32, 64, 128])
    config.bbox_head.update(num_classes=stock.CLASSES)
    for coder, layers in ((config.encoder, 1), (config.decoder, 2)):
        coder.num_layers = layers
        for name, part in coder.layer_cfg.items():
            part.update({"feedforward_channels": 32, "ffn_drop": 0} if name == "ffn_cfg" else {"dropout": 0})
    model = MODELS.build(config)
    model.load_state_dict(detector.model.state_dict())
    return model


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("counts", [(6, 0, 3), (0, 0, 0), (50, 1, 1)])
def test_without_the_iou_target_loss_and_gradients_are_mmdets(variant, counts):
    detector = ours(variant, iou_target=False)
    reference = twin(detector, variant)
    images, pixels, sizes, targets = stock.batch(0, counts=counts)
    losses = detector.loss(pixels, sizes, targets)
    data = reference.data_preprocessor(stock.as_mmdet(images, targets), training=True)
    data["inputs"] = data["inputs"].contiguous(memory_format=torch.channels_last)
    by_layer = reference(**data, mode="loss")
    expected = {
        name: sum(loss for key, loss in by_layer.items() if key.rpartition(".")[2] == name) for name in losses
    }
    assert_close(losses, {name: loss.squeeze() for name, loss in expected.items()}, rtol=1e-4, atol=1e-5)

    sum(losses.values()).backward()
    sum(by_layer.values()).backward()
    for (name, own), theirs in zip(detector.model.named_parameters(), reference.parameters(), strict=True):
        assert (own.grad - theirs.grad).norm() <= 2e-3 * theirs.grad.norm() + 1e-5, name


@pytest.mark.parametrize("variant", VARIANTS)
def test_detections_are_mmdets(variant):
    detector = ours(variant)
    detector.model.bbox_head.cls_branches[1].bias.data += 4
    stock.assert_same_detections(detector, twin(detector, variant))


@pytest.mark.parametrize("q", [1, 0.5, 0])
def test_every_layer_learns_q_times_its_own_iou(q):
    # The label is 0, 0, 50, 100. The first layer's box is the whole image, and the second's is exact.
    boxes = torch.tensor([[0.5, 0.5, 1, 1], [0.25, 0.5, 0.5, 1]]).view(2, 1, 1, 4)
    targets = stock.real_targets(torch.tensor([[0.0, 0, 50, 100]]), torch.tensor([0]), torch.tensor([0]))
    logits = torch.full((2, 1, 1, 1), math.log(3))  # p = 0.75
    terms = set_loss(
        logits, boxes, torch.tensor([[100, 100]]), targets._replace(quality=torch.tensor([float(q)])), True
    )

    def by_hand(t):
        return 2 * (0.75 - 0.5 * t) * (t - 0.75) ** 2 * -(t * math.log(0.75) + (1 - t) * math.log(0.25))

    assert terms["loss_cls"].total.item() == pytest.approx(by_hand(q * 0.5) + by_hand(q))
    assert (terms["loss_bbox"].total, terms["loss_iou"].total, terms["loss_cls"].count) == (
        5 * 0.75,
        2 * 0.5,
        1,
    )


@given(st.integers(0, 999), st.lists(st.integers(0, 4), min_size=1, max_size=3))
def test_matching_is_the_cheapest_of_all(seed, counts):
    image = torch.repeat_interleave(torch.tensor(counts))
    costs = torch.rand(2, len(image), 4, generator=torch.Generator().manual_seed(seed))
    cheapest = sum(
        min(
            own[range(len(own)), list(queries)].sum()
            for queries in itertools.permutations(range(4), len(own))
        )
        for layer in costs
        for own in layer.split(counts)
    )
    chosen = match(costs, image, torch.ones_like(image))
    assert costs.take_along_dim(chosen[..., None], dim=2).sum().item() == pytest.approx(
        float(cheapest), abs=1e-5
    )


def test_the_host_is_waited_for_as_often_whatever_the_images_and_layers(monkeypatch):
    reads = []
    for name in ("cpu", "item", "tolist"):
        original = getattr(torch.Tensor, name)
        monkeypatch.setattr(
            torch.Tensor, name, lambda self, original=original: reads.append(1) or original(self)
        )

    def count(images, layers):
        detector, (_, *batch) = ours(decoder_layers=layers), stock.batch(0, [(90, 60)] * images, [2] * images)
        reads.clear()
        detector.loss(*batch)
        return len(reads)

    assert count(1, 1) == count(4, 5) == 4


@pytest.mark.parametrize("device", DEVICES)
@given(seed=st.integers(0, 999))
def test_attention_and_its_gradients_equal_mmcvs_reference(device, seed):
    from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch as reference

    rng, shapes = torch.Generator().manual_seed(seed), [(5, 7), (3, 4), (1, 1)]
    values, weights = torch.randn(2, 48, 2, 3, generator=rng), torch.rand(2, 6, 2, 3, 4, generator=rng)
    points = 2 * torch.rand(2, 6, 2, 3, 4, 2, generator=rng) - 0.5
    values, points, weights = inputs = [
        part.to(device).requires_grad_() for part in (values, points, weights)
    ]
    own, theirs = (
        (out, torch.autograd.grad(out.square().sum(), inputs))
        for out in (
            weighted_samples(values, Shapes(shapes, values), points, weights),
            reference(values, torch.tensor(shapes), points, weights),
        )
    )
    assert_close(own, theirs, atol=1e-4, rtol=1e-4)


def test_attention_takes_the_same_path_on_a_gpu(monkeypatch):
    """mmcv chooses its compiled op by these two."""
    detector, (_, *batch) = ours(), stock.batch(0)
    expected = detector.loss(*batch)
    monkeypatch.setattr("mmcv.ops.multi_scale_deform_attn.IS_CUDA_AVAILABLE", True)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    assert_close(detector.loss(*batch), expected)


@pytest.mark.parametrize("variant", VARIANTS)
def test_growing_widens_every_class_branch_and_changes_no_old_output(variant):
    old, grown = ours(variant).eval(), ours(variant, classes=8).eval()
    grown.inherit(old.model.state_dict())
    branches = grown.model.bbox_head.cls_branches
    assert [branch.out_features for branch in branches] == [8] * (3 if "twostage" in variant else 2)
    assert all(branch.weight[3:].std() < 0.015 for branch in branches)
    _, pixels, sizes, _ = stock.batch(0)
    (before, boxes, _), (after, same, _) = (one.outputs(pixels, sizes) for one in (old, grown))
    assert_close((after[..., :3], same), (before, boxes), atol=1e-4, rtol=0)


def test_a_view_with_fewer_points_than_queries():
    _, pixels, sizes, _ = stock.batch(0, [(20, 9)], [0])
    assert ours().eval().detect(pixels, sizes).boxes.isfinite().all()


def test_the_paper_recipe_is_the_model_and_the_optimiser_that_mmdet_ships():
    from mmdet.registry import MODELS
    from mmengine.optim import build_optim_wrapper

    config, recipe = shipped(), DETECTORS["deformable_detr"].recipes["paper"]
    detector, theirs = Detector.build("deformable_detr", recipe, 80, "hungarian"), MODELS.build(config.model)
    assert stock.layout(detector.model) == stock.layout(theirs)
    assert (repr(detector.model.encoder), repr(detector.model.decoder)) == (
        repr(theirs.encoder),
        repr(theirs.decoder),
    )
    assert (recipe.queries, recipe.max_grad_norm) == (
        theirs.num_queries,
        config.optim_wrapper.clip_grad.max_norm,
    )

    def rates(model, optimizer):
        groups = {
            weight: (group["lr"], group["weight_decay"])
            for group in optimizer.optimizer.param_groups
            for weight in group["params"]
        }
        return {name: groups[weight] for name, weight in model.named_parameters() if weight.requires_grad}

    assert rates(detector.model, build_optimizer(detector)) == rates(
        theirs, build_optim_wrapper(theirs, config.optim_wrapper)
    )
