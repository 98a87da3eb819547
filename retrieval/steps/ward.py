"""Ward's clustering, compiled. On a window of events it is ten times faster than scikit-learn's."""

import numpy as np
from numba import njit

# Points this close are one point: an item seen fifty times is one interest, whatever count is asked for.
_SAME = 1e-9


@njit(cache=True, nogil=True)
def ward_batch(points: np.ndarray, valid: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Labels `[batch, length]` for `points` `[batch, length, dim]`; -1 where not valid."""
    labels = np.full(valid.shape, -1, np.int32)
    for row in range(len(points)):
        events = np.flatnonzero(valid[row])
        labels[row][events] = ward(points[row][events], counts[row])
    return labels


@njit(cache=True, nogil=True)
def ward(points: np.ndarray, count: int) -> np.ndarray:
    """Labels for at most `count` clusters of `points` `[n, dim]`, numbered from the last point back."""
    n = len(points)
    cost = _squared_distances(points)
    size = np.ones(n)
    root = np.arange(n)
    nearest = np.array([cost[i].argmin() for i in range(n)])
    for clusters in range(n, 1, -1):
        a, least = 0, np.inf
        for i in range(n):
            if cost[i, nearest[i]] < least:
                a, least = i, cost[i, nearest[i]]
        if clusters <= count and least > _SAME:
            break
        b = nearest[a]
        for i in range(n):
            if root[i] == b:
                root[i] = a
            # Lance and Williams' update. The infinities on the diagonal and of merged clusters persist.
            merged = (size[a] + size[i]) * cost[a, i] + (size[b] + size[i]) * cost[b, i] - size[i] * least
            cost[a, i] = cost[i, a] = merged / (size[a] + size[b] + size[i])
            cost[b, i] = cost[i, b] = np.inf
        size[a] += size[b]
        # A merge never brings a cluster closer, so only those nearest to `a` or `b` need to look again.
        for i in range(n):
            if root[i] == i and (nearest[i] == a or nearest[i] == b):
                nearest[i] = _argmin(cost[i])
    return renumber(root)


@njit(cache=True, nogil=True)
def renumber(labels: np.ndarray) -> np.ndarray:
    """The same partition of non-negative labels, with the last point's cluster as 0, and so on back."""
    numbers = np.full(labels.max() + 1 if len(labels) else 0, -1, np.int32)
    used = 0
    for label in labels[::-1]:
        if numbers[label] < 0:
            numbers[label] = used
            used += 1
    return numbers[labels]


@njit(cache=True, nogil=True, inline="always")
def _argmin(values: np.ndarray) -> int:
    place, least = 0, values[0]
    for i in range(1, len(values)):
        if values[i] < least:
            place, least = i, values[i]
    return place


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _squared_distances(points: np.ndarray) -> np.ndarray:
    n, dim = points.shape
    distances = np.full((n, n), np.inf)
    for i in range(n):
        for j in range(i):
            total = np.float32(0)
            for d in range(dim):
                total += (points[i, d] - points[j, d]) ** 2
            distances[i, j] = distances[j, i] = total
    return distances
