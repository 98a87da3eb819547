"""What items' traits say of a history.

A *trait* is a value of an attribute, or a word of a title. `codes` holds each item's traits, `[items, slots]`, padded
with 0. An interest's *kinds* are the traits that set it apart from the log at large.

A history's *window* is those of its events that the encoder reads. `Clusters` has each query's window of items, and a
mask of it for each interest.
"""

from typing import NamedTuple

import numpy as np

from retrieval.kernels.basics import Array, distinct, empty_table, inner, kernel, padded, read_only, slot_of
from retrieval.kernels.window import Clusters

KEPT = 3
"""How many traits of attributes, and how many words, stand for an interest."""
# An interest counts as if it had this many more events, of the log at large.
_PRIOR_EVENTS = 1.0


class TraitTable(NamedTuple):
    """A catalogue's traits, as the kernels take them."""

    codes: Array
    """`[items, slots]`. An item past its end has no traits."""
    slots: int
    """How many of the first slots are read."""
    first_word: int
    """The codes from this one on are words, and the others are attributes."""
    usual: Array
    """By code, the trait's share of the log's events. A trait whose share is 1 sets no interest apart."""
    weights: Array
    """By code, how much it counts towards two items' likeness that both have the trait."""


NO_TRAITS = TraitTable(
    codes=read_only(np.zeros((0, 0), np.int32)),
    slots=0,
    first_word=0,
    usual=read_only(np.zeros(0, np.float32)),
    weights=np.zeros(0, np.float32),
)


@kernel
def traits_at(codes: Array, rows: Array) -> Array:
    """`[rows, slots]`: `codes[rows]`. A row that the table lacks has no traits."""
    taken = np.zeros((len(rows), codes.shape[1]), np.int32)
    for place, row in enumerate(rows):
        if 0 <= row < len(codes):
            for slot in range(codes.shape[1]):
                taken[place, slot] = codes[row, slot]
    return taken


@kernel
def likeness(codes: Array, chosen: Array, weights: Array, slots: int) -> Array:
    """The cosines between the traits of the `chosen` rows of `codes`, where sharing trait `t` counts `weights[t]`.

    Only the first `slots` of a row are read.

    Returns:
        `[chosen, chosen]`, filled below the diagonal. On it is 1, or 0 if no trait of the row has a weight.
    """
    cosines = _shared_weights(codes, chosen, weights, slots)
    scales = np.zeros(len(chosen), np.float32)
    for i in range(len(chosen)):
        if cosines[i, i] > 0:
            scales[i] = 1 / np.sqrt(cosines[i, i])
        scale = scales[i]
        for j in range(i + 1):
            cosines[i, j] *= scale * scales[j]
    return cosines


@kernel
def _shared_weights(codes: Array, chosen: Array, weights: Array, slots: int) -> Array:
    """`[chosen, chosen]`: the total weight of the traits that two rows share."""
    holders = holders_of(codes, chosen, weights, slots)
    shared = np.zeros((len(chosen), holders.masks.shape[1]), np.float32)
    for place in range(len(chosen)):
        for entry in range(holders.offsets[place], holders.offsets[place + 1]):
            line = holders.lines[entry]
            weight = weights[holders.traits[line]]
            for other in range(shared.shape[1]):
                shared[place, other] += weight * holders.masks[line, other]
    return shared


class Holders(NamedTuple):
    """Which of some items have each trait. A trait's *line* is its place in `traits`, and in `masks`."""

    traits: Array
    table: Array
    """The hash table of `traits`."""
    masks: Array
    """`[lines, padded items]`: 1 where an item has the trait, and else 0."""
    offsets: Array
    lines: Array
    """Item `i` has the traits `lines[offsets[i]:offsets[i + 1]]`."""


