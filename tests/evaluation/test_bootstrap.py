"""Against COCO's own evaluator, run on data sets in which the drawn images are really repeated."""

import numpy as np
import polars as pl
import pytest

from iodpipe.data import tables
from iodpipe.data.dataset import Dataset
from iodpipe.evaluation import bootstrap
from iodpipe.evaluation.matching import Matches
from iodpipe.evaluation.operating_points import FOLDS, OperatingPoints, best_threshold
from iodpipe.evaluation.score import score

IMAGES, CLASSES = [f"{index:02}" for index in range(12)], ["cat", "dog"]


def boxes(rng, corners, **columns):
    return pl.DataFrame(corners, tables.CORNERS, orient="row").with_columns(
        score=rng.random(len(corners)), **columns
    )


def truth_and_detections(seed):
    rng = np.random.default_rng(seed)
    starts = rng.uniform(0, 40, (50, 2))
    corners = np.c_[starts, starts + rng.uniform(15, 40, (50, 2))]
    names = {"image": rng.choice(IMAGES, 50), "class_name": rng.choice(CLASSES, 50)}
    real = boxes(rng, corners, **names, area=100, crowd=rng.random(50) < 0.1, difficult=False)
    truth = Dataset(pl.DataFrame({"image": IMAGES}), tables.shaped(real, tables.ANNOTATIONS), CLASSES)
    models = [
        pl.concat(
            boxes(rng, corners + rng.uniform(-blur, blur, (50, 4)), **names).sample(35, seed=turn)
            for turn in range(3)
        )
        for blur in (3, 6)
    ]
    return truth, [tables.shaped(rows, tables.BOXES) for rows in models]


def brute_force(truth, found, counts, metric):
    copies = pl.DataFrame(
        [
            (image, f"{image}-{turn}")
            for image, count in zip(IMAGES, counts, strict=True)
            for turn in range(int(count))
        ],
        ["image", "copy"],
        orient="row",
    )
    images, real, rows = (
        table.join(copies, on="image", maintain_order="left").with_columns(image="copy")
        for table in (truth.images, truth.boxes, found)
    )
    scores = dict(
        score(Dataset(images, real, CLASSES), rows).filter(metric=metric).select("class_name", "value").rows()
    )
    return [scores.get(name, np.nan) for name in CLASSES]


@pytest.mark.parametrize(("seed", "metric"), [(0, "AP"), (1, "AP50"), (2, "AP75")])
def test_scores_and_intervals_equal_a_brute_force_bootstrap(monkeypatch, seed, metric):
    monkeypatch.setattr(bootstrap, "RESAMPLES", 30)
    truth, models = truth_and_detections(seed)
    weights = bootstrap.resamples(len(IMAGES))
    assert (weights.sum(1) == len(IMAGES)).all() and weights.max() > 1
    before, after = (
        np.array([brute_force(truth, rows, counts, metric) for counts in weights]) for rows in models
    )
    expected = np.c_[before[0], after[0], np.nanpercentile((after - before)[1:], [2.5, 97.5], axis=0).T]
    found = bootstrap.changes(*(Matches.of(truth, rows) for rows in models), CLASSES, metric)
    assert found.drop("class_name").to_numpy() == pytest.approx(expected, abs=1e-6)


def test_a_model_that_finds_nothing_scores_0():
    truth, (rows, _) = truth_and_detections(0)
    nothing = Matches.of(truth, rows.clear())
    assert bootstrap.changes(Matches.of(truth, rows), nothing, CLASSES, "AP")["after"].to_list() == [0, 0]
    assert (
        OperatingPoints.of(nothing, None).per_class().select("threshold", "recall").rows() == [(None, 0)] * 2
    )


@pytest.mark.parametrize(("precision", "expected"), [(None, 0.55), (0.9, 0.75), (0.6, 0.225)])
def test_thresholds_by_hand(precision, expected):
    """The best F1 is 2 × 3 / (4 + 4), against 2 × 4 / (7 + 4) for all."""
    scores, hits = np.array([0.9, 0.8, 0.7, 0.6, 0.5, 0.45, 0.4]), np.array([1, 1, 0, 1, 0, 0, 1], bool)
    if precision == 0.6:
        scores, hits = np.delete(scores, 5), np.delete(hits, 5)
    assert best_threshold(scores, hits, 4, precision) == pytest.approx(expected)


def test_no_image_is_scored_with_a_threshold_that_it_helped_to_choose():
    truth, (rows, _) = truth_and_detections(3)
    points = OperatingPoints.of(Matches.of(truth, rows), None)
    for fold in range(FOLDS):
        own = pl.col("image").is_in(IMAGES[fold::FOLDS])
        cuts = OperatingPoints.of(Matches.of(truth.only(~own), rows.filter(~own)), None).thresholds
        expected = tables.passing(points.matches.at_half.filter(own), cuts, 0)
        assert sorted(points.kept.filter(own)["score"]) == sorted(expected["score"])

    confusion = points.confusion()
    assert confusion.filter(pl.col("truth").is_not_null())["count"].sum() == points.matches.objects.height
    assert confusion.filter(pl.col("found").is_not_null())["count"].sum() == points.kept.height
