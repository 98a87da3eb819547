"""How fast popularity turns over, going by what would have been listed at several cuts in the last stretch of a log.

The *last stretch* is the last tenth of the events. At each cut, items are ranked by a count of their earlier events, in
which an event's weight halves with each *half-life*. The list *catches* the share of the next targets that are on its
items.
"""

from typing import NamedTuple

import numpy as np

from retrieval.kernels import decayed_counts
from retrieval.model.catalogue import Histories
from retrieval.model.clock import Clock
from training.data.splits import half_lives, last_stretch, usual_k, wanted_events
from training.settings import Aims

_MINUTE = 60_000
# Trends pay if a fading count lists this many times as much as the all-time count, at this many cuts together.
_WORTHWHILE = 1.15
_CUTS = 4


class Cut(NamedTuple):
    """A time in the log, with the items that existed then and what was chosen soon after."""

    time: int
    existing: np.ndarray
    """`[items]`: whether each had been seen by then. No forecast could list an item that had not."""
    future: np.ndarray
    """`[items]`: each one's share of the targets within the horizon. Every user counts alike, as in recall."""

    def caught(self, rows: np.ndarray, scores: np.ndarray, k: int) -> float:
        """Return the share of the targets that fall on the `k` best of these `rows`, by their `scores`."""
        best = np.argpartition(-scores, k)[:k] if k < len(rows) else slice(None)
        return float(self.future[rows[best]].sum())


class Backtest(NamedTuple):
    """Some cuts, at which to try a way of foreseeing popularity."""

    events: Histories
    """The log without its rejected events."""
    clock: Clock
    """When the log ends, and when each item was first seen."""
    cuts: list[Cut]
    sample_size: float
    """How many independent targets would be as informative as all the cuts together."""

    @classmethod
    def of(cls, histories: Histories, item_count: int, start: int, horizon: int, aims: Aims, count: int) -> "Backtest":
        """Cut the end of a log at several times.

        Args:
            histories: The log.
            item_count: The size of the catalogue.
            start: Where the stretch to cut begins, in epoch milliseconds.
            horizon: For how many milliseconds after a cut an event is one of its targets.
            aims: Which events count as targets.
            count: How many cuts to make, with as many events between each two. Those that fall together are one.
        """
        events = histories.accepted()
        clock = Clock.of(histories, item_count)
        owners = events.owners()
        in_stretch = (events.times >= start) & (events.times <= clock.end)
        cut_times = []
        if in_stretch.any():
            quantiles = np.quantile(events.times[in_stretch], np.arange(count) / count, method="lower")
            cut_times = np.unique(quantiles).tolist()
        cuts = []
        # A target's weight is 1 over its user's number of targets at that cut.
        weights = np.zeros(len(events.times), np.float32)
        for time in cut_times:
            existing = clock.first_seen < time
            is_soon = in_stretch & (events.times <= time + horizon)
            targets = np.flatnonzero(wanted_events(events, events.times >= time, aims) & is_soon)
            targets = targets[existing[events.items[targets]]]
            users = owners[targets]
            weights[targets] = 1 / np.bincount(users)[users]
            future = np.bincount(events.items[targets], weights[targets], item_count)
            cuts.append(Cut(time, existing, future / max(future.sum(), 1)))
        # Kish's effective sample size. The tiny number only prevents a division by 0.
        sample_size = float(weights.sum()) ** 2 / max(float(weights @ weights), 1e-30)
        return cls(events, clock, cuts, max(sample_size, 1))

    def try_counts(self, options: np.ndarray, pseudo_count: float = 1) -> tuple[np.ndarray, np.ndarray]:
        """Try a plain decayed count as the forecast, at several half-lives.

        Args:
            options: The half-lives, in milliseconds.
            pseudo_count: What is added to every item's count for the likelihood.

        Returns:
            Two arrays `[options]`: the mean share of the targets that a list catches, and their log-likelihood.
        """
        caught = np.zeros(len(options))
        likelihoods = np.zeros(len(options))
        item_count = len(self.clock.first_seen)
        for cut in self.cuts:
            (rows,) = cut.existing.nonzero()
            counts = decayed_counts(self.events.items, self.events.times, item_count, options, cut.time - 1)[:, rows]
            caught += [cut.caught(rows, counts_at_option, usual_k(item_count)) for counts_at_option in counts]
            counts += pseudo_count
            likelihoods += np.log(counts / counts.sum(axis=1, keepdims=True)) @ cut.future[rows]
        return caught / max(len(self.cuts), 1), likelihoods

    def error_of(self, caught: float) -> float:
        """Return the standard error of `caught`, a share of the targets."""
        return float(np.sqrt(caught / self.sample_size))


def horizon_of(histories: Histories, item_count: int, start: int) -> int:
    """Return how many milliseconds ahead to judge a list: half the median age of the items chosen from `start` on.

    That is an hour or so for news, and for a shop the whole stretch.
    """
    events = histories.accepted()
    clock = Clock.of(histories, item_count)
    stretch = max(clock.end - start, 1)
    ages = (events.times - clock.first_seen[events.items])[events.times >= start]
    if not len(ages):
        return stretch
    return int(min(max(np.median(ages) / 2, _MINUTE), stretch))


def turnover(histories: Histories, item_count: int) -> float | None:
    """Estimate the half-life of popularity in milliseconds. None if trends foresee little that popularity does not."""
    start = last_stretch(histories.times)
    if start is None:
        return None
    horizon = horizon_of(histories, item_count, start)
    backtest = Backtest.of(histories, item_count, start, horizon, Aims(repeats=True), _CUTS)
    options = half_lives(histories.times, backtest.clock.end, step=4)
    never_fading = np.inf  # With this half-life, the count is the all-time count.
    caught, _ = backtest.try_counts(np.append(options, never_fading))
    by_half_life = caught[:-1]
    by_all_time_count = caught[-1]
    best = by_half_life.max()
    # The best of several lists wins a little by chance alone, so it must lead by three standard errors more.
    if best > _WORTHWHILE * by_all_time_count + 3 * backtest.error_of(best):
        return float(options[by_half_life.argmax()])
    return None
