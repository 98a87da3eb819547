"""Items that follow one another in histories. They lift the candidates that the network has found."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numba import njit

from retrieval.search.selection import empty_table, slot_of
from retrieval.storage.arrays import load_arrays, save_arrays
from retrieval.storage.histories import NO_TIME

SIGNALS = 2
"""One from the last few events, and one from the history at large."""
_EVENTS = 200
# In the first signal, an event this many places back counts half.
_RECENT = 2.0


@dataclass(frozen=True)
class Neighbours:
    """Each item's strongest followers, `[items, count]`, padded with -1. Items added since have no line."""

    rows: np.ndarray
    strengths: np.ndarray
    gains: np.ndarray
    """What each signal adds to an item's log-probability."""

    def signals(self, items: np.ndarray, times: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """`[candidates, SIGNALS]`: how strongly a history points at each of these rows."""
        return _signals(self.rows, self.strengths, items, times, candidates.astype(np.int64, copy=False))

    def save(self, folder: Path) -> None:
        save_arrays(folder, "neighbours", rows=self.rows, strengths=self.strengths, gains=self.gains)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(*load_arrays(folder, "neighbours", "rows", "strengths", "gains"))


@njit(cache=True, nogil=True)
def _signals(
    rows: np.ndarray, strengths: np.ndarray, items: np.ndarray, times: np.ndarray, candidates: np.ndarray
) -> np.ndarray:
    places = empty_table(len(candidates))
    slots = np.empty(len(candidates), np.int64)
    for place, item in enumerate(candidates):
        slots[place] = slot_of(places, candidates, item)
        places[slots[place]] = place

    items, recency = items[-_EVENTS:], _recency(times[-_EVENTS:])
    totals, even = np.zeros((len(candidates), SIGNALS), np.float32), 1 / np.sqrt(max(len(items), 1))
    for event, item in enumerate(items):
        for column in range(rows.shape[1] if item < len(rows) else 0):
            place = places[slot_of(places, candidates, rows[item, column])]
            if place >= 0:
                totals[place, 0] += strengths[item, column] * recency[event]
                totals[place, 1] += strengths[item, column] * even
    return np.sqrt(totals)[places[slots]]


@njit(cache=True, nogil=True)
def _recency(times: np.ndarray) -> np.ndarray:
    """Each event's weight, at unit length. Events that share a time count alike."""
    weights, first = np.empty(len(times), np.float32), 0
    for end in range(1, len(times) + 1):
        if end == len(times) or times[end] != times[first] or times[first] == NO_TIME:
            weights[first:end] = 1 / (1 + (len(times) - (first + end + 1) / 2) / _RECENT)
            first = end
    return weights / np.sqrt((weights**2).sum())
