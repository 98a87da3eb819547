"""The compiled loops: arrays in, arrays out. They know nothing of bundles or queries."""

from retrieval.kernels.basics import EMPTY, NO_TIME, distinct, read_only, table_of, top_k
from retrieval.kernels.choice import MAX, MIXTURE, SCOPED, allocate, combine, heaviest_first, longest
from retrieval.kernels.crowd import Crowd, admit_events, empty_crowd
from retrieval.kernels.events import count_rebuys, decayed_counts, first_events, held_events, repeat_signals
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
from retrieval.kernels.traits import KEPT, favour_kinds, kinds_of, traits_at
from retrieval.kernels.ward import branch_membership, directions, membership, renumber, ward_batch, ward_stops
from retrieval.kernels.window import (
    DAY,
    DECAY,
    EQUAL,
    LEARNED,
    UNKNOWN_AGE,
    at_events,
    fill_windows,
    nearest_events,
    neighbour_signals,
    reweigh,
    window_events,
)

__all__ = [
    "DAY", "EMPTY", "KEPT", "LANES", "MAX", "MIXTURE", "NO_TIME", "SCOPED", "UNKNOWN_AGE", "Crowd", "Found", "Gate",
    "admit_events", "allocate", "at_events", "by_query", "combine", "count_admitted", "count_rebuys", "decayed_counts",
    "directions", "distinct", "empty_crowd", "favour_kinds", "fill_windows", "first_events", "gate_of", "heaps_for",
    "heaviest_first", "held_events", "keep_admitted", "kinds_of", "leading", "longest", "membership", "nearest_events",
    "neighbour_signals", "pooled", "read_only", "renumber", "repeat_signals", "rescore", "scan", "search_rows",
    "search_scopes", "table_of", "top_k", "traits_at", "ward_batch", "window_events",
]  # fmt: skip
__all__ += ["DECAY", "EQUAL", "LEARNED", "branch_membership", "reweigh", "ward_stops"]
