"""FaCHD's label selector: one two-component Gaussian mixture over all the classes' scores.

scikit-learn's `GaussianMixture` can't weight samples, and takes seven times as long on two million scores.
"""

from typing import NamedTuple

import numpy as np

_MOST_ROUNDS = 1000
_LEAST_VARIANCE = 1e-6


class Mixture(NamedTuple):
    lower_mean: float
    upper_mean: float
    sigma: float

    @property
    def proposal_threshold(self) -> float:
        """Under the midpoint of the means a box is dropped."""
        return (self.lower_mean + self.upper_mean) / 2

    @property
    def threshold(self) -> float:
        """From one σ under the upper mean it is a full label. In between, it teaches the RPN alone."""
        return max(self.proposal_threshold, self.upper_mean - self.sigma)


def fit_mixture(scores: np.ndarray, start: float) -> Mixture:
    """Expectation-maximisation with one variance for both components, from a split at the score `start`."""
    values, counts = np.unique(scores.astype(float).round(5), return_counts=True)  # Millions become 10⁵.
    shares = counts / counts.sum()
    upper = (values >= round(float(start), 5) - 5e-6).astype(float)
    if upper.all():
        return Mixture(float(scores.min()), float(scores.min()), 0)
    for _ in range(_MOST_ROUNDS):
        members = np.stack([1 - upper, upper]) * shares
        weights = members.sum(1)
        means = members @ values / weights
        squares = (values - means[:, None]) ** 2
        variance = (members * squares).sum() + _LEAST_VARIANCE
        evidence = np.log(weights)[:, None] - squares / (2 * variance)
        before, upper = upper, np.exp(evidence[1] - np.logaddexp(*evidence))
        if abs(upper - before).max() < 1e-7:
            break
    return Mixture(means[0], means[1], variance**0.5)
