"""The scores of MIP's preset `default`: `p(item) = Σ weight · p(item | interest)`, lifted by neighbours."""

import numpy as np
from numba import njit

from retrieval.steps.subject import Subject
from retrieval.storage.bundle import Bundle

# Of two items that suit an interest alike, the one that suits the user's other interests too is the likelier.
# So this much of an item's affinity to an interest is its overall score. That only ever lowers it: otherwise a light
# interest would spend its budget on a heavy one's items.
_OVERALL = 0.8


def lifts(bundle: Bundle, subject: Subject, rows: np.ndarray) -> np.ndarray:
    """What the history's neighbours add to the log-probability of each row."""
    if (neighbours := bundle.signals.neighbours) is None:
        return np.zeros(len(rows), np.float32)
    return neighbours.signals(subject.items, subject.times, rows) @ neighbours.gains


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def mix(
    interests: np.ndarray, offsets: np.ndarray, weights: np.ndarray, vectors: np.ndarray, lifts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each item's `log p(item)`, the interest that adds most to it, and `[interests, items]` of affinities."""
    overall, owners = np.empty(len(vectors), np.float32), np.empty(len(vectors), np.int64)
    affinities = np.empty((len(interests), len(vectors)), np.float32)
    own, log_weights = np.empty(len(interests), np.float32), np.log(weights).astype(np.float32)
    for item in range(len(vectors)):
        top = np.float32(-np.inf)
        for interest in range(len(interests)):
            total = offsets[interest] + lifts[item]
            for column in range(vectors.shape[1]):
                total += interests[interest, column] * vectors[item, column]
            own[interest] = total
            if total + log_weights[interest] > top:
                top, owners[item] = total + log_weights[interest], interest
        odds = np.float32(0)
        for interest in range(len(interests)):
            odds += np.exp(own[interest] + log_weights[interest] - top)
        overall[item] = top + np.log(odds)
        for interest in range(len(interests)):
            affinities[interest, item] = own[interest] + _OVERALL * min(overall[item] - own[interest], 0)
    return overall, owners, affinities
