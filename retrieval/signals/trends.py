"""Time-decayed popularity, and the signals of a forecast of each item's share of the next events."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from retrieval.kernels import Gate, decayed_counts, leading, read_only
from retrieval.model.catalogue import Histories

PSEUDO_COUNT = 0.1
# The half-lives that are counted, as multiples of the learned one. Together they tell a rise from a fall.
_SPEEDS, _USUAL = np.array([0.25, 1, 8]), 1
# Later events are kept apart from the catalogue's counts, until they are on this many items.
_MOST_APART = 2048


@dataclass(frozen=True)
class Trends:
    """At `now`, the decayed counts `[items, speeds]` are `counts × fading`, plus `added` for the sorted `rows`."""

    now: int
    half_life: float
    popularity: np.ndarray
    first_seen: np.ndarray
    counts: np.ndarray
    fading: np.ndarray
    rows: np.ndarray
    added: np.ndarray
    totals: np.ndarray
    by_heat: np.ndarray
    """The items by their `counts` at the learned half-life. Where those have faded, popularity orders them."""
    by_popularity: np.ndarray

    @classmethod
    def of(
        cls, events: Histories, popularity: np.ndarray, first_seen: np.ndarray, half_life: float, now: int
    ) -> "Trends":
        counts = decayed_counts(events.items, events.times, len(popularity), half_life * _SPEEDS, now)
        return cls._whole(now, half_life, popularity, first_seen, counts.T.copy())

    @classmethod
    def _whole(
        cls, now: int, half_life: float, fame: np.ndarray, first_seen: np.ndarray, counts: np.ndarray
    ) -> "Trends":
        heat = counts[:, _USUAL] + fame * np.float32(1e-6 / max(fame.max(), 1))
        orders = (read_only(np.argsort(-own, kind="stable")) for own in (heat, fame))
        none = np.ones(len(_SPEEDS)), np.empty(0, np.int64), np.empty((0, len(_SPEEDS)))
        return cls(now, half_life, fame, first_seen, counts, *none, counts.sum(axis=0, dtype=np.float64), *orders)

    def later(self, items: np.ndarray, times: np.ndarray, now: int) -> "Trends":
        """At a later moment, with events on these items at these times up to it."""
        half_lives = self.half_life * _SPEEDS
        fading, new = np.exp2((self.now - now) / half_lives), np.exp2((times[:, None] - now) / half_lives)
        rows, places = np.unique(np.append(self.rows, items), return_inverse=True)
        added = np.zeros((len(rows), len(_SPEEDS)))
        np.add.at(added, places, np.vstack([self.added * fading, new]))
        totals = self.totals * fading + new.sum(axis=0)
        moved = replace(self, now=now, fading=self.fading * fading, rows=rows, added=added, totals=totals)
        if len(rows) <= _MOST_APART:
            return moved
        counts = moved._counts(np.arange(len(self.counts))).astype(np.float32)
        return self._whole(now, self.half_life, self.popularity, self.first_seen, counts)

    def hottest(self, gate: Gate, query: int, count: int) -> np.ndarray:
        """The `count` items that the query may be given with the largest counts at the learned half-life."""
        if not len(self.rows):
            return leading(gate, query, self.by_heat, count)
        orders = self.by_heat, self._added_by_heat, self.by_popularity
        return self._by_heat(np.unique(np.concatenate([leading(gate, query, own, count) for own in orders])))[:count]

    def signals(self, rows: np.ndarray) -> np.ndarray:
        """`[rows, FORECAST_SIGNALS]`: the logs of the shares at each speed, of all-time popularity, and of the age."""
        shares = (self._counts(rows) + PSEUDO_COUNT) / (self.totals + 1)
        ages = (self.now - np.minimum(self.first_seen[rows], self.now)) / self.half_life
        return np.log(np.column_stack([shares, self.popularity[rows] + 1, ages + 1]))

    @cached_property
    def _added_by_heat(self) -> np.ndarray:
        return read_only(self._by_heat(self.rows))

    def _by_heat(self, rows: np.ndarray) -> np.ndarray:
        faint = 1e-6 / max(self.popularity[self.by_popularity[0]], 1)
        return rows[np.argsort(-self._counts(rows)[:, _USUAL] - self.popularity[rows] * faint, kind="stable")]

    def _counts(self, rows: np.ndarray) -> np.ndarray:
        counts = self.counts[rows] * self.fading
        if len(self.rows):
            places = self.rows.searchsorted(rows).clip(max=len(self.rows) - 1)
            counts += self.added[places] * (self.rows[places] == rows)[:, None]
        return counts
