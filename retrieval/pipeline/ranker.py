"""Repeats and trends: two groups of candidates beside the interests', and the signals of one score for them all."""

import numpy as np

from retrieval.kernels import Gate, leading, read_only
from retrieval.live.snapshot import Snapshot
from retrieval.model.spec import FORECAST_SIGNALS
from retrieval.pipeline.history import History

GROUPS = ("repeat", "trending")


def forecast(snapshot: Snapshot, rows: np.ndarray) -> np.ndarray:
    """The log of each item's expected share of the next events, up to a constant. 0 without trends."""
    if (ranker := snapshot.bundle.plan.ranker) is None or ranker.half_life is None:
        return np.zeros(len(rows))
    return snapshot.trends.signals(rows) @ [ranker.forecast[name] for name in FORECAST_SIGNALS]


def groups(snapshot: Snapshot, history: History, gate: Gate, number: int, depth: int) -> tuple[np.ndarray, np.ndarray]:
    """The user's own eligible items, and those that are trending most, by their forecasts."""
    bundle = snapshot.bundle
    own = leading(gate, number, read_only(history.items, np.int64), len(history.items) if bundle.counts.repeats else 0)
    if not bundle.plan.trending:
        return own, own[:0]
    hot = snapshot.trends.hottest(gate, number, bundle.plan.trending_depth * depth)
    return own, hot[np.argsort(-forecast(snapshot, hot), kind="stable")]


def signals(
    snapshot: Snapshot, history: History, rows: np.ndarray, vectors: np.ndarray, overall: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`[rows, signals]`, in the order of `Ranker.signals`, and which of the rows are in the group `repeat`."""
    bundle, factors = snapshot.bundle, snapshot.bundle.signals.factors
    bias, fame = vectors[:, bundle.spec.dim :].sum(axis=1), np.log1p(bundle.popularity[rows])
    suits = factors.signal(history.items, rows) if factors else np.zeros(len(rows))
    table = np.column_stack([overall, bias, fame, forecast(snapshot, rows), suits])
    if bundle.counts.repeats is None:
        return table, np.zeros(len(rows), bool)
    now = snapshot.now_for_repeats(history.query, last_event=int(history.times[-1]))
    own, habits = bundle.counts.repeats.signals(history.items, history.times, history.types, now)
    order = np.argsort(own)
    places = order.take(own.searchsorted(rows, sorter=order), mode="clip")
    is_own = (own[places] == rows)[:, None]
    return np.hstack([table * ~is_own, table * is_own, habits[places] * is_own]), is_own[:, 0]
