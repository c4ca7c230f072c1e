from collections import deque

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from iodpipe.methods.pseudo_labels.settings import Selector
from iodpipe.methods.pseudo_labels.thresholds import fit_thresholds, queue_thresholds, two_means
from iodpipe.methods.pseudo_labels.union import decide
from tests.samples import candidates

score = st.one_of(st.floats(0, 1, width=32), st.sampled_from([0.125, 0.5, 0.75]))


def within_clusters(scores, threshold):
    scores = np.asarray(scores, float)
    parts = scores[scores < threshold], scores[scores >= threshold]
    return sum(((part - part.mean()) ** 2).sum() for part in parts if part.size)


def assert_optimal(scores, threshold):
    assert threshold in scores
    best = min(within_clusters(scores, cut) for cut in set(scores))
    assert within_clusters(scores, threshold) == pytest.approx(best, abs=1e-12)


def fit(scores, **selector):
    table = candidates([("a", "cat", value) for value in scores], ["cat"])
    return fit_thresholds(table, Selector(**selector)).row(0, named=True)


def test_by_hand():
    row = fit([0.1, 0.9, 0.2, 0.7, 0.3])
    expected = {"threshold": 0.7, "candidates": 5, "kept": 2, "lower_mean": 0.2, "upper_mean": 0.8}
    assert row == pytest.approx({"class_name": "cat", "rule": "two_means", **expected})


@given(st.lists(score, min_size=1, max_size=40))
def test_two_means_is_the_brute_force_optimum(scores):
    assert_optimal(scores, two_means(np.array(scores, np.float32)))


def test_a_long_list_keeps_its_precision():
    scores = np.random.default_rng(0).beta(0.5, 2, 2_000_000).round(2).astype(np.float32)
    best = min(np.unique(scores)[20:50], key=lambda cut: within_clusters(scores, cut))
    assert two_means(scores) == best


@pytest.mark.parametrize(
    ("scores", "threshold", "kept", "rule"),
    [
        ([], 0.2, 0, "noise"),
        ([0.6], 0.6, 1, "two_means"),
        ([0.6, 0.6, 0.6], 0.6, 3, "two_means"),
        ([0.06], 0.2, 0, "noise"),
        ([0.05, 0.06, 0.07, 0.12, 0.14], 0.2, 0, "noise"),
        ([0.05] * 50 + [0.15] * 50 + [0.4], 0.2, 1, "noise"),
    ],
)
def test_classes_with_little_to_cluster(scores, threshold, kept, rule):
    row = fit(scores)
    assert (row["threshold"], row["kept"], row["rule"]) == (pytest.approx(threshold), kept, rule)


def test_a_box_at_a_fixed_threshold_is_kept():
    assert fit([0.69, 0.7, 0.71], fixed=0.7)["kept"] == 2


def test_each_class_has_its_own_threshold_in_any_row_order():
    rows = [("a", "cat", 0.1), ("b", "cat", 0.4), ("a", "dog", 0.5), ("b", "dog", 0.9)]
    for order in (rows, rows[::-1]):
        assert fit_thresholds(candidates(order), Selector())["threshold"].to_list() == pytest.approx(
            [0.4, 0.9]
        )


@given(st.lists(st.lists(score, min_size=1, max_size=6), min_size=1, max_size=8), st.integers(2, 9))
def test_the_queue_equals_algorithm_1_run_image_by_image(images, length):
    ends = np.cumsum([len(scores) for scores in images])
    found = queue_thresholds(np.concatenate(images).astype(np.float32), ends, length)
    queue = deque([0.0] * length, maxlen=length)
    for scores, threshold in zip(images, found, strict=True):
        queue.extend(scores)
        assert_optimal(list(queue), threshold)


def test_the_queue_starts_as_zeros():
    # {0, 0, 0, 0.2} keeps 0.2; {0, 0, 0.2, 0.9} and {0, 0.2, 0.9, 0.25} keep only 0.9.
    assert queue_thresholds(np.array([0.2, 0.9, 0.25]), np.array([1, 2, 3]), 4).tolist() == [0.2, 0.9, 0.9]


def test_the_queues_decisions_depend_on_the_seed_and_not_on_the_row_order():
    rng = np.random.default_rng(0)
    rows = [(f"{rng.integers(30)}.jpg", rng.choice(["cat", "dog"]), rng.random()) for _ in range(200)]

    def kept(order, seed):
        table = candidates(order)
        decided = decide(table.rows, fit_thresholds(table, Selector(queue=10), seed), None)
        return sorted(decided.filter("kept")["score"])

    assert kept(rows, 0) == kept(rows[::-1], 0) != kept(rows, 1)
