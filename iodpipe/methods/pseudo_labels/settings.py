"""Which candidates become pseudo-labels, and with what quality."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from iodpipe.config.settings import Fraction, Settings


class Selector(Settings):
    """Two-means over all of a class's scores, unless `queue`, `fixed`, `mixture` or `file` is set."""

    queue: Annotated[int, Field(ge=2, le=100_000)] | None = None
    fixed: Fraction | None = None
    mixture: bool = False
    file: Path | None = None
    noise: Fraction = 0.2  # Calibration values a label with this score at under 5% of a real one.
    max_overlap: Fraction | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.queue is not None) + (self.fixed is not None) + self.mixture + bool(self.file) > 1:
            raise ValueError("set only one of `queue`, `fixed`, `mixture` and `file`.")
        return self


class Calibration(Settings):
    alpha: PositiveFloat = 10.0
    delta: Fraction = 0.5


Quality = Calibration | Literal["score"] | None
"""How a pseudo-label's score becomes its quality."""
