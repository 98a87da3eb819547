"""What an index is asked, and the one that answers exactly.

A *probe* is one search: one interest of one query. Its *aim* is the vector that it searches with, and its *heap* keeps
the best items that it has been offered so far. A *scan* reads a copy of all the vectors in single bytes, and scores
exactly only the items that could enter a heap.
"""

from functools import cached_property
from math import ceil
from typing import NamedTuple, Protocol

import numpy as np

from retrieval.kernels import LANES, Found, Gate, read_only, scan, search_rows, search_scopes
from retrieval.model.catalogue import ItemSet, Lists

# Up to this share of the catalogue, reading the eligible vectors where they lie is quicker than a scan of them all.
_FEW = 0.1
# Vectors are packed this many at a time, which limits the memory that it takes.
_AT_ONCE = 1024 * LANES


class Scopes(NamedTuple):
    """Where each probe may look under HieRec, which gives each subtopic's items to one interest of a query."""

    owners: np.ndarray
    """`[queries, subtopics]`: the probe that looks in each subtopic."""
    subtopics: np.ndarray
    """`[items]`: each item's subtopic."""
    members: Lists
    """Each subtopic's items."""


class Search(NamedTuple):
    """What a batch of queries asks of an index. A probe is one interest of one query."""

    aims: np.ndarray
    """`[probes, dim]`: each probe wants the items that have the largest inner product with its aim."""
    heaps: Found
    """A heap for each probe, which the index fills. Its size is the number of items that the probe wants."""
    eligible: ItemSet
    """The items that these queries may be given, before each one's exclusions."""
    gate: Gate
    """The eligible items together with each query's exclusions, as the kernels take them."""
    depths: np.ndarray
    """`[queries]`: the length of each query's list."""
    scopes: Scopes | None = None
    """The subtopics that each probe is kept to. None if every probe may look anywhere."""


class Index(Protocol):
    """Finds the items whose vectors have the largest inner product with an aim. Threads can share an index."""

    @property
    def vectors(self) -> np.ndarray:
        """`[items, dim]`: the items' vectors."""

    def search(self, search: Search, probes: np.ndarray) -> None:
        """Fill the heaps of the probes with these numbers."""

    def take(self, rows: np.ndarray) -> np.ndarray:
        """A copy of `vectors[rows]`."""


class ExactIndex:
    """Finds the true best of `vectors` `[items, dim]`, by looking at every eligible one."""

    def __init__(self, vectors: np.ndarray) -> None:
        self.vectors = read_only(vectors, np.float32)

    def search(self, search: Search, probes: np.ndarray) -> None:
        if search.scopes is not None:
            search_within(search, probes, self.vectors, search.scopes.owners, search.scopes.members)
        elif search.eligible.count < _FEW * len(self.vectors):
            search_rows(search.heaps, search.gate, probes, search.aims, self.vectors, search.eligible.rows)
        else:
            self._packed.search(search, probes, self.vectors)

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self.vectors.take(rows, axis=0)

    @cached_property
    def _packed(self) -> "Packed":
        """The vectors as bytes for a scan, in falling order of their last column, which is the bias if there is one.

        Items with a high bias are the likeliest, so they soon raise the score that a later item must beat.
        """
        biases = self.vectors[:, -1]
        order = np.argsort(-biases, kind="stable")
        packed = Packed.empty(order, typical=self.vectors)
        for start in range(0, len(order), _AT_ONCE):
            places = np.arange(start, min(start + _AT_ONCE, len(order)))
            packed.put(places, self.vectors[order[places]])
        return packed


def search_within(search: Search, probes: np.ndarray, vectors: np.ndarray, owners: np.ndarray, members: Lists) -> None:
    """Offer each probe the `members` of the subtopics that it has in `owners` `[queries, subtopics]`."""
    search_scopes(search.heaps, search.gate, probes, search.aims, vectors, owners, members.offsets, members.values)


class Packed(NamedTuple):
    """Vectors rounded to bytes for the kernel `scan`, in blocks of `LANES` items that the CPU multiplies at once.

    The vector of the row `order[block * LANES + lane]` is about `codes[block, :, lane].ravel() * steps[block, lane] *
    scales`.
    """

    order: np.ndarray
    """`[items]`: the rows, as they lie in the blocks."""
    codes: np.ndarray
    """`[blocks, pairs of columns, LANES, 2]`: the vectors as signed bytes."""
    steps: np.ndarray
    """`[blocks, LANES]`: what 1 in each item's codes is worth."""
    scales: np.ndarray
    """`[dim]`: the size of each column."""

    @classmethod
    def empty(cls, order: np.ndarray, typical: np.ndarray) -> "Packed":
        """An empty table for the rows in `order`. The `typical` vectors `[some, dim]` set the scale of each column."""
        blocks = ceil(len(order) / LANES)
        pairs = ceil(typical.shape[1] / 2)
        codes = np.zeros((blocks, pairs, LANES, 2), np.int8)
        steps = np.zeros((blocks, LANES), np.float32)
        # Here and in `put`, the floor of 1e-20 keeps numbers that are all 0 from causing a division by 0.
        scales = np.maximum(typical.max(axis=0), -typical.min(axis=0)).clip(1e-20)
        return cls(order, codes, steps, scales)

    def put(self, places: np.ndarray, vectors: np.ndarray) -> None:
        """Write `vectors` `[places, dim]` as those of the rows `order[places]`."""
        pairs = self.codes.shape[1]
        scaled = vectors / self.scales
        steps = np.abs(scaled).max(axis=1).clip(1e-20) / 127  # A vector's largest number gets the largest code.
        codes = np.zeros((len(places), 2 * pairs), np.int8)
        codes[:, : vectors.shape[1]] = np.rint(scaled / steps[:, None])

        blocks, lanes = np.divmod(places, LANES)
        self.steps[blocks, lanes] = steps
        self.codes[blocks, :, lanes] = codes.reshape(len(places), pairs, 2)

    def first(self, count: int) -> "Packed":
        """A view of the first `count` rows."""
        blocks = ceil(count / LANES)
        return Packed(self.order[:count], self.codes[:blocks], self.steps[:blocks], self.scales)

    def search(self, search: Search, probes: np.ndarray, vectors: np.ndarray) -> None:
        """Offer these rows to the probes. `vectors` `[items, dim]` give the exact scores."""
        scan(search.heaps, search.gate, probes, search.aims, vectors, self.order, self.codes, self.steps, self.scales)
