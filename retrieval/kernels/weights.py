"""From the weight network's padded output to each query's own interests."""

import numpy as np

from retrieval.kernels.basics import Array, kernel

_LEAST_WEIGHT = 1e-30


@kernel
def heaviest_first(
    vectors: Array, shifts: Array, weights: Array, membership: Array, by_size: Array
) -> tuple[Array, Array, Array, Array, Array, Array]:
    """Of the interests that have events: offsets, places in the flattened `weights`, and their part of each argument.

    A weight gains its query's `by_size` times its share of the events. Each query's weights then sum to 1.
    """
    offsets, places, shares = _ordered(weights, membership, by_size)
    kept_vectors = np.empty((len(places), vectors.shape[2]), np.float32)
    kept_shifts = np.empty(len(places), np.float32)
    kept_membership = np.empty((len(places), membership.shape[2]), np.float32)
    for line, place in enumerate(places):
        query, interest = divmod(place, weights.shape[1])
        kept_shifts[line] = shifts[query, interest]
        for column in range(vectors.shape[2]):
            kept_vectors[line, column] = vectors[query, interest, column]
        for event in range(membership.shape[2]):
            kept_membership[line, event] = membership[query, interest, event]
    return offsets, places, kept_vectors, kept_shifts, shares, kept_membership


@kernel
def _ordered(weights: Array, membership: Array, by_size: Array) -> tuple[Array, Array, Array]:
    """The offsets, places and shares of `heaviest_first`. Each interest is inserted where its weight belongs."""
    query_count, most = weights.shape
    offsets = np.zeros(query_count + 1, np.int64)
    places = np.empty(weights.size, np.int64)
    shares = np.empty(weights.size)
    end = 0
    for query in range(query_count):
        per_event = by_size[query] / max(membership[query].sum(), 1)
        total = 0.0
        for interest in range(most):
            size = membership[query, interest].sum()
            if size == 0:
                continue
            weight = max(weights[query, interest] + size * per_event, _LEAST_WEIGHT)
            line = end
            while line > offsets[query] and shares[line - 1] < weight:
                places[line] = places[line - 1]
                shares[line] = shares[line - 1]
                line -= 1
            places[line] = query * most + interest
            shares[line] = weight
            end += 1
            total += weight
        for line in range(offsets[query], end):
            shares[line] /= total
        offsets[query + 1] = end
    return offsets, places[:end], shares[:end]
