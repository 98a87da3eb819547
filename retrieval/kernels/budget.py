"""Splitting each list's slots between a user's interests.

A candidate's *owner* is the interest that suits it best. An owner past a query's interests is a group, such as the
trending items. The heaps here hold inverted keys, so that the best candidate comes first.

A *key* packs a score and a candidate's place into one integer, and `row_of` gives the place back. A heap has its least
key first, so each key is inverted with `~`. A *slot* is a position in a list, and its *taker* is the interest or group
that fills it.
"""

from typing import NamedTuple

import numpy as np

from retrieval.kernels.basics import Array, inner, kernel, key_of, pop, row_of, sink


class _Queues(NamedTuple):
    """Interest `i` has the heap `keys[i * room : i * room + sizes[i]]` of the candidates that it may still take."""

    keys: Array
    sizes: Array
    room: int


@kernel
def allocate(
    offsets: Array, scores: Array, owners: Array, leanings: Array, interest_offsets: Array, weights: Array,
    lengths: Array, by_budget: Array, depths: Array, shortlist: float,
) -> tuple[Array, Array, Array, Array]:  # fmt: skip
    """Fill each query's list from its candidates.

    Query `q` has the candidates `offsets[q]:offsets[q + 1]`, and gets `lengths[q]` of them: split between its
    interests by their `weights` if `by_budget[q]`, and otherwise by score alone. A candidate's affinity to an
    interest is its score plus its entry in `leanings` `[candidates, interests]`.

    Where `leanings` has no columns, only its owner can take a candidate, and the interests split their slots among
    their best candidates alone: `shortlist` times as many as they own among the query's best `depths[q]`.

    Returns:
        `[queries + 1]`, where each list starts. Then three arrays `[slots]`: the place of each slot's candidate, the
        interest or group that took it, and the candidate's affinity to that.
    """
    ends = np.zeros(len(offsets), np.int64)
    for query, length in enumerate(lengths):
        ends[query + 1] = ends[query] + min(length, offsets[query + 1] - offsets[query])
    places = np.empty(ends[-1], np.int64)
    takers = np.zeros(ends[-1], np.int64)
    affinities = np.empty(ends[-1], np.float32)
    has_leanings = leanings.shape[1] > 0
    for query in range(len(lengths)):
        pool = slice(offsets[query], offsets[query + 1])
        slots = slice(ends[query], ends[query + 1])
        query_weights = weights[interest_offsets[query] : interest_offsets[query + 1]]
        count = len(query_weights)
        is_split = by_budget[query] and count > 0
        # A group gets the slots that its candidates earn by their scores.
        if not is_split or _has_groups(owners[pool], count):
            _list_by_score(scores[pool], owners[pool], places[slots], takers[slots])
        if is_split and has_leanings:
            queues = _open_queues(scores[pool], owners[pool], leanings[pool], count)
            _split(queues, query_weights, places[slots], takers[slots])
        elif is_split:
            depth = max(depths[query], ends[query + 1] - ends[query])
            queues = _owners_queues(scores[pool], owners[pool], count, depth, shortlist)
            _split(queues, query_weights, places[slots], takers[slots])
        for slot in range(ends[query], ends[query + 1]):
            places[slot] += offsets[query]
            affinities[slot] = scores[places[slot]]
            taker_has_leaning = takers[slot] < min(count, leanings.shape[1])  # A group has none.
            if taker_has_leaning:
                affinities[slot] += leanings[places[slot], takers[slot]]
    return ends, places, takers, affinities


@inner
def _has_groups(owners: Array, interest_count: int) -> bool:
    """Whether a group owns any of one query's candidates."""
    largest = -1
    for owner in owners:
        largest = max(largest, owner)
    return largest >= interest_count


