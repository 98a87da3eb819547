"""Calibration: each interest favours the items that have the traits which set it apart, or that follow its events.

An interest's *category* is its strongest trait that could head a row. It counts for more than the others, and the
interest proposes items that have it, so that three westerns bring westerns even where few users watch those.
"""

import numpy as np

from retrieval import kernels
from retrieval.kernels import EMPTY, Gate
from retrieval.kernels.basics import Array, dot, inner, kernel, key_of, row_of, sink
from retrieval.kernels.search import admits
from retrieval.model.bundle import Bundle
from retrieval.model.catalogue import Lists
from retrieval.pipeline.batch import Batch
from retrieval.pipeline.history import HistoryBatch
from retrieval.pipeline.pulls import add_pulls, followers_of
from retrieval.pipeline.weigh import InterestBatch
from retrieval.signals.protocol import NO_PAIRS, Wanted

# From the calibration `_FIRM_FROM` on, a category adds at least `_FIRMNESS` times its strength, up to `_MOST_FIRM`.
_FIRM_FROM = 0.25
_FIRMNESS = 1.5
_MOST_FIRM = 2.0
# A weaker category is a common one, of which the other signals propose enough.
_PROPOSING_STRENGTH = 0.5
_PROPOSED_SHARE = 0.2
# To propose some items of a trait, this many times as many of its most popular are looked at.
_LOOKED_AT = 10


def calibrate(
    bundle: Bundle, histories: HistoryBatch, interests: InterestBatch, rows: Lists, leanings: np.ndarray
) -> None:
    """Raise each candidate's leaning towards the interests whose kind it is, or whose events it follows.

    Args:
        rows: Each query's candidates.
        leanings: `[candidates, most interests of a query]`, which is changed in place.
    """
    calibrations = calibrations_of(bundle, histories)
    if np.count_nonzero(calibrations) == 0:
        return
    followers = followers_of(bundle)
    if followers is not None:
        add_pulls(
            followers.rows, followers.strengths, interests.windows, interests.offsets, interests.membership,
            interests.weights, calibrations, rows.offsets, rows.values, leanings,
        )  # fmt: skip
    kinds = interests.kinds
    traits = bundle.traits
    if kinds is not None and traits is not None:
        bonuses = bonuses_of(bundle, interests, calibrations)
        kernels.favour_kinds(
            traits.codes, kinds.traits, bonuses, interests.offsets, rows.offsets, rows.values, leanings
        )


def bonuses_of(bundle: Bundle, interests: InterestBatch, calibrations: np.ndarray) -> np.ndarray:
    """`[interests, 2 × KEPT]`: what each of the interests' `kinds` adds to the affinity of an item that has it."""
    kinds = interests.kinds
    assert kinds is not None and bundle.traits is not None
    if bundle.labels is None or np.count_nonzero(calibrations) == 0:
        return np.zeros_like(kinds.strengths)
    is_category = bundle.labels.is_category
    return _bonuses(
        kinds.traits, kinds.strengths, bundle.traits.calibrating, is_category, interests.offsets, calibrations
    )


def calibrations_of(bundle: Bundle, histories: HistoryBatch) -> np.ndarray:
    """`[queries]`: the calibration that is in force. Only a mixture of interests has any."""
    if bundle.plan.combine != "mixture":
        return np.zeros(len(histories.each))
    return histories.options.calibration_or(bundle.plan.calibration)


def of_their_categories(batch: Batch, wanted: Wanted) -> np.ndarray:
    """As pairs `query << 32 | row`, the `wanted` items of each interest's category that suit it best."""
    bundle = batch.snapshot.bundle
    interests = batch.interests
    kinds = interests.kinds
    calibrations = calibrations_of(bundle, batch.histories)
    if kinds is None or bundle.labels is None or np.count_nonzero(calibrations) == 0:
        return NO_PAIRS
    items = bundle.labels.items
    return _of_categories(
        kinds.traits, kinds.strengths, bundle.labels.is_category, items.offsets, items.values, interests.offsets,
        interests.vectors, bundle.index.vectors, wanted.gate, wanted.depths, calibrations,
    )  # fmt: skip


@kernel
def best_among(rows: Array, aims: Array, aim: int, vectors: Array, gate: Gate, query: int, count: int) -> Array:
    """Of the first `rows` that the `gate` admits for a `query`, the `count` that score best under `aims[aim]`."""
    heap = np.full(max(count, 1), EMPTY)
    left = _LOOKED_AT * count
    for row in rows:
        if left == 0:
            break
        if admits(gate, query, np.int64(row)):
            left -= 1
            key = key_of(dot(aims, aim, vectors, row), np.int64(row))
            if key > heap[0]:
                sink(heap, 0, len(heap), 0, key)
    best = heap[heap != EMPTY]
    for place, key in enumerate(best):
        best[place] = row_of(key)
    return best


@inner
def _category_place(kinds: Array, is_category: Array, interest: int) -> int:
    """The place of an interest's category among its `kinds`, or -1."""
    for place in range(kinds.shape[1]):
        if is_category[kinds[interest, place]]:
            return place
    return -1


@kernel
def _bonuses(
    kinds: Array, strengths: Array, counted: Array, is_category: Array, offsets: Array, calibrations: Array
) -> Array:
    bonuses = np.zeros_like(strengths)
    for query, calibration in enumerate(calibrations):
        for interest in range(offsets[query], offsets[query + 1]):
            for place in range(kinds.shape[1]):
                if counted[kinds[interest, place]]:
                    bonuses[interest, place] = calibration * strengths[interest, place]
            place = _category_place(kinds, is_category, interest)
            if place >= 0:
                least = min(_FIRMNESS * strengths[interest, place], _MOST_FIRM) * min(calibration / _FIRM_FROM, 1)
                bonuses[interest, place] = max(bonuses[interest, place], least)
    return bonuses


@kernel
def _of_categories(
    kinds: Array, strengths: Array, is_category: Array, starts: Array, items: Array, offsets: Array, aims: Array,
    vectors: Array, gate: Gate, depths: Array, calibrations: Array,
) -> Array:  # fmt: skip
    """Trait `t` has the `items[starts[t]:starts[t + 1]]`, and query `q` the interests `offsets[q]:offsets[q + 1]`."""
    pairs = np.empty(len(kinds) * int(_PROPOSED_SHARE * depths.max()), np.int64)
    filled = 0
    for query, depth in enumerate(depths):
        for interest in range(offsets[query], offsets[query + 1]):
            place = _category_place(kinds, is_category, interest)
            if calibrations[query] == 0 or place < 0 or strengths[interest, place] < _PROPOSING_STRENGTH:
                continue
            trait = kinds[interest, place]
            members = items[starts[trait] : starts[trait + 1]]
            for row in best_among(members, aims, interest, vectors, gate, query, int(_PROPOSED_SHARE * depth)):
                pairs[filled] = query << 32 | row
                filled += 1
    return pairs[:filled]