@kernel
def holders_of(codes: Array, rows: Array, weights: Array, slots: int) -> Holders:
    """Which of the items at `rows` have each trait.

    It reads the first `slots` of `codes[rows]`, and only the traits that have a weight. A row that `codes` lacks has
    none.
    """
    offsets, had = weighty_traits(codes, rows, weights, slots)
    # A table has at least eight slots for each entry that it is made for, so this one holds them all.
    table = empty_table(len(had) // 2)
    traits = np.empty(len(had), np.int64)
    lines = np.empty(len(had), np.int64)
    count = 0
    for entry, trait in enumerate(had):
        slot = slot_of(table, traits, trait)
        if table[slot] < 0:
            table[slot] = count
            traits[count] = trait
            count += 1
        lines[entry] = table[slot]
    masks = np.zeros((count, padded(len(rows))), np.float32)
    for place in range(len(rows)):
        for entry in range(offsets[place], offsets[place + 1]):
            masks[lines[entry], place] = 1
    return Holders(traits, table, masks, offsets, lines)


@kernel
def weighty_traits(codes: Array, rows: Array, weights: Array, slots: int) -> tuple[Array, Array]:
    """The traits with a weight in the first `slots` of `codes[rows]`.

    Returns `offsets` and `traits`, where the item at `rows[i]` has `traits[offsets[i]:offsets[i + 1]]`.
    """
    offsets = np.zeros(len(rows) + 1, np.int64)
    traits = np.empty(len(rows) * slots, np.int64)
    count = 0
    for place, row in enumerate(rows):
        if 0 <= row < len(codes):
            # Padding comes at random, so it is written too, and then overwritten. A branch would be slower.
            for slot in range(slots):
                trait = codes[row, slot]
                traits[count] = trait
                count += weights[trait] > 0
        offsets[place + 1] = count
    return offsets, traits[:count]


@kernel
def kinds_of(traits: TraitTable, clusters: Clusters) -> tuple[Array, Array, Array, Array]:
    """The traits that set each interest apart.

    A trait with the share `s` of an interest's items has the strength `2s³ · log(s / usual)`, where `usual` is its
    share of the log, and `s` is smoothed towards that. Two of the items must have it, unless there is only one.

    Returns:
        `kinds`, their `strengths`, and their `shares` of the interest's items. Each is `[interests, 2 × KEPT]`:
        attributes and then words, strongest first, padded with 0.
        `sizes` `[interests]`: how many distinct items each has.
    """
    usual = traits.usual
    shape = (len(clusters.membership), 2 * KEPT)
    kinds = np.zeros(shape, np.int32)
    strengths = np.zeros(shape, np.float32)
    shares = np.zeros(shape, np.float32)
    sizes = np.zeros(len(kinds), np.int64)
    for query, window in enumerate(clusters.windows):
        for interest in range(clusters.offsets[query], clusters.offsets[query + 1]):
            items = _distinct_members(window, clusters.membership[interest], len(traits.codes))
            size = len(items)
            sizes[interest] = size
            had, counts = _count_traits(traits.codes, traits.slots, items, least=min(2, size))
            for number, trait in enumerate(had):
                count = counts[number]
                smoothed_share = (count + _PRIOR_EVENTS * usual[trait]) / (size + _PRIOR_EVENTS)
                if smoothed_share <= usual[trait]:
                    continue
                strength = 2 * smoothed_share**3 * np.log(smoothed_share / usual[trait])
                is_word = trait >= traits.first_word
                first = KEPT if is_word else 0
                place = _make_room(kinds, strengths, shares, interest, first, strength)
                if place < first + KEPT:
                    kinds[interest, place] = trait
                    strengths[interest, place] = strength
                    shares[interest, place] = count / size
    return kinds, strengths, shares, sizes


@kernel
def _distinct_members(window: Array, members: Array, end: int) -> Array:
    """The items of one interest's events, each once, without the rows from `end` on."""
    items = np.empty(len(window), np.int64)
    count = 0
    for event, row in enumerate(window):
        items[count] = row
        count += (members[event] > 0) & (row < end)  # Any other event's row is overwritten by the next.
    return distinct(items[:count])


@kernel
def _count_traits(codes: Array, slots: int, items: Array, least: int) -> tuple[Array, Array]:
    """The traits that `least` of these items have or more, in order of first appearance, and how many have each."""
    had = np.empty(len(items) * slots, np.int64)
    had_count = 0
    for row in items:
        for slot in range(slots):
            trait = codes[row, slot]
            had[had_count] = trait
            had_count += trait != 0  # Padding is written too, and then overwritten.

    # A trait is counted at its first place in `had`. A table has eight slots for each entry that it is made for, so
    # this one holds them all.
    table = empty_table(had_count // 2)
    counts = np.zeros(had_count, np.int64)
    for place in range(had_count):
        slot = slot_of(table, had, had[place])
        if table[slot] < 0:
            table[slot] = place
        counts[table[slot]] += 1

    # Move the traits that enough items have to the front. The others are overwritten.
    kept_count = 0
    for place in range(had_count):
        had[kept_count] = had[place]
        counts[kept_count] = counts[place]
        kept_count += counts[place] >= least
    return had[:kept_count], counts[:kept_count]


@inner
def _make_room(kinds: Array, strengths: Array, shares: Array, interest: int, first: int, strength: float) -> int:
    """Among an interest's `KEPT` kinds from `first`, move those below this strength down by one. The last drops out.

    It returns the place that has come free, or the one past the end if none has.
    """
    end = first + KEPT
    place = end
    while place > first and strengths[interest, place - 1] < strength:
        if place < end:
            kinds[interest, place] = kinds[interest, place - 1]
            strengths[interest, place] = strengths[interest, place - 1]
            shares[interest, place] = shares[interest, place - 1]
        place -= 1
    return place


@inner
def has_trait(codes: Array, row: int, trait: int) -> bool:
    """Whether the item at `row` has this `trait`."""
    matches = 0
    if 0 <= row < len(codes):
        for slot in range(codes.shape[1]):
            matches += codes[row, slot] == trait
    return matches > 0
