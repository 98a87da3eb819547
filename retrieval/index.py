"""Finding the items with the largest inner product: by hnswlib, or exactly where that is as fast."""

import math
from pathlib import Path
from typing import Any, Self

import numpy as np
from numba import njit

from retrieval.storage.arrays import read_only

GRAPH_FILE = "items.hnsw"
# One result from the graph costs about as much as scoring this many items exactly.
_ITEMS_PER_RESULT = 25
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
            # hnswlib searches max(its ef, results asked for) wide, so asking for `ef` results sets the
            # width for this call alone. Filtering afterwards avoids its slow Python callback.
            depth = math.ceil(max(self.ef, 2 * k) * len(eligible) / count)
            while depth * _ITEMS_PER_RESULT < count:
                try:
                    rows, distances = self.graph.knn_query(queries, depth, num_threads=1)
                except RuntimeError:  # The graph reaches fewer nodes than that.
                    break
                rows, scores, full = _first_eligible(rows, distances, eligible, k)
                if full:
                    return rows, scores
                depth *= 3
        return self._exact(queries, k, eligible, count)

    def search_within(self, queries: np.ndarray, k: int, scopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`search`, where query `q` may find only the rows at which `scopes` is `q`. Lists end at -1."""
        rows = np.full((len(queries), min(k, len(scopes))), -1)
        scores = np.zeros(rows.shape, np.float32)
        for query in range(len(queries)):
            found, products = self.search(queries[query : query + 1], k, scopes == query)
            rows[query, : found.size], scores[query, : found.size] = found[0], products[0]
        return rows, scores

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
def top_k(scores: np.ndarray, eligible: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The k best eligible columns of each row of `scores`, best first; ties go to the lower column.

    At least k columns must be eligible.
    """
    columns = np.empty((len(scores), k), np.int64)
    best = np.empty((len(scores), k), np.float32)
    for row in range(len(scores) if k else 0):
        line, places, values = scores[row], columns[row], best[row]
        # A heap with the worst kept entry on top, so that most columns cost one comparison.
        values[:] = -np.inf
        places[:] = len(line)
        floor = values[0]
        for column in range(len(line)):
            if line[column] > floor and eligible[column]:
                _replace_top(values, places, k, line[column], column)
                floor = values[0]
        for size in range(k - 1, 0, -1):
            value, place = values[size], places[size]
            values[size], places[size] = values[0], places[0]
            _replace_top(values, places, size, value, place)
    return columns, best


@njit(cache=True, nogil=True, inline="always")
def _replace_top(values: np.ndarray, places: np.ndarray, size: int, value: float, place: int) -> None:
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and _worse(values[child + 1], places[child + 1], values[child], places[child]):
            child += 1
        if not _worse(values[child], places[child], value, place):
            break
        values[at], places[at] = values[child], places[child]
        at = child
    values[at], places[at] = value, place


@njit(cache=True, nogil=True, inline="always")
def _worse(value: float, place: int, other_value: float, other_place: int) -> bool:
    return (value < other_value) | ((value == other_value) & (place > other_place))
