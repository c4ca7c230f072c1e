"""A detector of Hugging Face's Transformers, which is never trained here."""

from iodpipe.config.recipes import Recipe
from iodpipe.detectors.kind import DetectorKind


class TransformersRecipe(Recipe):
    network: str = ""
    """The model's config, as JSON."""
    processor: str = ""
    """Its image processor's, as JSON."""
    outputs: tuple[int, ...] = ()
    """The class of each of its labels, or −1 for one with no name."""


KIND = DetectorKind.frozen(TransformersRecipe(), "start: {transformers: NAME_OR_FOLDER}")
