"""Searching hnswlib's graph, for as long as that is quicker than an exact search.

A *probe* is one search: one interest of one query. Its *aim* is the vector that it searches with, and its *heap* takes
the items that it finds. Under HieRec a probe has a *scope*, which is the subtopics that it may take items from. A
search's *width* is how many results it asks the graph for.
"""

from math import ceil
from typing import Any

import numpy as np
from msgspec import Struct

from retrieval.index.exact import ExactIndex, Search
from retrieval.kernels import count_admitted, keep_admitted

# A scan of all the items takes as long as scoring this share of them one by one.
_SCAN_COST = 0.25
# A probe that found too few searches again, this much more widely than it seems to need, up to a limit.
_MARGIN = 1.6
_MOST_WIDENING = 4
# A search is as wide as if the probe's heap were larger by this share of its list's length.
_DEPTH_SHARE = 0.3


class Breadth(Struct, frozen=True):
    """How widely a graph is searched. A filter widens that in proportion."""

    ef: int
    """How many results a probe asks the graph for, for every hundred candidates that it fetches."""
    enough: float = 0.75
    """A probe searches again, more widely, unless this share of that many results is eligible."""
    items_per_result: int = 100
    """One result from the graph costs about as much as scoring this many items exactly."""
    bias_unit: float = 1
    """The graph holds the vectors' last column divided by this."""


class GraphIndex:
    """Finds nearly the best of `vectors` `[items, dim]`, through hnswlib's `graph` of them.

    hnswlib searches max(its ef, results asked for) wide, so asking for more sets the width of one call alone.
    Filtering the results afterwards avoids its slow Python callback.
    """

    def __init__(self, vectors: np.ndarray, graph: Any, breadth: Breadth) -> None:
        self._exact = ExactIndex(vectors)
        self.vectors = self._exact.vectors
        self.graph = graph
        self.breadth = breadth

    def search(self, search: Search, probes: np.ndarray) -> None:
        """Fill the heaps of these probes: from the graph, or exactly where too few of its results are eligible."""
        starts = search.heaps.starts.tolist()
        depths = search.depths[search.heaps.queries].tolist()
        eligible_counts = self._eligible_counts(search).tolist()
        aims = search.aims.copy()
        # The graph holds the last column divided by this unit, so the inner products come out unchanged.
        aims[:, -1] *= self.breadth.bias_unit
        unfilled = []
        for probe in probes.tolist():
            heap_size = starts[probe + 1] - starts[probe]
            if not self._fill(search, probe, aims[probe], heap_size, depths[probe], eligible_counts[probe]):
                unfilled.append(probe)
        if unfilled:
            self._exact.search(search, np.array(unfilled))

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self._exact.take(rows)

    def _fill(
        self, search: Search, probe: int, aim: np.ndarray, heap_size: int, depth: int, eligible_count: float
    ) -> bool:
        """Search the graph ever more widely for one probe, and say whether that filled its heap.

        The graph is given up before it costs as much as an exact search.

        Args:
            aim: `[dim]`, in the graph's units.
            heap_size: How many items the probe wants.
            depth: The length of its query's list.
            eligible_count: How many items it can find.
        """
        item_count = len(self.vectors)
        unfiltered_width = (heap_size + _DEPTH_SHARE * depth) * (self.breadth.ef / 100)
        # If only a tenth of the items are eligible, the graph is asked for ten times as many.
        width = ceil(unfiltered_width * item_count / max(eligible_count, 1))
        # This many of the results must be eligible.
        need = float(max(min(heap_size, depth), self.breadth.enough * unfiltered_width))
        can_scan = search.scopes is None
        # An exact search either scores the eligible items one by one, or scans them all. The unit is one item scored.
        exact_cost = min(eligible_count, _SCAN_COST * item_count if can_scan else item_count)
        scopes = search.scopes
        while width * self.breadth.items_per_result < exact_cost:
            try:
                labels, _ = self.graph.knn_query(aim, width, 1)  # The 1 is the number of threads.
            except RuntimeError:  # The graph reaches fewer nodes than that.
                return False
            rows = labels[0].view(np.int64)
            if scopes is not None:
                query = search.heaps.queries[probe]
                owners = scopes.owners[query, scopes.subtopics[rows]]
                rows[owners != probe] = -1  # Outside the probe's scope, so `keep_admitted` passes over them.
            # This counts the rows that the query may be given, and puts them in the heap only if there are `need` of
            # them.
            admitted = keep_admitted(search.heaps, search.gate, probe, rows, need)
            if admitted >= need:
                return True
            widening = min(_MARGIN * need / max(admitted, 1), _MOST_WIDENING)
            width = int(width * widening)
        return False

    def _eligible_counts(self, search: Search) -> np.ndarray:
        """`[probes]`: how many items each probe may be given. Within a scope, it is an estimate."""
        by_query = count_admitted(search.gate, search.eligible.count, len(search.depths))
        by_probe = by_query[search.heaps.queries]
        scopes = search.scopes
        if scopes is None:
            return by_probe
        has_owner = scopes.owners >= 0
        subtopic_sizes = np.broadcast_to(scopes.members.lengths(), scopes.owners.shape)
        scope_sizes = np.bincount(scopes.owners[has_owner], subtopic_sizes[has_owner], len(by_probe))
        return by_probe * scope_sizes / len(self.vectors)
