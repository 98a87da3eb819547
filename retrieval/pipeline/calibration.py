"""Calibration: each interest favours the items that have the traits which set it apart, or that follow its events.

It does so by raising an item's *leaning*, which is what is added to its score if that interest takes it. An interest's
*kinds* are the traits that set it apart, each with a *bonus* for the items that have it. Its *category* is its
strongest kind that could head a row. `Favours` holds all these.

A query's *depth* is the length of list for which its candidates are fetched. A *gate* tells a kernel which rows each
query may be given.
"""

import numpy as np

from retrieval.kernels import EMPTY, Gate
from retrieval.kernels.basics import Array, dot, inner, kernel, key_of, padded, row_of, sink
from retrieval.kernels.followers import add_pulls
from retrieval.kernels.search import admits
from retrieval.kernels.traits import TraitTable
from retrieval.model.bundle import Bundle
from retrieval.model.catalogue import Lists
from retrieval.pipeline.batch import Batch
from retrieval.pipeline.favours import NO_FAVOURS, Favours
from retrieval.pipeline.weigh import InterestBatch
from retrieval.signals.protocol import NO_PAIRS, Wanted

# An interest proposes this share of a list from its category.
_PROPOSED_SHARE = 0.2
# To propose some items of a trait, this many times as many of its most popular are looked at.
_LOOKED_AT = 10


def calibrate(bundle: Bundle, interests: InterestBatch, rows: Lists, leanings: np.ndarray) -> None:
    """Raise each candidate's leaning towards the `interests` whose kind it is, or whose events it follows.

    Args:
        rows: Each query's candidates.
        leanings: `[candidates, most interests of a query]`, which is changed in place.
    """
    if bundle.followers is not None:
        # An interest's *pull* on an item is how strongly the item follows that interest's events.
        add_pulls(bundle.followers.table, interests.clusters, rows.offsets, rows.values, leanings)
    if interests.favours is not NO_FAVOURS and bundle.traits is not None:
        add_bonuses(bundle.traits.table, interests.favours, interests.offsets, rows.offsets, rows.values, leanings)


def of_their_categories(batch: Batch, wanted: Wanted) -> np.ndarray:
    """Propose, for each interest, the `wanted` items of its category that suit it best.

    They come back as pairs `query << 32 | row`.
    """
    bundle = batch.snapshot.bundle
    interests = batch.interests
    categories = interests.favours.proposed
    if not np.count_nonzero(categories) or bundle.labels is None:
        return NO_PAIRS
    # Each trait's items, the most popular first.
    items = bundle.labels.items
    return _of_categories(
        categories, items.offsets, items.values, interests.offsets, interests.vectors, bundle.index.vectors,
        wanted.gate, wanted.depths,
    )  # fmt: skip


@kernel
def best_among(rows: Array, aims: Array, aim: int, vectors: Array, gate: Gate, query: int, count: int) -> Array:
    """The `count` rows with the largest inner product with the vector `aims[aim]`, in no order.

    Only the first `_LOOKED_AT × count` of the `rows` that the `gate` admits for the `query` are looked at.
    """
    admitted = np.empty(_LOOKED_AT * count, np.int64)
    admitted_count = 0
    for row in rows:
        if admitted_count == len(admitted):
            break
        # A row that is not admitted is written too, and then overwritten.
        admitted[admitted_count] = row
        admitted_count += admits(gate, query, np.int64(row))
    keys = admitted[:admitted_count]  # To save an array, each row is overwritten by a key of its score and itself.
    for place, row in enumerate(keys):
        keys[place] = key_of(dot(aims, aim, vectors, row), row)

    # The heap has the best keys so far, with the least of them first. `sink` replaces that one.
    heap = np.full(min(count, admitted_count), EMPTY)
    for key in keys:
        if key > heap[0]:
            sink(heap, 0, len(heap), 0, key)
    for place, key in enumerate(heap):  # The best keys are turned back into rows, in place too.
        heap[place] = row_of(key)
    return heap


