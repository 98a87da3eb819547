"""The arithmetic of the score. Query `q` owns the candidates `offsets[q]:offsets[q + 1]`."""

import numpy as np

from retrieval.kernels.basics import Array, dot, kernel, slot_of, table_of

USUAL, OWN, NO_HISTORY = range(3)
"""The cases of a candidate, each of which has its own gains.

`OWN` is for an item in the user's history, and `NO_HISTORY` for every candidate of a user who has no history.
"""


@kernel
def cases_of(event_offsets: Array, events: Array, offsets: Array, candidates: Array, tell_own: bool) -> Array:
    """The case of each candidate. With `tell_own`, one that is among its query's `events` is OWN.

    Query `q` has had the items `events[event_offsets[q]:event_offsets[q + 1]]`.
    """
    cases = np.full(len(candidates), USUAL, np.int8)
    for query in range(len(offsets) - 1):
        history = events[event_offsets[query] : event_offsets[query + 1]]
        if len(history) == 0:
            cases[offsets[query] : offsets[query + 1]] = NO_HISTORY
        elif tell_own:
            own_rows = history.astype(np.int64)
            table = table_of(own_rows)
            for candidate in range(offsets[query], offsets[query + 1]):
                if table[slot_of(table, own_rows, candidates[candidate])] >= 0:
                    cases[candidate] = OWN
    return cases


@kernel
def add_terms(scores: Array, values: Array, gains: Array, cases: Array) -> Array:
    """Add to each score its `values` `[candidates, columns]` times the `gains` `[cases, columns]` of its case.

    Returns:
        `[candidates]`: what was added.
    """
    terms = np.empty(len(scores), np.float32)
    for candidate in range(len(scores)):
        terms[candidate] = dot(values, candidate, gains, cases[candidate])
        scores[candidate] += terms[candidate]
    return terms
