"""A recipe's optimiser and schedule, in mmengine's terms."""

from typing import Any

import torch
from mmengine.optim import OptimWrapper

from iodpipe.config.recipes import Recipe


def optimiser(model: torch.nn.Module, recipe: Recipe) -> OptimWrapper:
    trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    backbone = [trained.pop(name) for name in list(trained) if name.startswith("backbone.")]
    groups = [
        {"params": list(trained.values())},
        {"params": backbone, "lr": recipe.lr * recipe.backbone_lr_scale},
    ]
    momentum = {"momentum": 0.9} if recipe.optimizer == "SGD" else {}
    kind = getattr(torch.optim, recipe.optimizer)
    stepper = kind(groups, lr=recipe.lr, weight_decay=recipe.weight_decay, fused=True, **momentum)
    return OptimWrapper(stepper, clip_grad=recipe.max_grad_norm and {"max_norm": recipe.max_grad_norm})


def schedule(recipe: Recipe, per_epoch: int) -> list[dict[str, Any]]:
    drops = {
        "type": "MultiStepLR",
        "milestones": [epoch * per_epoch for epoch in recipe.drop_after],
        "gamma": 0.1,
    }
    warmup = {"type": "LinearLR", "start_factor": 0.001, "end": recipe.warmup}
    return [{**part, "by_epoch": False} for part in ([warmup, drops] if recipe.warmup > 1 else [drops])]
