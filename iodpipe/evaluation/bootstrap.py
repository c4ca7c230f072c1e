"""How much a class's AP, and its change between two models, depend on which images were drawn."""

import numpy as np
import polars as pl

from iodpipe.evaluation.matching import HIT, IGNORED, IOUS, Matches

RESAMPLES, CONFIDENCE = 500, 95
_RECALLS = np.linspace(0, 1, 101)
_CELLS_AT_ONCE = 2**23
_IOU_COLUMNS = {"AP": range(len(IOUS)), "AP50": [0], "AP75": [5]}


def resamples(images: int) -> np.ndarray:
    """How often each image is drawn: [1 + RESAMPLES, images]. The first row is the set as it is."""
    drawn = np.random.default_rng(0).multinomial(images, np.full(images, 1 / images), RESAMPLES)
    return np.vstack([np.ones(images), drawn]).astype(np.float32)


def average_precision(own: Matches, weights: np.ndarray, metric: str) -> np.ndarray:
    """COCO's, from 0 to 100, of one class under each row of `weights`. NaN where no object is drawn."""
    step = max(1, _CELLS_AT_ONCE // max(own.found.height, own.objects.height))
    return np.concatenate([_ap(own, weights[at : at + step], metric) for at in range(0, len(weights), step)])


def _ap(own: Matches, weights: np.ndarray, metric: str) -> np.ndarray:
    objects = weights[:, own.objects["image_id"]].sum(1, dtype=np.float64, keepdims=True)
    outcomes, drawn = own.found["outcomes"].to_numpy(), weights[:, own.found["image_id"].to_numpy()]
    # Precision peaks only at hits, so a box that is false at every IoU is needed only as a count.
    matter = np.flatnonzero(outcomes.reshape(-1, len(IOUS)).any(1))
    so_far, drawn = drawn.cumsum(1, dtype=np.float64)[:, matter], drawn[:, matter].astype(np.float64)
    total = np.zeros(len(weights))
    for column in _IOU_COLUMNS[metric] if matter.size else []:
        hits, ignored = ((drawn * (outcomes[matter, column] == kind)).cumsum(1) for kind in (HIT, IGNORED))
        precision = hits / (so_far - ignored).clip(min=1)
        best_from_here = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
        reached = np.searchsorted(_RECALLS, hits / objects.clip(min=1), side="right")
        total += (np.diff(reached, prepend=0) * best_from_here).sum(1) / len(_RECALLS)
    return np.where(objects[:, 0] > 0, 100 * total / len(_IOU_COLUMNS[metric]), np.nan)


def changes(before: Matches, after: Matches, classes: list[str], metric: str) -> pl.DataFrame:
    """For each of the `classes` that has objects: both scores, and the interval of their difference.

    Both models are scored on the same resamples, so that easy and hard images cancel.
    """
    rows, weights = [], resamples(max(1, after.images))
    for name in filter(after.by_class.__contains__, classes):
        first, second = (average_precision(one.by_class[name], weights, metric) for one in (before, after))
        interval = np.nanpercentile((second - first)[1:], [50 - CONFIDENCE / 2, 50 + CONFIDENCE / 2])
        rows.append((name, first[0], second[0], *interval))
    numbers = dict.fromkeys(["before", "after", "low", "high"], pl.Float64)
    return pl.DataFrame(rows, {"class_name": pl.String, **numbers}, orient="row")
