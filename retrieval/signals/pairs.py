"""What a fit has counted of the items that one user has together."""

from dataclasses import dataclass

import numpy as np

from retrieval.kernels import neighbour_signals
from retrieval.model.catalogue import Lists
from retrieval.signals.traits import Traits

_EVENTS = 200
# In the first signal, an event this many places back counts half, before the plan's power.
_RECENT = 2.0


@dataclass(frozen=True)
class Neighbours:
    """Each item's strongest followers, `[items, count]`, padded with -1. Items added since have no line."""

    rows: np.ndarray
    strengths: np.ndarray

    def signals(self, events: Lists, times: np.ndarray, candidates: Lists, timed: bool, power: float = 1) -> np.ndarray:
        """`[candidates, NEIGHBOUR_SIGNALS]`: how strongly each history points at each of its candidates."""
        given = events.offsets, events.values, times, candidates.offsets, candidates.values
        return neighbour_signals(self.rows, self.strengths, *given, _EVENTS, _RECENT, float(power), timed)


@dataclass(frozen=True)
class Factors:
    """Co-occurrence factors, `[items + 1, factors]`. The last line is zero, and stands for items added since."""

    vectors: np.ndarray

    def signal(self, items: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """How well each candidate suits a history."""
        own = self.vectors.take(items, axis=0, mode="clip").sum(axis=0) / np.sqrt(max(len(items), 1))
        return self.vectors.take(candidates, axis=0, mode="clip") @ own


@dataclass(frozen=True)
class Signals:
    neighbours: Neighbours | None = None
    factors: Factors | None = None
    traits: Traits | None = None


NO_SIGNALS = Signals()
