"""Label selectors: a score threshold for each class. Two-means is PseDet's (section 3.4)."""

import runpy
from collections.abc import Callable
from functools import partial
from numbers import Real
from pathlib import Path

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

from iodpipe.data.tables import THRESHOLDS, Table, shaped
from iodpipe.messages.errors import UserError
from iodpipe.methods.pseudo_labels.mixture import Mixture, fit_mixture
from iodpipe.methods.pseudo_labels.settings import Selector

_STATISTICS = {"candidates": pl.Int64, "kept": pl.Int64, "lower_mean": pl.Float64, "upper_mean": pl.Float64}
_WINDOW_VALUES_AT_ONCE = 2**20

Rule = Callable[[np.ndarray], tuple[float, str]]
"""From a class's scores to its threshold, and the name of the rule that gave it."""


def two_means(scores: np.ndarray) -> np.ndarray:
    """The lowest score of the upper cluster in the exact two-means split of each row: [..., n] → [...].

    In one dimension the clusters lie on either side of a cut. The cut with the least variance within the
    clusters has the most between them: s² n / (k (n − k)), with s the sum of the k lowest centred scores.
    Equal scores stay together, and a row of only equal scores is all one upper cluster.
    """
    ordered = np.sort(scores, axis=-1)
    n = ordered.shape[-1]
    if n == 1:
        return ordered[..., 0]
    k = np.arange(1, n)
    sums = np.cumsum(ordered - ordered.mean(axis=-1, keepdims=True, dtype=np.float64), axis=-1)[..., :-1]
    between = np.where(ordered[..., 1:] > ordered[..., :-1], sums**2 / (k * (n - k)), -1)
    return np.take_along_axis(ordered, between.argmax(axis=-1, keepdims=True) + 1, axis=-1)[..., 0]


def queue_thresholds(scores: np.ndarray, ends: np.ndarray, length: int) -> np.ndarray:
    """Algorithm 1: for each end, the threshold after `scores[:end]` have entered a queue of zeros."""
    windows = sliding_window_view(np.concatenate([np.zeros(length, scores.dtype), scores]), length)
    chunks = np.array_split(ends, len(ends) * length // _WINDOW_VALUES_AT_ONCE + 1)
    return np.concatenate([two_means(windows[chunk]) for chunk in chunks])


def fit_thresholds(candidates: Table, selector: Selector, seed: int = 0) -> pl.DataFrame:
    """One row per class. The queue's threshold moves, so it gives one per class and `image`."""
    rows = candidates.rows
    if selector.queue:
        return _fit_queue(rows.select("image", "class_name", "score"), selector.queue, seed)
    if selector.mixture:
        return _fit_mixture(candidates)
    choose = _users_rule(selector.file) if selector.file else partial(_threshold, selector=selector)
    by_class = rows.select("class_name", "score").partition_by("class_name", as_dict=True)
    fits = [
        (name, *_fit_class(by_class.get((name,), rows.clear())["score"].to_numpy(), choose))
        for name in candidates.classes
    ]
    return pl.DataFrame(fits, {**THRESHOLDS, "rule": pl.String, **_STATISTICS}, orient="row")


def _fit_class(scores: np.ndarray, choose: Rule) -> tuple[float, str, int, int, float | None, float | None]:
    threshold, rule = choose(scores)
    kept = scores >= np.float32(threshold)
    lower, upper = (
        float(part.mean(dtype=float)) if part.size else None for part in (scores[~kept], scores[kept])
    )
    return threshold, rule, scores.size, int(kept.sum()), lower, upper


def _threshold(scores: np.ndarray, selector: Selector) -> tuple[float, str]:
    if selector.fixed is not None:
        return selector.fixed, "fixed"
    if scores.size:
        cut = two_means(scores)
        if scores[scores >= cut].mean() >= selector.noise:
            return float(cut), "two_means"
    # Two-means always finds two clusters, even in the scores of a class that the images don't show.
    return selector.noise, "noise"


def _users_rule(file: Path) -> Rule:
    if not callable(function := runpy.run_path(str(file)).get("threshold")):
        raise UserError(f"{file} must define threshold(scores), which gives one class's threshold.")

    def rule(scores: np.ndarray) -> tuple[float, str]:
        value = function(scores.copy()) if scores.size else 1
        if not (isinstance(value, Real) and 0 <= float(value) <= 1):
            raise UserError(f"{file}: threshold(scores) gave {value!r}. It must give a number from 0 to 1.")
        return float(value), "file"

    return rule


def _fit_mixture(candidates: Table) -> pl.DataFrame:
    scores = candidates.rows["score"].to_numpy()
    fit = fit_mixture(scores, float(two_means(scores))) if scores.size else Mixture(1, 1, 0)
    return pl.DataFrame({"class_name": candidates.classes}, {"class_name": pl.String}).with_columns(
        threshold=pl.lit(fit.threshold, pl.Float32),
        proposal_threshold=pl.lit(fit.proposal_threshold, pl.Float32),
        rule=pl.lit("mixture"),
        **{name: float(value) for name, value in fit._asdict().items()},
    )


def _fit_queue(rows: pl.DataFrame, length: int, seed: int) -> pl.DataFrame:
    images = rows.select(pl.col("image").unique().sort())
    turns = images.with_columns(turn=np.random.default_rng(seed).permutation(images.height))
    rows = rows.join(turns, on="image").sort("class_name", "turn", "score", descending=[False, False, True])
    visits = rows.group_by("class_name", "image", maintain_order=True).len("candidates")
    scores, counts = rows["score"].to_numpy(), visits["candidates"].to_numpy().astype(np.int64)
    found, start = [np.empty(0, np.float32)], 0
    for own in np.split(counts, visits["class_name"].is_first_distinct().arg_true().to_numpy())[1:]:
        found.append(queue_thresholds(scores[start : start + own.sum()], own.cumsum(), length))
        start += own.sum()
    schema = THRESHOLDS | {"image": pl.String, "candidates": pl.Int64}
    return shaped(visits.with_columns(threshold=np.concatenate(found)), schema).with_columns(
        rule=pl.lit("queue")
    )
