"""What an index is asked, and the one that answers exactly."""

from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from retrieval.kernels import LANES, Found, Gate, read_only, scan, search_rows, search_scopes
from retrieval.model.catalogue import ItemSet, Lists

# Up to this share of the catalogue, reading the eligible vectors where they lie is quicker than a scan of them all.
_FEW = 0.1
_AT_ONCE = 1024 * LANES


class Scopes(NamedTuple):
    """Where each probe may look, in a hierarchy. `owners` `[queries, subtopics]` holds each subtopic's probe."""

    owners: np.ndarray
    subtopics: np.ndarray
    members: Lists


class Search(NamedTuple):
    """Probe `p` looks along `aims[p]`, for as many rows as its heap in `found` holds."""

    aims: np.ndarray
    found: Found
    eligible: ItemSet
    gate: Gate
    depths: np.ndarray
    """The length of each query's list."""
    scopes: Scopes | None = None


class Index(Protocol):
    """Threads can share one."""

    @property
    def vectors(self) -> np.ndarray:
        """`[items, dim]`"""

    def search(self, search: Search, probes: np.ndarray) -> None:
        """Fill the heaps of these probes."""


class ExactIndex:
    def __init__(self, vectors: np.ndarray) -> None:
        self.vectors = read_only(vectors, np.float32)

    def search(self, search: Search, probes: np.ndarray) -> None:
        given = search.found, search.gate, probes, search.aims, self.vectors
        if (scopes := search.scopes) is not None:
            search_scopes(*given, scopes.owners, scopes.members.offsets, scopes.members.values)
        elif search.eligible.count < _FEW * len(self.vectors):
            search_rows(*given, search.eligible.rows)
        else:
            scan(*given, *self._packed)

    @cached_property
    def _packed(self) -> "Packed":
        """The likeliest come first, which soon raises the bar for the rest."""
        vectors = self.vectors
        packed = Packed.empty(np.argsort(-vectors[:, -1], kind="stable"), vectors)
        for places in np.split(np.arange(len(vectors)), range(_AT_ONCE, len(vectors), _AT_ONCE)):
            packed.put(places, vectors[packed.order[places]])
        return packed


class Packed(NamedTuple):
    """The vectors of the rows in `order` as bytes, laid out for `scan`."""

    order: np.ndarray
    codes: np.ndarray
    steps: np.ndarray
    scales: np.ndarray

    @classmethod
    def empty(cls, order: np.ndarray, typical: np.ndarray) -> "Packed":
        blocks, pairs = -(-len(order) // LANES), -(-typical.shape[1] // 2)
        scales = np.maximum(typical.max(axis=0), -typical.min(axis=0)).clip(1e-20)
        return cls(order, np.zeros((blocks, pairs, LANES, 2), np.int8), np.zeros((blocks, LANES), np.float32), scales)

    def put(self, places: np.ndarray, vectors: np.ndarray) -> None:
        scaled, (blocks, lanes) = vectors / self.scales, np.divmod(places, LANES)
        steps = self.steps[blocks, lanes] = np.abs(scaled).max(axis=1).clip(1e-20) / 127
        codes = np.zeros((len(places), 2 * self.codes.shape[1]), np.int8)
        codes[:, : vectors.shape[1]] = np.rint(scaled / steps[:, None])
        self.codes[blocks, :, lanes] = codes.reshape(len(places), -1, 2)

    def first(self, count: int) -> "Packed":
        blocks = -(-count // LANES)
        return Packed(self.order[:count], self.codes[:blocks], self.steps[:blocks], self.scales)
