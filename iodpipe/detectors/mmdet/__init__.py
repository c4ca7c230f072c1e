"""Any detector of mmdet's, through its own `loss` and `predict`."""

from pydantic import NonNegativeInt, PositiveInt

from iodpipe.config.recipes import Recipe
from iodpipe.detectors.kind import DetectorKind


class MMDetRecipe(Recipe):
    network: str = ""
    """The config's `model`, as a Python literal, which keeps its tuples."""
    weights_prefix: str | None = None
    """Of the backbone's keys in the file that `weights` names."""
    stretch: bool = False
    """Whether the pipeline resizes each side by itself."""
    pad_to_size: bool = False
    pad_to_multiple: PositiveInt = 1
    pad_value: NonNegativeInt = 0

    @property
    def fixed_size(self) -> tuple[int, int] | None:
        return self.size_limits if self.stretch else None


_SMALL = MMDetRecipe(weights=None, precision="fp32")
KIND = DetectorKind(
    mmdet_type=None,
    recipes={
        "small": _SMALL,
        "foundation": _SMALL,
        "paper": _SMALL.overridden({"batch_size": 16, "warmup": 500}),
    },
    assigners=("mmdet",),
    named_by="detector: {config: FILE}",
)
