"""Which old classes a student's labels can't protect, because the images hardly show them."""

import polars as pl

from iodpipe.data.overlap import SAME_OBJECT_IOU, overlapping
from iodpipe.messages.errors import abridged

FEWEST_OBJECTS = 10
SURE = 0.6  # A model finds many objects of an absent class at lower scores.


def believed(labels: pl.DataFrame) -> pl.DataFrame:
    """The boxes that are real or sure.

    A pseudo-label on a real box doesn't count: it is most often a new object, mistaken for an old one.
    """
    real, pseudo = (
        labels.filter(source="annotation"),
        labels.filter(pl.col("score") >= SURE, source="pseudo"),
    )
    return pl.concat([real, pseudo.filter(~overlapping(pseudo, real, SAME_OBJECT_IOU))])


def at_risk(labels: pl.DataFrame, old: list[str]) -> dict[str, int]:
    """Those with too few boxes that are real or sure, and how many each has."""
    counts = dict(believed(labels)["class_name"].value_counts().iter_rows())
    return {name: counts.get(name, 0) for name in old if counts.get(name, 0) < FEWEST_OBJECTS}


def warning(risks: dict[str, int]) -> str:
    named = abridged([f"{name} ({count})" for name, count in risks.items()], 40)
    return (
        f"At risk of being forgotten, with under {FEWEST_OBJECTS} sure objects in the training images: "
        f"{named}. Add images that show them, or replay `old_images`."
    )
