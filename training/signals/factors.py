"""Counting co-occurrence factors. An article that lives for hours is gone before gradient steps have placed it."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from retrieval.model.catalogue import Histories
from retrieval.signals import Factors

_DIRECTIONS = 16
_NEW_VISIT = 3_600_000
# An item counts as if it were in this many more pairs, so that the rare ones do not make directions of their own.
_PRIOR_PAIRS = 200


def count_factors(histories: Histories, item_count: int) -> Factors:
    """The leading eigenvectors of how often one user had two items on different visits.

    Two items of one visit say only that both were on offer then.
    """
    events = histories.accepted()
    events = events.select(events.firsts())
    owners, ones = events.owners(), np.ones(len(events.items))
    visits = np.append(False, (np.diff(owners) != 0) | (np.diff(events.times) > _NEW_VISIT)).cumsum()
    by_user, by_visit = (
        sparse.csr_array((ones, (rows, events.items)), (rows[-1] + 1, item_count)) for rows in (owners, visits)
    )

    def pairs(values: np.ndarray) -> np.ndarray:
        return by_user.T @ (by_user @ values) - by_visit.T @ (by_visit @ values)

    degrees, vectors = pairs(np.ones(item_count)), np.zeros((item_count + 1, _DIRECTIONS), np.float32)
    if np.count_nonzero(degrees) > 2 * _DIRECTIONS:
        scale = (degrees + _PRIOR_PAIRS) ** -0.5
        scaled = LinearOperator((item_count, item_count), lambda values: scale * pairs(scale * values), dtype=float)
        values, directions = eigsh(scaled, _DIRECTIONS + 1, which="LA", v0=np.ones(item_count), tol=1e-3)
        # The largest is popularity.
        found = directions[:, :-1] * scale[:, None] * np.sqrt(values[:-1].clip(0))
        vectors[:-1] = found * np.sqrt(degrees.sum())
    return Factors(vectors)
