"""The one routine that learns gains: a softmax regression, under which the items that were chosen are likeliest.

A candidate's score is its values times the gains, and its chance is the softmax of the scores within its *case*, which
is mostly one user's candidates. The *surprise* is minus the log-likelihood of what was chosen.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize


@dataclass(frozen=True)
class Choices:
    """Some cases, each a set of candidates of which some were chosen. The arrays hold the cases end to end."""

    values: np.ndarray
    """`[candidates, columns]`"""
    weights: np.ndarray
    """`[candidates]`: how much each was chosen. Every case has some weight."""
    sizes: np.ndarray
    """`[cases]`: how many candidates each has."""

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray, sizes: np.ndarray) -> "Choices":
        """Make choices from these arrays, leaving out the cases in which nothing was chosen, which teach nothing."""
        cases = np.arange(len(sizes)).repeat(sizes)
        teaches = np.bincount(cases, weights, len(sizes)) > 0
        kept = teaches[cases]
        return cls(values[kept].astype(float), weights[kept].astype(float), sizes[teaches])

    def only(self, cases: np.ndarray) -> "Choices":
        """Return only the cases in the mask `cases`."""
        kept = cases.repeat(self.sizes)
        return Choices(self.values[kept], self.weights[kept], self.sizes[cases])

    def surprise(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        """Return minus the log-likelihood under the candidates' `scores`, and each candidate's expected weight."""
        largest = np.maximum.reduceat(scores, self._starts)
        odds = np.exp(scores - largest.repeat(self.sizes))
        sums = np.add.reduceat(odds, self._starts)
        expected = odds * (self._totals / sums).repeat(self.sizes)
        return float(self._totals @ (largest + np.log(sums)) - self.weights @ scores), expected

    def curvature(self, expected: np.ndarray) -> np.ndarray:
        """Return the Hessian `[columns, columns]` of the surprise, from the `expected` weights that `surprise` gave."""
        weighted = self.values * expected[:, None]
        sums = np.add.reduceat(weighted, self._starts)
        return weighted.T @ self.values - sums.T @ (sums / self._totals[:, None])

    def ranges(self) -> np.ndarray:
        """Return `[columns]`: the most by which each column differs between two candidates of one case."""
        highest = np.maximum.reduceat(self.values, self._starts)
        lowest = np.minimum.reduceat(self.values, self._starts)
        return (highest - lowest).max(axis=0)

    @cached_property
    def _starts(self) -> np.ndarray:
        """`[cases]`: the place of each one's first candidate."""
        return self.sizes.cumsum() - self.sizes

    @cached_property
    def _totals(self) -> np.ndarray:
        """`[cases]`: the sum of each one's weights."""
        return np.add.reduceat(self.weights, self._starts)


def learn_choice(
    choices: Choices,
    prior: np.ndarray,
    pulls: np.ndarray | float,
    floors: Mapping[int, float] | None = None,
    start: np.ndarray | None = None,
    fixed: Mapping[int, float] | None = None,
) -> np.ndarray:
    """Find the gains under which the chosen candidates are likeliest.

    Args:
        choices: The cases to learn from.
        prior: `[columns]`: the gains to stay near where cases are few.
        pulls: `[columns]`, or one number. A gain costs its pull times half its squared distance from the prior.
        floors: The least that some gains may be, by the places of their columns.
        start: `[columns]`: where the search begins. None is the prior.
        fixed: The gains that are not learned, by the places of their columns.

    Returns:
        `[columns]`: the gains.
    """
    if not len(choices.sizes):
        return prior.astype(float)
    pulls = np.broadcast_to(pulls, prior.shape)
    gains = (prior if start is None else start).astype(float)
    is_free = np.ones(len(prior), bool)
    for place, gain in (fixed or {}).items():
        gains[place] = gain
        is_free[place] = False
    # A gain that falls below its floor is fixed there, and the others are learned again.
    while True:
        gains = _likeliest(choices, prior, pulls, is_free, gains)
        too_low = {place: floor for place, floor in (floors or {}).items() if gains[place] < floor}
        if not too_low:
            return gains
        gains[list(too_low)] = list(too_low.values())
        is_free[list(too_low)] = False


def _likeliest(
    choices: Choices, prior: np.ndarray, pulls: np.ndarray, is_free: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """Return the likeliest gains, by Newton's method. Those outside the mask `is_free` keep their value in `start`."""

    def cost(gains: np.ndarray) -> tuple[float, np.ndarray]:
        surprise, expected = choices.surprise(choices.values @ np.where(is_free, gains, start))
        pull = pulls * (gains - prior)
        slopes = (expected - choices.weights) @ choices.values
        return surprise + pull @ (gains - prior) / 2, slopes * is_free + pull

    def curvature(gains: np.ndarray) -> np.ndarray:
        _, expected = choices.surprise(choices.values @ np.where(is_free, gains, start))
        return choices.curvature(expected) * np.outer(is_free, is_free) + np.diag(pulls)

    options = {"initial_trust_radius": 10.0}
    result = optimize.minimize(cost, start, jac=True, hess=curvature, method="trust-exact", tol=0.01, options=options)
    return np.where(is_free, result.x, start)
