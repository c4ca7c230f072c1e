import numpy as np
import polars as pl
import pytest

from iodpipe.methods.pseudo_labels.mixture import Mixture
from iodpipe.methods.pseudo_labels.settings import Selector
from iodpipe.methods.pseudo_labels.thresholds import fit_thresholds
from iodpipe.methods.pseudo_labels.union import decide, yield_to_real_boxes
from tests.samples import candidates


def fit(scores):
    table = candidates(
        [("a", ["cat", "dog"][index % 2], score) for index, score in enumerate(scores)], ["cat", "dog"]
    )
    thresholds = fit_thresholds(table, Selector(mixture=True))
    return thresholds, decide(table.rows, thresholds, None)


@pytest.mark.parametrize("seed", range(3))
def test_equals_scikit_learns_fit_over_all_classes(seed):
    from sklearn.mixture import GaussianMixture

    rng = np.random.default_rng(seed)
    scores = np.r_[rng.beta(1, 6, 2000), rng.beta(5, 2, 400)]
    reference = GaussianMixture(2, covariance_type="tied", tol=1e-10, max_iter=999, random_state=0).fit(
        scores[:, None]
    )
    expected = [*sorted(reference.means_[:, 0]), reference.covariances_.item() ** 0.5]
    assert fit(scores)[0].select(Mixture._fields).rows() == [pytest.approx(expected, abs=1e-4)] * 2


def test_the_three_bands_by_hand():
    mixture = Mixture(lower_mean=0.1, upper_mean=0.9, sigma=0.15)
    assert (mixture.proposal_threshold, mixture.threshold) == (0.5, 0.75)
    assert Mixture(0.4, 0.6, 0.3).threshold == 0.5
    limits = pl.DataFrame({"class_name": "cat", "threshold": 0.75, "proposal_threshold": 0.5})
    decided = decide(candidates([("a", "cat", score) for score in (0.4, 0.5, 0.7, 0.75)]).rows, limits, None)
    assert decided.filter("kept").select("role").to_series().to_list() == ["proposal", "proposal", "target"]


@pytest.mark.parametrize(("scores", "kept"), [([], 0), ([0.7], 1), ([0.7, 0.7], 2), ([0.1, 0.7], 1)])
def test_too_few_scores_to_fit(scores, kept):
    assert fit(scores)[1].filter("kept", role="target").height == kept


def test_a_candidate_on_a_real_box_is_rejected():
    decided = candidates([(image, "cat", 0.9) for image in "abc"]).rows.with_columns(kept=True)
    real = candidates([("a", "dog", 1), ("b", "dog", 1)]).rows.with_columns(
        y2=pl.Series([7.5, 6.5], dtype=pl.Float32)
    )
    assert yield_to_real_boxes(decided, real, 0.7)["kept"].to_list() == [False, True, True]
