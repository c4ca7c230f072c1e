import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from iodpipe.data.tables import CORNERS
from iodpipe.detectors import mmdet_compat  # noqa: F401
from iodpipe.evaluation import voc


def scores(objects, detections):
    """From rows of (image, corners, difficult) and (image, corners, score)."""

    def table(rows, last):
        schema = {"image_id": pl.Int64, **dict.fromkeys(CORNERS, pl.Float64), **last}
        flat = [(image, *box, value) for image, box, value in rows]
        return pl.DataFrame(flat, schema, orient="row").with_columns(category_id=0, crowd=False)

    found = voc.class_scores(
        table(objects, {"difficult": pl.Boolean}), table(detections, {"score": pl.Float64}), 1
    )
    return [found[name][0] for name in voc.METRICS]


def test_by_hand():
    box, other = (0, 0, 10, 10), (20, 20, 30, 30)
    objects = [(0, box, False), (1, box, False), (2, box, False), (0, other, True)]
    # A hit, a difficult object, a repeat and a hit: precision is 1 at recall 1/3, and 2/3 at 2/3.
    detections = [(0, box, 0.9), (0, other, 0.8), (0, box, 0.7), (1, (0, 0, 10, 5), 0.6)]
    assert scores(objects, detections) == pytest.approx([(4 * 1 + 3 * 2 / 3) / 11, 1 / 3 + 1 / 3 * 2 / 3])


@given(st.integers(0, 10_000))
def test_equals_mmdets_evaluation(seed):
    from mmdet.evaluation.functional.mean_ap import average_precision, tpfp_default

    rng = np.random.default_rng(seed)

    def boxes(count):
        corner = rng.uniform(0, 12, (count, 2))
        return np.c_[corner, corner + rng.uniform(10, 16, (count, 2))]

    # Seven objects: mmdet's recall levels are inexact, which would show at a recall of exactly 0.3.
    truth, difficult, found, score = boxes(7), boxes(2), boxes(15), rng.random(15)
    order = np.argsort(-score)
    hits, misses = (flags[0][order].cumsum() for flags in tpfp_default(np.c_[found, score], truth, difficult))
    precision = hits / np.maximum(hits + misses, 1)
    expected = [average_precision(hits / 7, precision, mode) for mode in ("11points", "area")]
    objects = [(0, box, index >= 7) for index, box in enumerate([*truth, *difficult])]
    assert scores(objects, [(0, *pair) for pair in zip(found, score, strict=True)]) == pytest.approx(
        expected, abs=1e-6
    )
