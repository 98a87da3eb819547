"""How many items each user will choose soon, by a Poisson regression on how they have behaved.

It is learned from a bundle's own log, on what users did in its last stretches. A shop's customers come back when they
have been away for a while, and a blog's readers then stay away, so no fixed rule would suit both.

The *horizon* is how far ahead it looks, and the unit in which it measures time. A user's *tallies* are six numbers that
sum up their events so far, and the regression's inputs are the logs of those.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from retrieval.kernels import NO_TIME, read_only
from retrieval.kernels.basics import Array, kernel
from retrieval.model.catalogue import Histories

VISIT_GAP = 3_600_000
"""Two events of a user that are more than this many milliseconds apart are on different visits."""

# The columns of `tallies`: decayed counts of a user's events and of their visits, each with a short and a long
# half-life, and how many horizons ago their first and their last event were.
_EVENTS, _SLOW_EVENTS, _VISITS, _SLOW_VISITS, _SINCE_FIRST, _SINCE_LAST = range(6)
# By column, what is added to a tally before its log is taken.
_PRIORS = np.array([0.3, 0.3, 0.1, 0.1, 1, 0.25])
# The slow counts have a half-life of this many horizons, and the others of one.
_SLOW = 8.0
# The regression learns from this many of the log's last horizons, and from about this many users.
_STRETCHES = 2
_MOST_USERS = 20_000
# Where the log says little, the rate follows the slow count of events. This is the strength of that prior.
_PRIOR_STRENGTH = 10.0
# Users' counts are capped at this quantile, so that a few very busy users do not decide the gains.
_BUSIEST_QUANTILE = 0.999
_NEWTON_STEPS = 25


@dataclass(frozen=True)
class Activity:
    """The regression that foresees how many events a user will have within the next `horizon`.

    Times are in milliseconds, and a log without any has a `horizon` of 1.
    """

    horizon: float
    gains: np.ndarray
    """The coefficient of the log of each column of `tallies`, and then the constant."""
    least: np.ndarray
    most: np.ndarray
    """By column, the least and the greatest log of a tally that it has learned from. Others are clipped to those."""

    @classmethod
    def learn(cls, histories: Histories, end: int, horizon: float | None) -> Self:
        """Fit the regression on `histories` that stop at `end`.

        It looks this `horizon` ahead. Without one, it takes the time that the last tenth of the events span.
        """
        # Before anything is learned, a user's rate is their slow count of events. The last gain is the constant.
        usual_gains = np.zeros(len(_PRIORS) + 1)
        usual_gains[_SLOW_EVENTS] = 1
        unlearned = cls(1.0, usual_gains, np.full(len(_PRIORS), -np.inf), np.full(len(_PRIORS), np.inf))
        if not histories.timed:
            return unlearned
        stride = len(histories) // _MOST_USERS + 1
        if not horizon:
            start_of_last_tenth = float(np.quantile(histories.times[::stride], 0.9))
            horizon = max(end - start_of_last_tenth, 1)
        users = np.arange(0, len(histories), stride)
        starts = histories.offsets[users]
        ends = histories.offsets[users + 1]

        tables = []
        counts = []
        # Each example is a user's tallies at a cut in time, and how many events they had within a horizon after it.
        for stretch in range(1, _STRETCHES + 1):
            cut = int(end - stretch * horizon)
            past_ends = _ends_by(starts, ends, histories.times, cut)
            later_ends = _ends_by(starts, ends, histories.times, int(cut + horizon))
            has_past = past_ends > starts
            tables.append(tallies(starts[has_past], past_ends[has_past], histories.times, cut, horizon))
            counts.append((later_ends - past_ends)[has_past])
        features = np.log(np.concatenate(tables) + _PRIORS)
        later_counts = np.concatenate(counts)
        if not later_counts.any():
            return cls(horizon, usual_gains, unlearned.least, unlearned.most)
        later_counts = later_counts.clip(max=max(np.quantile(later_counts, _BUSIEST_QUANTILE), 1))
        return cls(horizon, _regress(features, later_counts, usual_gains), features.min(axis=0), features.max(axis=0))

    def log_rates(self, table: np.ndarray) -> np.ndarray:
        """The log of how many events each user will have, from their `tallies`."""
        features = np.log(table + _PRIORS).clip(self.least, self.most)
        constant = self.gains[-1]
        return features @ self.gains[:-1] + constant


def tallies(starts: Array, ends: Array, times: Array, now: int, horizon: float) -> Array:
    """`[users, 6]`: how each user has behaved until `now`. User `u` has events at `times[starts[u]:ends[u]]`.

    The columns are decayed counts of their events and their visits, and the horizons since their first and last event.
    """
    return _tallies(read_only(starts, np.int64), read_only(ends, np.int64), read_only(times), now, float(horizon))


def add_tallies(table: Array, users: Array, more: Array) -> None:
    """Add to `table[users]` the `more` tallies of their later events. The `users` must be distinct."""
    table[users, :_SINCE_FIRST] += more[:, :_SINCE_FIRST]
    table[users, _SINCE_FIRST] = np.maximum(table[users, _SINCE_FIRST], more[:, _SINCE_FIRST])
    table[users, _SINCE_LAST] = more[:, _SINCE_LAST]


@kernel
def _tallies(starts: Array, ends: Array, times: Array, now: int, horizon: float) -> Array:
    table = np.zeros((len(starts), len(_PRIORS)))
    for user, start in enumerate(starts):
        for event in range(start, ends[user]):
            is_timed = times[event] != NO_TIME
            age = max(now - times[event], 0) / horizon if is_timed else 0.0
            slow_weight = np.exp2(np.float32(-age / _SLOW))
            weight = slow_weight ** int(_SLOW)  # That is 2 ** -age.
            opens_visit = event == start or (is_timed and times[event] - times[event - 1] > VISIT_GAP)
            table[user, _EVENTS] += weight
            table[user, _SLOW_EVENTS] += slow_weight
            table[user, _VISITS] += weight if opens_visit else 0
            table[user, _SLOW_VISITS] += slow_weight if opens_visit else 0
            table[user, _SINCE_FIRST] = max(table[user, _SINCE_FIRST], age)
            table[user, _SINCE_LAST] = age
    return table


@kernel
def _ends_by(starts: Array, ends: Array, times: Array, time: int) -> Array:
    """For each user, the end of their events up to this `time`."""
    cuts = np.empty(len(starts), np.int64)
    for user, start in enumerate(starts):
        cuts[user] = start + np.searchsorted(times[start : ends[user]], time, side="right")
    return cuts


def _regress(features: np.ndarray, counts: np.ndarray, usual_gains: np.ndarray) -> np.ndarray:
    """The likeliest gains and constant by Newton's method, drawn towards the `usual_gains`."""
    design = np.column_stack([features, np.ones(len(features))])
    # Events come in bursts, so they are worth fewer than their number, and the prior grows with an active user's mean
    # count. The constant, which comes last, is left almost free.
    penalties = np.append(np.full(features.shape[1], _PRIOR_STRENGTH * counts[counts > 0].mean()), 1e-6)
    gains = usual_gains.copy()
    # The constant starts where the rates add up to the counts.
    gains[-1] = np.log(counts.sum() / np.exp(design @ gains).sum())
    for _ in range(_NEWTON_STEPS):
        rates = np.exp(design @ gains)
        slope = design.T @ (counts - rates) - penalties * (gains - usual_gains)
        step = np.linalg.solve((design.T * rates) @ design + np.diag(penalties), slope)
        gains += step / max(np.abs(design @ step).max() / 2, 1)  # A step moves no log rate by more than 2.
        if np.abs(step).max() < 1e-3:
            break
    return gains
