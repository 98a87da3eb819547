"""What the queries of a batch ask for, gathered once, so that the later steps need not visit each query.

Most callers ask the same of every query, and making even a small array takes microseconds. So the last few `Options`
are kept, with what was worked out from them. No step may change their arrays.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from retrieval.kernels import DECAY, EQUAL, LEARNED
from retrieval.query import Clustering, Order, Query, Weighting

_WEIGHTINGS = {"learned": LEARNED, "equal": EQUAL, "decay": DECAY}
# How many results each cache keeps.
_KEPT = 32


class _Ask(NamedTuple):
    """The usual options of one query. None leaves the choice to the model."""

    k: int
    has_history: bool
    has_rules: bool
    order: Order | None
    interests: int | None
    weighting: Weighting
    calibration: float | None


@dataclass(frozen=True, eq=False)
class Options:
    """Each array is `[queries]`. A rare option is a dict of just the queries that use it, by their number."""

    asks: tuple[_Ask, ...]
    """Each query's usual options. They are the key of the caches."""
    k: np.ndarray
    """How many items the query asks for."""
    has_history: np.ndarray
    """Whether the query has any event."""
    all_have_history: bool
    interests: np.ndarray
    """How many interests the query asks for, or 0 to leave that to the model."""
    weightings: np.ndarray
    """The query's option `weights`, as the code `LEARNED`, `EQUAL` or `DECAY`."""
    clustering: dict[int, Clustering] = field(default_factory=dict)
    """The clustering method of each query that asks for another than Ward's."""

    @staticmethod
    def of(queries: Sequence[Query], has_history: Sequence[bool]) -> "Options":
        """Gather the options of these `queries`. `has_history` says whether each has any event."""
        asks = []
        clustering: dict[int, Clustering] = {}
        for number, (query, has_events) in enumerate(zip(queries, has_history, strict=True)):
            order = query.order or ("score" if query.about else None)
            ask = _Ask(query.k, has_events, query.has_rules, order, query.interests, query.weights, query.calibration)
            asks.append(ask)
            if query.clustering != "ward":
                clustering[number] = query.clustering
        options = _usual_options(tuple(asks))
        return replace(options, clustering=clustering) if clustering else options

    def by_budget(self, default: Order) -> np.ndarray:
        """`[queries]`: whether each splits its list between its interests, where the model's order is `default`."""
        return _by_budget(self.asks, default)

    def calibration_or(self, default: float) -> np.ndarray:
        """`[queries]`: each one's calibration, which is the model's `default` unless it asks for another."""
        return _calibrations(self.asks, default)

    def paged(self, depth: int) -> tuple[int, ...]:
        """The numbers of the queries that have a rule for their page, or want more than `depth` items."""
        return _paged(self.asks, depth)


@lru_cache(_KEPT)
def _usual_options(asks: tuple[_Ask, ...]) -> Options:
    return Options(
        asks=asks,
        k=np.array([ask.k for ask in asks], np.int64),
        has_history=np.array([ask.has_history for ask in asks]),
        all_have_history=all(ask.has_history for ask in asks),
        interests=np.array([ask.interests or 0 for ask in asks], np.int64),
        weightings=np.array([_WEIGHTINGS[ask.weighting] for ask in asks], np.int8),
    )


@lru_cache(_KEPT)
def _by_budget(asks: tuple[_Ask, ...], default: Order) -> np.ndarray:
    return np.array([(ask.order or default) == "budget" for ask in asks])


@lru_cache(_KEPT)
def _calibrations(asks: tuple[_Ask, ...], default: float) -> np.ndarray:
    return np.array([default if ask.calibration is None else ask.calibration for ask in asks], np.float64)


@lru_cache(_KEPT)
def _paged(asks: tuple[_Ask, ...], depth: int) -> tuple[int, ...]:
    return tuple(number for number, ask in enumerate(asks) if ask.has_rules or ask.k > depth)
