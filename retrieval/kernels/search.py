"""Collecting each probe's best eligible rows. A probe is one interest of one query, looking for items.

The searches share these arguments:

- `heaps`: where every probe of the batch keeps its best rows. A search adds to them in place.
- `gate`: the rows that each query may be given.
- `probes`: the numbers of the probes that search now.
- `aims`: `[all probes, dim]`, the vector that each probe looks along.
- `vectors`: `[items, dim]`. An item's score is its inner product with the aim.

A *pair* is a query's number and a row in one integer, `query << 32 | row`.

A heap holds *keys*, each of which packs a score and a row into one integer that orders as the score does. The least key
is first, and an unused place has `EMPTY`. To *offer* a probe a row is to put it in the heap if it beats that least key.
"""

from typing import NamedTuple

import numpy as np

from retrieval.kernels.basics import (
    EMPTY,
    LOW_HALF,
    Array,
    dot,
    inner,
    kernel,
    key_of,
    row_of,
    sink,
    slot_of,
    table_of,
)


class Gate(NamedTuple):
    """Which rows a query may be given: those in `bits`, less those that are excluded for it alone."""

    bits: Array
    """One bit for each item, eight to a byte, least first."""
    excluded: Array
    """The pairs of a query and a row that it excludes."""
    table: Array
    """The hash table of `excluded`."""


class Found(NamedTuple):
    """Probe `p`, of query `queries[p]`, keeps its best in the heap `keys[starts[p]:starts[p + 1]]`."""

    keys: Array
    starts: Array
    queries: Array


@inner
def _pair(query: int, row: int) -> int:
    return query << 32 | row


@inner
def has_bit(bits: Array, row: int) -> int:
    """1 if the row is in the set with these `bits`, and else 0."""
    return bits[row >> 3] >> (row & 7) & 1


@kernel
def gate_of(offsets: Array, rows: Array) -> tuple[Array, Array]:
    """`Gate.excluded` and `Gate.table`, where query `q` excludes `rows[offsets[q]:offsets[q + 1]]`."""
    pairs = np.empty(len(rows), np.int64)
    for query in range(len(offsets) - 1):
        for place in range(offsets[query], offsets[query + 1]):
            pairs[place] = _pair(query, rows[place])
    return pairs, table_of(pairs)


@inner
def admits(gate: Gate, query: int, row: int) -> bool:
    """Whether the query may be given the row."""
    if not has_bit(gate.bits, row):
        return False
    slot = slot_of(gate.table, gate.excluded, _pair(query, row))
    return gate.table[slot] < 0


@kernel
def count_admitted(gate: Gate, count: int, queries: int) -> Array:
    """`[queries]`: how many rows each query may be given. `count` is the number of rows in the gate's bits."""
    counts = np.full(queries, count)
    for place in gate.table:  # The table holds each pair once, and `excluded` may not.
        if place >= 0:
            pair = gate.excluded[place]
            query = pair >> 32
            row = pair & LOW_HALF
            counts[query] -= has_bit(gate.bits, row)
    return counts


@kernel
def heaps_for(
    offsets: Array, weights: Array, depths: Array, by_weight: float, each: float, heaviest: float
) -> tuple[Array, Array, Array]:
    """The fields of an empty `Found`, with one probe for each of the queries' interests.

    Args:
        offsets: `[queries + 1]`. Query `q` has the interests `offsets[q]:offsets[q + 1]`, heaviest first.
        weights: `[interests]`.
        depths: `[queries]`, the length of each list.
        by_weight, each: A heap holds `depth × (weight × by_weight + each)` rows.
        heaviest: The heap of a query's first interest holds `depth × heaviest` at least.
    """
    starts = np.zeros(len(weights) + 1, np.int64)
    queries = np.empty(len(weights), np.int64)
    for query, depth in enumerate(depths):
        for probe in range(offsets[query], offsets[query + 1]):
            is_heaviest = probe == offsets[query]
            least = heaviest * depth if is_heaviest else min(depth, 1)
            size = weights[probe] * (by_weight * depth) + each * depth
            starts[probe + 1] = starts[probe] + int(max(size, least))
            queries[probe] = query
    keys = np.full(starts[-1], EMPTY)
    return keys, starts, queries


@inner
def offer(heaps: Found, probe: int, score: float, row: int) -> None:
    """Put the row in the probe's heap, if it beats the least there."""
    start = heaps.starts[probe]
    key = key_of(score, row)
    if key > heaps.keys[start]:
        size = heaps.starts[probe + 1] - start
        sink(heaps.keys, start, size, 0, key)


@kernel
def offer_rows(heaps: Found, gate: Gate, probe: int, aims: Array, vectors: Array, rows: Array) -> None:
    """Offer a probe those of these `rows` that the `gate` admits. It overwrites `rows`.

    The scoring is a loop of its own without a branch, so that the CPU fetches several vectors at once.
    """
    query = heaps.queries[probe]
    count = 0
    for row in rows:
        rows[count] = row  # A row that is not admitted is written too, and then overwritten.
        count += admits(gate, query, row)
    scores = np.empty(count, np.float32)
    for place in range(count):
        scores[place] = dot(aims, probe, vectors, rows[place])
    for place in range(count):
        offer(heaps, probe, scores[place], rows[place])


