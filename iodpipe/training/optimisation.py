"""A recipe's optimiser and schedule, in mmengine's terms."""

import torch
from mmengine.optim import LinearLR, MultiStepLR, OptimWrapper, _ParamScheduler

from iodpipe.config.recipes import Recipe
from iodpipe.detectors.detector import Detector


def build_optimizer(detector: Detector) -> OptimWrapper:
    recipe = detector.recipe
    by_scale: dict[float, list[torch.Tensor]] = {1: []}  # The first group's rate is the one that is reported.
    for name, weight in detector.model.named_parameters():
        if weight.requires_grad:
            scale = 0.1 if any(part in name for part in detector.slow_weights) else 1
            by_scale.setdefault(
                recipe.backbone_lr_scale if name.startswith("backbone.") else scale, []
            ).append(weight)
    groups = [{"params": weights, "lr": recipe.lr * scale} for scale, weights in by_scale.items()]
    momentum = {"momentum": 0.9} if recipe.optimizer == "SGD" else {}
    kind = getattr(torch.optim, recipe.optimizer)
    optimizer = kind(groups, lr=recipe.lr, weight_decay=recipe.weight_decay, fused=True, **momentum)
    return OptimWrapper(optimizer)


def schedule(optimizer: OptimWrapper, recipe: Recipe, per_epoch: int) -> list[_ParamScheduler]:
    warmup = (
        [LinearLR(optimizer, start_factor=0.001, end=recipe.warmup, by_epoch=False)]
        if recipe.warmup > 1
        else []
    )
    drops = [epoch * per_epoch for epoch in recipe.drop_after]
    return [*warmup, MultiStepLR(optimizer, milestones=drops, gamma=0.1, by_epoch=False)]
