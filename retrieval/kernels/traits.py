"""What items' traits say of a history.

A *trait* is a value of an attribute, or a word of a title. `codes` holds each item's traits, `[items, slots]`, padded
with 0. An interest's *kinds* are the traits that set it apart from the log at large.
"""

import numpy as np

from retrieval.kernels.basics import Array, empty_table, inner, kernel, slot_of, table_of

KEPT = 3
"""How many traits of attributes, and how many words, stand for an interest."""
# An interest counts as if it had this many more events, of the log at large.
_PRIOR_EVENTS = 1.0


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
def likeness(codes: Array, chosen: Array, weights: Array) -> Array:
    """The cosines between the traits of the `chosen` rows of `codes`, where sharing trait `t` counts `weights[t]`.

    Returns:
        `[chosen, chosen]`, filled below the diagonal. On it is 1, or 0 for a row without a weighty trait.
    """
    cosines = _shared_weights(codes, chosen, weights)
    scales = np.zeros(len(chosen), np.float32)
    for i in range(len(chosen)):
        if cosines[i, i] > 0:
            scales[i] = cosines[i, i] ** -0.5
        for j in range(i + 1):
            cosines[i, j] *= scales[i] * scales[j]
    return cosines


@kernel
def _shared_weights(codes: Array, chosen: Array, weights: Array) -> Array:
    """`[chosen, chosen]`: on and below the diagonal, the total weight of the traits that two rows share."""
    shared = np.zeros((len(chosen), len(chosen)), np.float32)
    # Each trait of each row is a link, in a chain of those with the same trait. So only pairs that share one are met.
    room = len(chosen) * codes.shape[1]
    link_traits = np.empty(room, np.int64)
    link_rows = np.empty(room, np.int64)
    earlier_links = np.empty(room, np.int64)
    last_links = empty_table(room // 4)
    link_count = 0
    for row in range(len(chosen)):
        for trait in codes[chosen[row]]:
            if weights[trait] > 0:
                link = link_count
                link_count += 1
                slot = slot_of(last_links, link_traits, np.int64(trait))
                link_traits[link] = trait
                link_rows[link] = row
                earlier_links[link] = last_links[slot]
                last_links[slot] = link
                while link >= 0:
                    shared[row, link_rows[link]] += weights[trait]
                    link = earlier_links[link]
    return shared


@kernel
def kinds_of(
    codes: Array, usual: Array, first_word: int, offsets: Array, membership: Array, rows: Array
) -> tuple[Array, Array, Array, Array]:
    """The traits that set each interest apart.

    A trait with the share `s` of an interest's items has the strength `2s³ · log(s / usual)`.

    Args:
        usual: By code, the trait's share of the log's events.
        first_word: The codes from this one on are words, and the others are attributes.
        offsets: `[batch + 1]`. Query `q` has the interests `offsets[q]:offsets[q + 1]`.
        membership: `[interests, window]`.
        rows: `[batch, window]`, the items of each query's window.

    Returns:
        `kinds`, their `strengths`, and their `shares` of the interest's items. Each is `[interests, 2 × KEPT]`:
        attributes and then words, strongest first, padded with 0.
        `sizes` `[interests]`: how many distinct items each has.
    """
    shape = (len(membership), 2 * KEPT)
    kinds = np.zeros(shape, np.int32)
    strengths = np.zeros(shape, np.float32)
    shares = np.zeros(shape, np.float32)
    sizes = np.zeros(len(membership), np.int64)
    for query in range(len(rows)):
        for interest in range(offsets[query], offsets[query + 1]):
            items = _distinct_members(rows[query], membership[interest], len(codes))
            size = len(items)
            sizes[interest] = size
            traits, counts = _count_traits(codes, items)
            for number in range(len(traits)):
                trait = traits[number]
                count = counts[number]
                if count < min(2, size):
                    continue
                smoothed_share = (count + _PRIOR_EVENTS * usual[trait]) / (size + _PRIOR_EVENTS)
                if smoothed_share <= usual[trait]:
                    continue
                strength = 2 * smoothed_share**3 * np.log(smoothed_share / usual[trait])
                first = KEPT if trait >= first_word else 0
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
        if members[event] > 0 and row < end:
            is_new = True
            for other in range(count):
                is_new &= items[other] != row
            if is_new:
                items[count] = row
                count += 1
    return items[:count]


@kernel
def _count_traits(codes: Array, items: Array) -> tuple[Array, Array]:
    """The traits that these items have, in order of first appearance, and how many of the items have each."""
    room = len(items) * codes.shape[1]
    traits = np.empty(room, np.int64)
    counts = np.empty(room, np.int64)
    table = empty_table(room // 4)
    trait_count = 0
    for row in items:
        for trait in codes[row]:
            if not trait:
                continue
            slot = slot_of(table, traits, np.int64(trait))
            if table[slot] < 0:
                table[slot] = trait_count
                traits[trait_count] = trait
                counts[trait_count] = 0
                trait_count += 1
            counts[table[slot]] += 1
    return traits[:trait_count], counts[:trait_count]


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


@kernel
def favour_kinds(
    codes: Array, kinds: Array, kind_bonuses: Array, interest_offsets: Array, offsets: Array, rows: Array,
    affinities: Array,
) -> None:  # fmt: skip
    """Raise each candidate's affinity to an interest by the bonuses of the interest's kinds that the item has.

    Args:
        kinds, kind_bonuses: `[interests, 2 × KEPT]`, the traits that `kinds_of` gives, and what each adds.
        interest_offsets: Query `q` has the interests `interest_offsets[q]:interest_offsets[q + 1]`.
        offsets, rows: Query `q` has the candidates `rows[offsets[q]:offsets[q + 1]]`.
        affinities: `[candidates, most interests of a query]`, which is changed in place.
    """
    for query in range(len(offsets) - 1):
        first_interest = interest_offsets[query]
        interest_count = interest_offsets[query + 1] - first_interest

        # What each of the query's kinds adds to each of its interests. Several interests may have the same kind.
        query_kinds = kinds[first_interest : first_interest + interest_count].ravel()
        table = table_of(query_kinds)
        bonuses = np.zeros((len(query_kinds), interest_count), np.float32)
        for place, trait in enumerate(query_kinds):
            interest, rank = divmod(place, kinds.shape[1])
            kind = table[slot_of(table, query_kinds, trait)]
            bonuses[kind, interest] += kind_bonuses[first_interest + interest, rank]

        for candidate in range(offsets[query], offsets[query + 1]):
            row = rows[candidate]
            if 0 <= row < len(codes):
                _add_bonuses(codes, row, table, query_kinds, bonuses, affinities, candidate)


@inner
def _add_bonuses(
    codes: Array, row: int, table: Array, kinds: Array, bonuses: Array, affinities: Array, candidate: int
) -> None:
    """Add to `affinities[candidate]` the `bonuses` `[kinds, interests]` of the kinds that the item in `row` has."""
    for slot in range(codes.shape[1]):
        trait = codes[row, slot]
        if not trait:
            continue
        kind = table[slot_of(table, kinds, trait)]
        if kind >= 0:
            for interest in range(bonuses.shape[1]):
                affinities[candidate, interest] += bonuses[kind, interest]