@kernel
def search_rows(heaps: Found, gate: Gate, probes: Array, aims: Array, vectors: Array, rows: Array) -> None:
    """Exact search of a few `rows`."""
    for row in rows:
        for probe in probes:
            score = dot(aims, probe, vectors, row)
            least_key = heaps.keys[heaps.starts[probe]]
            # Few rows beat the least, so that test comes before the gate's slower one.
            if key_of(score, row) > least_key and admits(gate, heaps.queries[probe], row):
                offer(heaps, probe, score, row)


@kernel
def search_scopes(
    heaps: Found, gate: Gate, probes: Array, aims: Array, vectors: Array, owners: Array, offsets: Array, members: Array
) -> None:
    """Exact search, in which each probe sees only the branches of a hierarchy that it owns.

    Args:
        owners: `[queries, branches]`, the probe that owns each branch.
        offsets, members: Branch `b` holds the rows `members[offsets[b]:offsets[b + 1]]`.
    """
    for probe in probes:
        query = heaps.queries[probe]
        for branch in range(owners.shape[1]):
            if owners[query, branch] != probe:
                continue
            for row in members[offsets[branch] : offsets[branch + 1]]:
                if admits(gate, query, row):
                    score = dot(aims, probe, vectors, row)
                    offer(heaps, probe, score, row)


@kernel
def keep_admitted(heaps: Found, gate: Gate, probe: int, rows: Array, need: float) -> int:
    """Fill a probe's heap with the first admitted of the rows that a graph gave, without their scores.

    The graph is an approximate index, which knows nothing of the gate.

    Args:
        rows: Best first. -1 is passed over.
        need: With fewer admitted rows than this, the heap is left empty.

    Returns:
        How many of the rows are admitted.
    """
    keys = heaps.keys[heaps.starts[probe] : heaps.starts[probe + 1]]
    count = 0
    for row in rows:
        if row >= 0 and admits(gate, heaps.queries[probe], row):
            if count < len(keys):
                keys[count] = key_of(np.float32(0), row)
            count += 1
    if count < need:
        keys.fill(EMPTY)
    return count


@kernel
def rescore(heaps: Found, probes: Array, aims: Array, vectors: Array) -> None:
    """Score the rows that `keep_admitted` has kept, and order them as heaps, so that more rows can be offered."""
    for probe in probes:
        keys = heaps.keys[heaps.starts[probe] : heaps.starts[probe + 1]]
        unscored = keys.copy()
        keys.fill(EMPTY)
        for key in unscored:
            if key != EMPTY:
                row = row_of(key)
                score = dot(aims, probe, vectors, row)
                offer(heaps, probe, score, row)


@kernel
def pooled(heaps: Found) -> Array:
    """Every row in the heaps, each as a pair with its query."""
    pairs = np.empty(len(heaps.keys), np.int64)
    count = 0
    for probe in range(len(heaps.queries)):
        query = heaps.queries[probe]
        for key in heaps.keys[heaps.starts[probe] : heaps.starts[probe + 1]]:
            if key != EMPTY:
                pairs[count] = _pair(query, row_of(key))
                count += 1
    return pairs[:count]


def by_query(pairs: Array, queries: int) -> tuple[Array, Array]:
    """Split pairs into each query's distinct rows, in ascending order. It overwrites `pairs`.

    Returns:
        `offsets` `[queries + 1]` and `rows`. Query `q` has `rows[offsets[q]:offsets[q + 1]]`.
    """
    pairs.sort()  # numpy's sort is several times as quick as numba's.
    return _split_sorted(pairs, queries)


@kernel
def _split_sorted(pairs: Array, queries: int) -> tuple[Array, Array]:
    """`by_query` for `pairs` that are sorted already."""
    offsets = np.zeros(queries + 1, np.int64)
    rows = pairs  # They are written over the pairs that have been read.
    count = 0
    previous = -1
    for pair in pairs:
        # Repeats come at random, so a branch would be slow. A repeat is written too, and then overwritten.
        step = 1 if pair != previous else 0
        query = pair >> 32
        rows[count] = pair & LOW_HALF
        offsets[query + 1] += step
        count += step
        previous = pair
    for query in range(queries):
        offsets[query + 1] += offsets[query]
    return offsets, rows[:count]


@kernel
def leading(gate: Gate, query: int, order: Array, count: int) -> Array:
    """The first `count` rows of `order` that the query may be given."""
    rows = np.empty(min(count, len(order)), np.int64)
    filled = 0
    for row in order:
        if filled == len(rows):
            break
        if admits(gate, query, row):
            rows[filled] = row
            filled += 1
    return rows[:filled]
