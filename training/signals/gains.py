"""Learning the gains of all the signals together, and shrinking each signal by how well its gains hold up.

The `Evidence` is held-out users' candidates, with each column's value and what the users chose. As `Choices`, each user
is one softmax over their candidates, and the *surprise* is minus the log-likelihood of what they chose. The *baseline*
is the gains that stand without evidence. A signal's *departure* is what its learned gains add to a score beyond the
baseline's, and its *strength* is the share of that which it keeps.
"""

from typing import NamedTuple

import numpy as np
from msgspec import structs
from scipy import optimize

from retrieval.model.plan import NETWORK, Gains
from training.signals.choice import Choices, learn_choice
from training.signals.evidence import Evidence

# The users are parted into this many folds. Each fold's departures come from gains that the others have taught.
_FOLDS = 3
# A signal at its full strength must raise the held-out log-likelihood by this much.
_PRICE = 1.0
# Before any evidence, a column's whole range may well move a score by this much.
_USUAL_EFFECT = 10.0
# A column that varies less than this within a user's candidates is as good as constant.
_LEAST_RANGE = 0.01
# Validation events show only part of the network's work. It alone places an item that has no attributes, knows what
# users reject, and keeps an interest to its own items. So it keeps this share of its gain in the baseline.
_LEAST_NETWORK_SHARE = 0.2


class Learned(NamedTuple):
    """The gains for serving, and what each signal is worth."""

    gains: Gains
    additions: dict[str, float]
    """For each signal that was tried, the recall that is lost without its terms. It is 0 for one that was dropped."""


def likeliest_gains(evidence: Evidence, baseline: Gains) -> np.ndarray:
    """Return the gains `[columns]` that fit the `evidence` best. Where users are few, they stay near the `baseline`.

    Unlike `learn_gains`, it shrinks no signal.
    """
    choices = evidence.choices()
    prior = _as_array(evidence, baseline)
    if not len(choices.sizes):
        return prior
    return learn_choice(choices, prior, _pulls(choices), _floors(evidence, baseline))


def learn_gains(evidence: Evidence, baseline: Gains, k: int) -> Learned:
    """Learn the gains for serving from the `evidence`, and what each signal adds to the recall of `k` items.

    Each signal's gains go from the `baseline` towards the likeliest ones, as far as pays on users whom those were not
    learned from. So a weak signal is shrunk, and a useless one keeps the baseline's gains, which are mostly 0.
    """
    names = list(dict.fromkeys(column.signal.name for column in evidence.columns))
    # `[columns, signals]`: whether each column is that signal's.
    signal_of_column = np.array([column.signal.name for column in evidence.columns])
    belongs = signal_of_column[:, None] == np.array(names)
    choices = evidence.choices()
    prior = _as_array(evidence, baseline)
    gains = prior
    if len(choices.sizes) >= _FOLDS:
        pulls = _pulls(choices)
        floors = _floors(evidence, baseline)
        likeliest = learn_choice(choices, prior, pulls, floors)
        folds = np.arange(len(choices.sizes)) % _FOLDS
        departures = np.empty((len(choices.values), len(names)))
        for fold in range(_FOLDS):
            taught = learn_choice(choices.only(folds != fold), prior, pulls, floors, likeliest)
            is_held_out = (folds == fold).repeat(choices.sizes)
            departures[is_held_out] = choices.values[is_held_out] @ ((taught - prior)[:, None] * belongs)
        strengths = _strengths(choices, choices.values @ prior, departures)
        gains = prior + (belongs @ strengths) * (likeliest - prior)

    recall = evidence.recall(gains, k)
    additions = {
        name: recall - evidence.recall(gains, k, without=its_columns)
        for name, its_columns in zip(names, belongs.T, strict=True)
    }
    return Learned(_as_gains(evidence, gains, baseline), additions)


def learn_untaught(gains: Gains, taught_by: Evidence, evidence: Evidence) -> Gains:
    """Add to the `gains` those of the columns that were always 0 in the evidence that they were `taught_by`.

    The new ones are learned on other `evidence` with the same columns, beside the score that the old ones give.
    """
    # The network and the counts have learned from these users' own items, so their values for those would mislead.
    is_untaught = ~taught_by.values.any(axis=0) & ~np.array([column.for_own for column in evidence.columns])
    column_gains = _as_array(evidence, gains)
    column_gains[is_untaught] = 0
    values = np.column_stack([evidence.values @ column_gains.astype(np.float32), evidence.values[:, is_untaught]])
    choices = Choices.of(values, evidence.weights, np.diff(evidence.offsets))
    if not len(choices.sizes):
        return gains
    prior = np.zeros(values.shape[1])
    # The first column is the score under the old gains, and its own gain stays 1.
    learned = learn_choice(choices, prior, _pulls(choices), fixed={0: 1.0})
    column_gains[is_untaught] = learned[1:]
    return _as_gains(evidence, column_gains, gains)


def _strengths(choices: Choices, baseline_scores: np.ndarray, departures: np.ndarray) -> np.ndarray:
    """The share, from 0 to 1, of each signal's `departures` `[candidates, signals]` that fits the choices best."""

    def cost(strengths: np.ndarray) -> tuple[float, np.ndarray]:
        surprise, expected = choices.surprise(baseline_scores + departures @ strengths)
        return surprise + _PRICE * strengths.sum(), (expected - choices.weights) @ departures + _PRICE

    count = departures.shape[1]
    return optimize.minimize(cost, np.ones(count), jac=True, method="L-BFGS-B", bounds=[(0, 1)] * count).x


def _pulls(choices: Choices) -> np.ndarray:
    """How strongly each column's gain is drawn towards the baseline's.

    That goes by the column's range, so that one which is seldom other than 0 gets no large gain by chance.
    """
    return (choices.ranges().clip(_LEAST_RANGE) / _USUAL_EFFECT) ** 2


def _floors(evidence: Evidence, baseline: Gains) -> dict[int, float]:
    """The least that some gains may be, by the places of their columns."""
    floors = {}
    for place, column in enumerate(evidence.columns):
        if column.for_own:
            continue
        if column.name == NETWORK:
            floors[place] = _LEAST_NETWORK_SHARE * baseline.of_network
        elif column.name.partition(".")[2] in column.signal.never_negative:
            floors[place] = 0
    return floors


def _as_array(evidence: Evidence, gains: Gains) -> np.ndarray:
    """Return the `gains` as an array `[columns]`, in the order of the `evidence`'s columns."""
    tables = [gains.own if column.for_own else gains.usual for column in evidence.columns]
    return np.array([table.get(column.name, 0) for table, column in zip(tables, evidence.columns, strict=True)], float)


def _as_gains(evidence: Evidence, gains: np.ndarray, baseline: Gains) -> Gains:
    """Return the array `gains` by name, without those of 0. Those for users without a history stay the baseline's."""
    usual: dict[str, float] = {}
    own: dict[str, float] = {}
    for column, gain in zip(evidence.columns, gains.tolist(), strict=True):
        if not gain:
            continue
        if column.for_own:
            own[column.name] = gain
        else:
            usual[column.name] = gain
    return structs.replace(baseline, usual=usual, own=own)
