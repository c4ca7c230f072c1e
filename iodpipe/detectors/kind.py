"""What can be known of a detector without importing torch: its recipes, and what it can run."""

from dataclasses import dataclass, field
from typing import Any, Self, get_args

from iodpipe.config.recipes import Recipe, RecipeName


@dataclass(frozen=True)
class DetectorKind:
    mmdet_type: str | None
    """The model of mmdet's for which it is a fast path."""
    recipes: dict[RecipeName, Recipe]
    assigners: tuple[str, ...]
    """The first is the default for methods, and the last for a base model, except under `foundation`."""
    two_stage: bool = False
    """Whether it has an RPN's regions, which FaCHD works on."""
    increments: dict[RecipeName, dict[str, Any]] = field(default_factory=dict)
    """How a recipe's schedule differs after step 0."""
    named_by: str = ""
    """How a config brings a model that its own library runs."""
    trainable: bool = True

    @classmethod
    def frozen(cls, recipe: Recipe, named_by: str) -> Self:
        return cls(
            None, dict.fromkeys(get_args(RecipeName), recipe), ("none",), named_by=named_by, trainable=False
        )

    @property
    def is_foreign(self) -> bool:
        return bool(self.named_by)


RESNET_50_WITH_SGD: dict[str, Any] = {
    "depth": 50,
    "train_norm": True,
    "channels": 256,
    "warmup": 500,
    "optimizer": "SGD",
    "weight_decay": 1e-4,
    "max_grad_norm": None,
}

FOUNDATION: dict[str, Any] = {
    "backbone": "vit_small_patch14_dinov2.lvd142m",
    "weights": "timm/vit_small_patch14_dinov2.lvd142m",
    "image_size": 448,
    "batch_size": 4,
    "epochs": 20,
    "drop_after": (16,),
    "backbone_lr_scale": 1,  # Only the stem learns.
}