@kernel
def _of_categories(
    categories: Array, starts: Array, items: Array, offsets: Array, aims: Array, vectors: Array, gate: Gate,
    depths: Array,
) -> Array:  # fmt: skip
    """As pairs `query << 32 | row`, the items of each interest's category that suit the interest best.

    Trait `t` has the `items[starts[t]:starts[t + 1]]`, and query `q` the interests `offsets[q]:offsets[q + 1]`. `aims`
    has the interests' vectors, and `vectors` the items'.
    """
    pairs = np.empty(len(categories) * int(_PROPOSED_SHARE * depths.max()), np.int64)
    filled = 0
    for query, depth in enumerate(depths):
        for interest in range(offsets[query], offsets[query + 1]):
            trait = categories[interest]
            if trait == 0:  # The interest has no category to propose from.
                continue
            members = items[starts[trait] : starts[trait + 1]]
            for row in best_among(members, aims, interest, vectors, gate, query, int(_PROPOSED_SHARE * depth)):
                pairs[filled] = query << 32 | row
                filled += 1
    return pairs[:filled]


@kernel
def add_bonuses(
    traits: TraitTable, favours: Favours, interest_offsets: Array, offsets: Array, rows: Array, leanings: Array
) -> None:
    """Raise each candidate's leaning towards an interest by the bonuses of the interest's kinds that the item has.

    Args:
        interest_offsets: Query `q` has the interests `interest_offsets[q]:interest_offsets[q + 1]`.
        offsets, rows: Query `q` has the candidates `rows[offsets[q]:offsets[q + 1]]`.
        leanings: `[candidates, most interests of a query]`, which is changed in place.
    """
    for query in range(len(offsets) - 1):
        start = offsets[query]
        candidates = rows[start : offsets[query + 1]]
        by_slot = _traits_by_slot(traits, candidates)
        is_undescribed = _lack_attributes(by_slot, traits.first_word)
        first = interest_offsets[query]
        for interest in range(first, interest_offsets[query + 1]):
            # An item without any attribute may well be of the category, so it gets a part of the category's bonus.
            totals = favours.top_ups[interest] * is_undescribed
            for rank in range(favours.kinds.shape[1]):
                if favours.bonuses[interest, rank]:
                    _add_to_items_with(totals, by_slot, favours.kinds[interest, rank], favours.bonuses[interest, rank])
            for place in range(len(candidates)):
                leanings[start + place, interest - first] += totals[place]


@kernel
def _traits_by_slot(traits: TraitTable, rows: Array) -> Array:
    """`[slots, padded rows]`: the codes of the traits of the items at these `rows`, transposed.

    This way round, one vector instruction looks for a trait in several items.

    An item has a fixed number of *slots*, each with the code of a trait or with 0.
    """
    by_slot = np.zeros((traits.slots, padded(len(rows))), np.int32)
    for place, row in enumerate(rows):
        if 0 <= row < len(traits.codes):
            for slot in range(traits.slots):
                by_slot[slot, place] = traits.codes[row, slot]
    return by_slot


@kernel
def _lack_attributes(by_slot: Array, first_word: int) -> Array:
    """1 for each item that has no trait but words, and else 0. The codes from `first_word` on are words of titles."""
    lacks = np.ones(by_slot.shape[1], np.float32)
    for slot in range(len(by_slot)):
        for place in range(len(lacks)):
            is_attribute = (by_slot[slot, place] > 0) & (by_slot[slot, place] < np.int32(first_word))
            lacks[place] = np.float32(0) if is_attribute else lacks[place]
    return lacks


@inner
def _add_to_items_with(totals: Array, by_slot: Array, trait: int, bonus: float) -> None:
    """Add a `bonus` to the total of each item that has the `trait`."""
    for slot in range(len(by_slot)):
        for place in range(len(totals)):
            totals[place] += bonus if by_slot[slot, place] == trait else np.float32(0)
