"""What users like this one choose, from co-occurrence factors.

An article that lives for hours is gone before gradient steps have learned its vector, but its readers can be counted.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from retrieval.kernels import read_only
from retrieval.kernels.basics import Array, dot, kernel
from retrieval.model.activity import VISIT_GAP
from retrieval.model.catalogue import Histories
from retrieval.signals.protocol import Candidates, Signal

if TYPE_CHECKING:
    from retrieval.model.bundle import Bundle
    from retrieval.pipeline.batch import Batch

# How many factors an item has. Each is an eigenvector of the matrix of co-occurrences.
_DIRECTIONS = 16
# An item counts as if it were in this many more pairs, so that the rare ones do not make directions of their own.
_PRIOR_PAIRS = 200


@dataclass(frozen=True)
class Factors(Signal):
    """The signal of how like a candidate is to the user's items, by the factors of their co-occurrence in visits."""

    name = "factors"
    stored_as = "tastes"
    never_negative = ("likeness",)

    vectors: np.ndarray
    """`[items + 1, factors]`. The last line is 0, and stands for the items that were added since."""

    @classmethod
    def count(cls, bundle: Bundle) -> Self:
        """The leading eigenvectors of how often one user had two items on different visits.

        Two items of one visit say only that both were on offer then.
        """
        from scipy import sparse
        from scipy.sparse.linalg import LinearOperator, eigsh

        item_count = len(bundle.popularity)
        events = bundle.histories.accepted()
        events = events.select(events.firsts())
        ones = np.ones(len(events.items))
        by_user = sparse.csr_array((ones, (events.owners(), events.items)), (len(events), item_count))
        by_visit = sparse.csr_array((ones, (_visits(events), events.items)), (len(ones), item_count))

        def times_pairs(values: np.ndarray) -> np.ndarray:
            """Multiply `values` by the `[items, items]` matrix of co-occurrences, without making that matrix."""
            return by_user.T @ (by_user @ values) - by_visit.T @ (by_visit @ values)

        # An item's *degree* is the number of pairs that it is in. With too few items in any pair, the factors stay 0.
        degrees = times_pairs(np.ones(item_count))
        vectors = np.zeros((item_count + 1, _DIRECTIONS), np.float32)
        if np.count_nonzero(degrees) > 2 * _DIRECTIONS:
            scale = (degrees + _PRIOR_PAIRS) ** -0.5
            scaled = LinearOperator((item_count, item_count), lambda x: scale * times_pairs(scale * x), dtype=float)
            sizes, directions = eigsh(scaled, _DIRECTIONS + 1, which="LA", v0=np.ones(item_count), tol=1e-3)
            # The last eigenvector has the largest eigenvalue. It is dropped, since it only tells popularity.
            tastes = directions[:, :-1] * np.sqrt(sizes[:-1].clip(0))
            # Two items' inner product then grows with how often they are a pair, over how often their degrees foretell.
            vectors[:-1] = tastes * scale[:, None] * np.sqrt(degrees.sum())
        return cls(read_only(vectors))

    @property
    def columns(self) -> tuple[str, ...]:
        return ("likeness",)

    def values(self, batch: Batch, candidates: Candidates) -> np.ndarray:
        events = batch.histories.items
        return _likeness(self.vectors, events.offsets, events.values, candidates.rows.offsets, candidates.rows.values)


def _visits(events: Histories) -> np.ndarray:
    """The number of each event's visit. Without times, each event is a visit."""
    if not events.timed:
        return np.arange(len(events.items))
    opens_visit = (np.diff(events.owners()) != 0) | (np.diff(events.times) > VISIT_GAP)
    return np.append(False, opens_visit).cumsum()


@kernel
def _likeness(vectors: Array, offsets: Array, items: Array, candidate_offsets: Array, candidates: Array) -> Array:
    """`[candidates, 1]`: each candidate's inner product with the sum of the `vectors` of its query's history.

    That sum is divided by the root of the history's length.
    """
    values = np.empty((len(candidates), 1), np.float32)
    last = len(vectors) - 1  # This line is all 0, and stands for any new item.
    taste = np.empty((1, vectors.shape[1]), np.float32)
    for query in range(len(offsets) - 1):
        taste[:] = 0
        for item in items[offsets[query] : offsets[query + 1]]:
            for factor in range(vectors.shape[1]):
                taste[0, factor] += vectors[min(item, last), factor]
        scale = 1 / np.sqrt(max(offsets[query + 1] - offsets[query], 1))
        for place in range(candidate_offsets[query], candidate_offsets[query + 1]):
            values[place, 0] = scale * dot(taste, 0, vectors, min(candidates[place], last))
    return values
