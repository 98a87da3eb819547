"""Time-decayed popularity, and a forecast from it of each item's share of the next events."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numba import njit

from retrieval.storage.arrays import read_only
from retrieval.storage.histories import Histories

SPEEDS = np.array([0.25, 1, 8])
"""The half-lives that are counted, as multiples of the learned one. Together they tell a rise from a fall."""
SIGNALS = len(SPEEDS) + 2
HALF_LIFE_SIGNAL = 1
PSEUDO_COUNT = 0.1
_FORGOTTEN = 40


@dataclass(frozen=True)
class Trends:
    """`counts` `[speeds, items]` are decayed to `now`."""

    now: int
    half_life: float
    counts: np.ndarray
    totals: np.ndarray
    popularity: np.ndarray
    first_seen: np.ndarray

    @classmethod
    def of(cls, events: Histories, popularity: np.ndarray, first_seen: np.ndarray, half_life: float, now: int) -> Self:
        counts = decayed_counts(events.items, events.times, len(popularity), half_life * SPEEDS, now)
        return cls(now, half_life, counts, counts.sum(axis=1, dtype=np.float64), popularity, first_seen)

    def later(self, items: np.ndarray, times: np.ndarray, now: int) -> Self:
        """At a later moment, with more events up to it."""
        half_lives = self.half_life * SPEEDS[:, None]
        fading, added = np.exp2((self.now - now) / half_lives), np.exp2((times - now) / half_lives)
        counts = self.counts * fading.astype(np.float32)
        np.add.at(counts.T, items, added.T.astype(np.float32))
        return replace(self, now=now, counts=counts, totals=self.totals * fading[:, 0] + added.sum(axis=1))

    @cached_property
    def heat(self) -> np.ndarray:
        """`[1, items]`: the counts at the learned half-life. Where they have faded, popularity orders the items."""
        return self.counts[None, HALF_LIFE_SIGNAL] + self.popularity * np.float32(1e-6 / max(self.popularity.max(), 1))

    def signals(self, rows: np.ndarray) -> np.ndarray:
        """`[rows, SIGNALS]`: the logs of the shares at each speed, of all-time popularity, and of the age."""
        shares = (self.counts[:, rows].T + PSEUDO_COUNT) / (self.totals + 1)
        ages = (self.now - np.minimum(self.first_seen[rows], self.now)) / self.half_life
        return np.log(np.column_stack([shares, self.popularity[rows] + 1, ages + 1]))


def decayed_counts(
    items: np.ndarray, times: np.ndarray, item_count: int, half_lives: np.ndarray, now: int
) -> np.ndarray:
    """`[half-lives, items]`, in which an event at `now` counts 1 and a later one nothing."""
    given = read_only(items, np.int32), read_only(times, np.int64)
    return _decayed(*given, item_count, np.array(half_lives, float), int(now)).astype(np.float32)


@njit(cache=True, nogil=True)
def _decayed(items: np.ndarray, times: np.ndarray, item_count: int, half_lives: np.ndarray, now: int) -> np.ndarray:
    counts = np.zeros((len(half_lives), item_count))
    for row, half_life in enumerate(half_lives):
        for event, item in enumerate(items):
            if 0 <= now - times[event] < _FORGOTTEN * half_life:
                counts[row, item] += np.exp2((times[event] - now) / half_life)
    return counts
