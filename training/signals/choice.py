"""Learning the gains of a few signals, under which the items that were chosen are likeliest."""

from collections.abc import Sequence

import numpy as np
from scipy import optimize


def learn_choice(
    signals: Sequence[np.ndarray],
    chosen: Sequence[np.ndarray],
    prior: np.ndarray,
    shrinkage: float,
    *,
    unused: Sequence[int] = (),
    never_negative: Sequence[int] = (),
) -> np.ndarray:
    """A softmax regression. Each case has `signals` `[candidates, gains]`, and a weight for each chosen candidate.

    The gains are shrunk towards `prior`, which matters where cases are few. Those at the places `unused` are 0, and so
    are those at `never_negative` that would be less.
    """
    used = ~np.isin(np.arange(len(prior)), unused)
    while True:
        gains = _likeliest(signals, chosen, used, prior * used, shrinkage) * used
        if not (negative := [place for place in never_negative if gains[place] < 0]):
            return gains
        used[negative] = False


def _likeliest(
    signals: Sequence[np.ndarray], chosen: Sequence[np.ndarray], used: np.ndarray, prior: np.ndarray, shrinkage: float
) -> np.ndarray:
    cases = [(own, weights) for own, weights in zip(signals, chosen, strict=True) if weights.any()]
    if not cases:
        return prior
    table, weights = (np.concatenate(part, dtype=float) for part in zip(*cases, strict=True))
    table[:, ~used] = 0
    sizes = np.array([len(own) for own, _ in cases])
    starts = sizes.cumsum() - sizes
    totals, observed = np.add.reduceat(weights, starts), weights @ table

    def chances(gains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits = table @ gains
        tops = np.maximum.reduceat(logits, starts)
        odds = np.exp(logits - tops.repeat(sizes))
        sums = np.add.reduceat(odds, starts)
        return odds * (totals / sums).repeat(sizes), tops + np.log(sums)

    def surprise(gains: np.ndarray) -> tuple[float, np.ndarray]:
        (expected, normalisers), pull = chances(gains), shrinkage * (gains - prior)
        return totals @ normalisers - observed @ gains + pull @ (gains - prior) / 2, expected @ table - observed + pull

    def curvature(gains: np.ndarray) -> np.ndarray:
        weighted = table * chances(gains)[0][:, None]
        sums = np.add.reduceat(weighted, starts)
        return weighted.T @ table - sums.T @ (sums / totals[:, None]) + shrinkage * np.eye(len(gains))

    return optimize.minimize(surprise, prior, jac=True, hess=curvature, method="trust-exact", tol=0.01).x
