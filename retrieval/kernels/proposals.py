"""Naming candidates for a whole batch, as pairs `query << 32 | row`."""

import numpy as np

from retrieval.kernels.basics import Array, kernel
from retrieval.kernels.search import Gate, admits


@kernel
def leading_pairs(gate: Gate, order: Array, counts: Array) -> Array:
    """For each query in turn, the first `counts[query]` rows of `order` that the `gate` admits.

    They come back as pairs. The `gate` says which rows each query may be given.
    """
    pairs = np.empty(np.minimum(counts, len(order)).sum(), np.int64)
    filled = 0
    for query, count in enumerate(counts):
        limit = filled + count
        for row in order:
            if filled == limit:
                break
            if admits(gate, query, row):
                pairs[filled] = query << 32 | row
                filled += 1
    return pairs[:filled]