@kernel
def _best_first(scores: Array, count: int) -> Array:
    """The places of the `count` best scores."""
    heap = np.empty(len(scores), np.int64)
    for place, score in enumerate(scores):
        heap[place] = ~key_of(score, place)
    _make_heap(heap, 0, len(heap))
    best = np.empty(count, np.int64)
    for rank in range(count):
        best[rank] = row_of(~pop(heap, 0, len(heap) - rank))
    return best


@kernel
def _list_by_score(scores: Array, owners: Array, places: Array, takers: Array) -> None:
    """Fill one list's `places` with its best candidates, and its `takers` with their owners."""
    for slot, place in enumerate(_best_first(scores, len(places))):
        places[slot] = place
        takers[slot] = owners[place]


@kernel
def _open_queues(scores: Array, owners: Array, leanings: Array, interest_count: int) -> _Queues:
    """Queues in which every interest may take any candidate that is not a group's."""
    room = len(scores)
    queues = _Queues(np.empty(interest_count * room, np.int64), np.zeros(interest_count, np.int64), room)
    for interest in range(interest_count):
        size = 0
        for place in range(room):
            if owners[place] < interest_count:
                queues.keys[interest * room + size] = ~key_of(scores[place] + leanings[place, interest], place)
                size += 1
        _make_heap(queues.keys, interest * room, size)
        queues.sizes[interest] = size
    return queues


@kernel
def _owners_queues(scores: Array, owners: Array, interest_count: int, depth: int, shortlist: float) -> _Queues:
    """Queues in which each interest may take its own candidates on the shortlist, or that tie with its last.

    The *shortlist* is the best candidates that are no group's: `shortlist` times as many as there are of those among
    the best `depth`.
    """
    room = len(scores)
    queues = _Queues(np.empty(interest_count * room, np.int64), np.zeros(interest_count, np.int64), room)
    ranked = _best_first(scores, room)
    ranked_owners = owners[ranked]
    left = int(shortlist * np.count_nonzero(ranked_owners[:depth] < interest_count))
    last_score = np.float32(np.inf)
    for rank, place in enumerate(ranked):
        owner = ranked_owners[rank]
        if owner < interest_count and (left > 0 or scores[place] == last_score):
            # Keys that are added best first are a heap already.
            queues.keys[owner * room + queues.sizes[owner]] = ~key_of(scores[place], place)
            queues.sizes[owner] += 1
            left -= 1
            last_score = scores[place]
    return queues


@kernel
def _split(queues: _Queues, weights: Array, places: Array, takers: Array) -> None:
    """Fill each slot that no group has, with the best unlisted candidate of the interest whose turn it is."""
    slots_so_far = np.zeros(len(weights))
    is_listed = np.zeros(queues.room, np.bool_)
    for slot in range(len(places)):
        # `takers` has a group wherever `_list_by_score` has given one the slot. Any other entry is overwritten.
        if takers[slot] >= len(weights):
            continue
        # The queues hold at least as many distinct candidates as there are such slots, so some interest has one left.
        while True:
            taker = _whose_turn(weights, slots_so_far, queues.sizes)
            place = row_of(~pop(queues.keys, taker * queues.room, queues.sizes[taker]))
            queues.sizes[taker] -= 1
            if not is_listed[place]:
                break
        is_listed[place] = True
        places[slot] = place
        takers[slot] = taker
        slots_so_far[taker] += 1


@inner
def _whose_turn(weights: Array, slots_so_far: Array, sizes: Array) -> int:
    """Of the interests with a candidate left, the one with the largest `weight / (slots so far + ½)`.

    That is Sainte-Laguë's rule, under which every prefix of the list is proportional to the weights too.
    """
    taker = -1
    largest_claim = -1.0
    for interest in range(len(weights)):
        claim = weights[interest] / (slots_so_far[interest] + 0.5)
        if sizes[interest] and claim > largest_claim:
            taker = interest
            largest_claim = claim
    return taker


@inner
def _make_heap(keys: Array, start: int, size: int) -> None:
    for place in range(size // 2 - 1, -1, -1):
        sink(keys, start, size, place, keys[start + place])
