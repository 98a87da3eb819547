"""The compiled loops: arrays in, arrays out. They know nothing of bundles or queries."""

from retrieval.kernels.basics import EMPTY, NO_TIME, distinct, read_only, table_of, top_k
from retrieval.kernels.crowd import Crowd, admit_events, empty_crowd
from retrieval.kernels.events import decayed_counts, first_events, held_events
from retrieval.kernels.scan import LANES, scan
from retrieval.kernels.search import (
    Found,
    Gate,
    by_query,
    count_admitted,
    gate_of,
    heaps_for,
    keep_admitted,
    leading,
    pooled,
    rescore,
    search_rows,
    search_scopes,
)
from retrieval.kernels.traits import KEPT, traits_at
from retrieval.kernels.ward import branch_membership, directions, membership, renumber
from retrieval.kernels.weights import DECAY, EQUAL, LEARNED
from retrieval.kernels.window import DAY, UNKNOWN_AGE, at_events, fill_windows, window_events

__all__ = [
    "DAY", "DECAY", "EMPTY", "EQUAL", "KEPT", "LANES", "LEARNED", "NO_TIME", "UNKNOWN_AGE", "Crowd", "Found", "Gate",
    "admit_events", "at_events", "branch_membership", "by_query", "count_admitted", "decayed_counts", "directions",
    "distinct", "empty_crowd", "fill_windows", "first_events", "gate_of", "heaps_for", "held_events", "keep_admitted",
    "leading", "membership", "pooled", "read_only", "renumber", "rescore", "scan", "search_rows", "search_scopes",
    "table_of", "top_k", "traits_at", "window_events",
]  # fmt: skip
