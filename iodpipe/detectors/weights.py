"""Loading weights into a network."""

from collections import OrderedDict
from typing import Any

from torch import Tensor, nn

from iodpipe.messages.errors import UserError


def load_exactly(module: nn.Module, weights: dict[str, Tensor], origin: str) -> None:
    """A weight that is missing, left over or of another shape is an error, never skipped."""
    versioned: Any = OrderedDict(weights)
    # Without its version, one of mmdet's layers renames keys. Batch norm only forgives a missing counter.
    versioned._metadata = {
        name: {"version": layer._version}
        for name, layer in module.named_modules()
        if not isinstance(layer, nn.modules.batchnorm._BatchNorm)
    }
    try:
        module.load_state_dict(versioned, strict=True)
    except RuntimeError as error:
        first = str(error).splitlines()[1].strip()[:300]
        raise UserError(f"{origin} doesn't fit this detector and recipe: {first}") from None
