"""What says that a user will come back to an item of their own. An occasion is a time with a target event."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numba import njit

from retrieval.search.selection import distinct, empty_table, slot_of
from retrieval.storage.arrays import read_only
from retrieval.storage.histories import NO_TIME, Histories

_FIXED = 11
# Each type of event is counted at these half-lives, as multiples of the stretch that the gains are learned on.
_SPEEDS = (1 / 16, 1.0, 4.0)
# An item's rate and interval start from the log's, as if from this many occasions and rebuys.
_PRIOR_OCCASIONS, _PRIOR_REBUYS = 30, 3


def signal_count(types: int) -> int:
    return _FIXED + types * len(_SPEEDS)


@dataclass(frozen=True)
class Repeats:
    """Of each item, the share of its buyers' later occasions that had it, and the usual time between two."""

    rates: np.ndarray
    intervals: np.ndarray
    stretch: float
    types: int
    targets: int

    @classmethod
    def of(cls, events: Histories, item_count: int, stretch: float) -> Self:
        bought, known = events.select(events.is_target()), events.event_types
        rebuys, chances, log_gaps = _count_rebuys(bought.offsets, bought.items, bought.times, item_count)
        rate, log_gap = (
            (rebuys.sum() + 1) / (chances.sum() + 2),
            (log_gaps.sum() + np.log(stretch)) / (rebuys.sum() + 1),
        )
        return cls(
            (rebuys + _PRIOR_OCCASIONS * rate) / (chances + _PRIOR_OCCASIONS),
            np.exp((log_gaps + _PRIOR_REBUYS * log_gap) / (rebuys + _PRIOR_REBUYS)),
            stretch,
            *((known.liked, known.targets) if known else (1, 1)),
        )

    def signals(
        self, items: np.ndarray, times: np.ndarray, types: np.ndarray | None, now: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """A history's distinct items, and `[those, signals]`."""
        codes = read_only(np.zeros(len(items)) if types is None else types, np.int8)
        moments = np.where(times == NO_TIME, now, times)
        own = self.rates, self.intervals, self.stretch, self.types, self.targets
        return _signals(items, moments, codes, now, *own)


@njit(cache=True, nogil=True)
def _count_rebuys(
    offsets: np.ndarray, items: np.ndarray, times: np.ndarray, item_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rebuys, chances, log_gaps = np.zeros(item_count), np.zeros(item_count), np.zeros(item_count)
    buyer, later = np.full(item_count, -1), np.zeros(item_count, np.int64)
    counted = np.zeros(item_count)
    for user in range(len(offsets) - 1):
        occasions = 0
        for event in range(offsets[user + 1] - 1, offsets[user] - 1, -1):  # Newest first.
            item = items[event]
            occasions += event + 1 < offsets[user + 1] and times[event] < times[event + 1]
            if buyer[item] != user:
                buyer[item], counted[item] = user, 0
            elif later[item] > times[event]:
                rebuys[item] += 1
                log_gaps[item] += np.log(later[item] - times[event])
            chances[item] += occasions - counted[item]
            later[item], counted[item] = times[event], occasions
    return rebuys, chances, log_gaps


@njit(cache=True, nogil=True)
def _signals(
    items: np.ndarray,
    times: np.ndarray,
    types: np.ndarray,
    now: int,
    rates: np.ndarray,
    intervals: np.ndarray,
    stretch: float,
    type_count: int,
    targets: int,
) -> tuple[np.ndarray, np.ndarray]:
    own = distinct(items)
    places = empty_table(len(own))
    for place, item in enumerate(own):
        places[slot_of(places, own, item)] = place
    signals = np.zeros((len(own), _FIXED + type_count * len(_SPEEDS)))
    buys, before = np.zeros(len(own)), np.zeros(len(own))
    first, last, seen = np.zeros(len(own)), np.zeros(len(own)), np.zeros(len(own))
    occasions, newest = 0, NO_TIME
    for event, item in enumerate(items):
        place, age = places[slot_of(places, own, item)], max(now - times[event], 0)
        seen[place] = age
        if types[event] < targets:
            occasions += times[event] != newest
            newest = times[event]
            if buys[place] and last[place] == age:
                continue
            if not buys[place]:
                first[place], before[place] = age, occasions
            buys[place] += 1
            last[place] = age
        for number, speed in enumerate(_SPEEDS):
            signals[place, _FIXED + types[event] * len(_SPEEDS) + number] += np.exp2(-age / (speed * stretch))

    moment, loyalty = stretch / 100, np.log((np.maximum(buys - 1, 0).sum() + 1) / (buys.sum() + 5))
    for place, item in enumerate(own):
        line = signals[place]
        line[_FIXED:] = np.log1p(10 * line[_FIXED:])
        line[0], line[1], line[2], line[3] = 1, np.log(len(own)), np.log1p(occasions), loyalty
        line[4] = np.log((seen[place] + moment) / stretch)
        if buys[place]:
            interval = (first[place] - last[place] + intervals[item]) / buys[place]
            due = np.log((last[place] + stretch / 2) / (interval + moment))
            line[5], line[6], line[7], line[8] = 1, np.log(buys[place]), min(due, 0), max(due, 0)
            line[9] = np.log(rates[item])
            line[10] = np.log((buys[place] - 1 + 2 * rates[item]) / (occasions - before[place] + 2))
    return own, signals
