"""Finding the items with the largest inner product: by hnswlib, or exactly where that is as fast."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
from numba import njit

from retrieval.errors import ArtifactError
from retrieval.search.selection import distinct, top_k
from retrieval.storage.arrays import read_only

GRAPH_FILE = "items.hnsw"
# One result from the graph costs about as much as scoring this many items exactly.
_ITEMS_PER_RESULT = 25
# Or this many, where one matrix product serves several queries.
_ITEMS_PER_SHARED_RESULT = 50
# Past this share of eligible items, one matrix product over them all is quicker than picking them out.
_GATHER_SHARE = 0.25


class ItemIndex:
    """Item vectors `[items, dim]`, with or without a graph over them. Safe to share between threads."""

    def __init__(self, vectors: np.ndarray, graph: Any = None, ef: int | None = None) -> None:
        self.vectors = read_only(vectors)
        self.graph = graph
        self.ef = ef

    def save(self, folder: Path) -> None:
        if self.graph is not None:
            self.graph.save_index(str(folder / GRAPH_FILE))
            if (folder / GRAPH_FILE).stat().st_size != self.graph.index_file_size():  # hnswlib ignores failed writes.
                raise ArtifactError(f"Cannot write the whole index to {folder}. Free some space and run again.")

    @classmethod
    def load(cls, folder: Path, vectors: np.ndarray, ef: int | None) -> Self:
        if ef is None:
            return cls(vectors)
        import hnswlib

        graph = hnswlib.Index("ip", vectors.shape[1])
        graph.load_index(str(folder / GRAPH_FILE))
        return cls(vectors, graph, ef)

    def search(self, queries: np.ndarray, k: int, eligible: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each query's best eligible rows and their scores, both `[queries, min(k, eligible)]`."""
        count = int(np.count_nonzero(eligible))
        k = min(k, count)
        if self.ef is not None and k:
            for found, distances in self._widening(queries, max(self.ef, 2 * k), count, _ITEMS_PER_RESULT):
                rows, scores, full = _first_eligible(found, distances, eligible, k)
                if full:
                    return rows, scores
        return self._exact(queries, k, eligible, count)

    def pool(self, queries: np.ndarray, depths: np.ndarray, k: int, eligible: np.ndarray) -> np.ndarray:
        """The distinct rows among each query's `depths[q]` best: `min(k, eligible)` at least, if one depth is k."""
        count = int(np.count_nonzero(eligible))
        if self.ef is not None and count:
            for found, _ in self._widening(queries, max(self.ef, 2 * k), count, _ITEMS_PER_SHARED_RESULT):
                if len(rows := _leading(found, depths, eligible)) >= k:
                    return rows
        # BLAS is a third quicker with the long matrix on the left.
        if count > _GATHER_SHARE * len(eligible):
            return _best_of_each(self.vectors @ queries.T, depths, eligible, count)
        rows = np.flatnonzero(eligible)
        return rows[_best_of_each(self.vectors[rows] @ queries.T, depths, np.ones(count, bool), count)]

    def search_within(self, queries: np.ndarray, k: int, scopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`search`, where query `q` may find only the rows at which `scopes` is `q`. Lists end at -1."""
        rows = np.full((len(queries), min(k, len(scopes))), -1)
        scores = np.zeros(rows.shape, np.float32)
        for query in range(len(queries)):
            found, products = self.search(queries[query : query + 1], k, scopes == query)
            rows[query, : found.size], scores[query, : found.size] = found[0], products[0]
        return rows, scores

    def _widening(
        self, queries: np.ndarray, width: int, eligible: int, items_per_result: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The graph's results, ever more of them, for as long as that is quicker than exact search.

        hnswlib searches max(its ef, results asked for) wide, so asking for `ef` results sets the width for this
        call alone. Filtering them afterwards avoids its slow Python callback.
        """
        width = math.ceil(width * len(self.vectors) / eligible)
        while width * items_per_result < eligible:
            try:
                found = self.graph.knn_query(queries, width, num_threads=1)
            except RuntimeError:  # The graph reaches fewer nodes than that.
                return
            yield found
            width *= 3

    def _exact(self, queries: np.ndarray, k: int, eligible: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        if count > _GATHER_SHARE * len(eligible) and len(queries) > 1:
            return top_k(queries @ self.vectors.T, eligible, k)
        return _best_of_few(read_only(queries), self.vectors, eligible, k)


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _best_of_few(
    queries: np.ndarray, vectors: np.ndarray, eligible: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Exact search that reads the eligible vectors alone, where they lie."""
    rows = np.flatnonzero(eligible)
    products = np.empty((len(queries), len(rows)), np.float32)
    for place, row in enumerate(rows):
        for query in range(len(queries)):
            total = np.float32(0)
            for column in range(vectors.shape[1]):
                total += queries[query, column] * vectors[row, column]
            products[query, place] = total
    best, scores = top_k(products, np.ones(len(rows), np.bool_), k)
    return rows[best.ravel()].reshape(best.shape), scores


@njit(cache=True, nogil=True)
def _first_eligible(
    found: np.ndarray, distances: np.ndarray, eligible: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray, bool]:
    rows = np.empty((len(found), k), np.int64)
    scores = np.empty((len(found), k), np.float32)
    for query in range(len(found)):
        kept = 0
        for place in range(found.shape[1]):
            if kept < k and eligible[found[query, place]]:
                rows[query, kept] = found[query, place]
                scores[query, kept] = 1 - distances[query, place]
                kept += 1
        if kept < k:
            return rows, scores, False
    return rows, scores, True


@njit(cache=True, nogil=True)
def _leading(found: np.ndarray, depths: np.ndarray, eligible: np.ndarray) -> np.ndarray:
    rows, count = np.empty(depths.sum(), np.int64), 0
    for query in range(len(found)):
        end = count + depths[query]
        for row in found[query]:
            if count < end and eligible[row]:
                rows[count] = row
                count += 1
    return distinct(rows[:count])


@njit(cache=True, nogil=True)
def _best_of_each(scores: np.ndarray, depths: np.ndarray, eligible: np.ndarray, count: int) -> np.ndarray:
    """From `scores` `[items, queries]`, of which `count` rows are eligible."""
    rows, filled = np.empty(depths.sum(), np.int64), 0
    for query, depth in enumerate(np.minimum(depths, count)):
        rows[filled : filled + depth] = top_k(scores[:, query].copy().reshape(1, -1), eligible, depth)[0][0]
        filled += depth
    return distinct(rows[:filled])
