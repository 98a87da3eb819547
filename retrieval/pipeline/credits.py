"""Which events did most for an item's score.

An event's *credit* for an item is an estimate of what the item's score would lose without that event. It has three
parts: how strongly the item follows the event's, how near their vectors are, and which traits they share.
"""

import numpy as np

from retrieval.kernels.basics import Array, dot, empty_table, inner, kernel, slot_of, table_of
from retrieval.kernels.ward import units_of
from retrieval.pipeline.batch import Batch, Results
from retrieval.pipeline.calibration import bonuses_of, calibrations_of
from retrieval.pipeline.pulls import followers_of, pulls_by_event
from retrieval.pipeline.score import sum_signals
from retrieval.pipeline.window import Window

# What a cosine of 1, and all of the item's traits, add to a score over all of an interest's events. They were set by
# leaving events out of real histories one at a time. The first is multiplied by the network's gain.
_FOR_NEARNESS = 4.0
_FOR_TRAITS = 12.0
# The second of two events has this share of the first one's credit, at least.
_SECOND_SHARE = 0.25
_NO_KINDS = np.zeros((0, 0), np.int32)
_NO_BONUSES = np.zeros((0, 0), np.float32)


def follower_terms(results: Results) -> np.ndarray:
    """What the signal `followers` has added to the score of each of a batch's listed items."""
    bundle = results.batch.snapshot.bundle
    followers = followers_of(bundle)
    rows = results.rows
    if followers is None:
        return np.zeros(len(rows.values), np.float32)
    return sum_signals(results.batch, rows, bundle.plain_vectors(rows.values), [followers]).scores


def most_credited(
    batch: Batch, query: int, window: Window, rows: np.ndarray, owners: np.ndarray, followed: np.ndarray
) -> np.ndarray:
    """The events that did most for each item of one list. An interest's item looks among that interest's alone.

    Args:
        query: The list's place in the `batch`.
        window: Its query's events.
        rows, owners: Its items, and the interest or group that supplied each.
        followed: Their `follower_terms`.

    Returns:
        `[rows, 3]`: the first event and the second, or -1, and then 1 if most of the first's credit is for following.
    """
    bundle = batch.snapshot.bundle
    interests = batch.interests
    span = interests.span(query)
    calibrations = calibrations_of(bundle, batch.histories)
    followers = followers_of(bundle)
    if followers is None:
        pulls = np.zeros((len(rows), len(window.rows)), np.float32)
    else:
        pulls = pulls_by_event(
            followers.rows, followers.strengths, window.rows, window.membership, interests.weights[span],
            calibrations.item(query), rows, owners, followed,
        )  # fmt: skip

    for_nearness = _FOR_NEARNESS * max(bundle.plan.gains.of_network, 0.0)
    item_units = units_of(bundle.index.vectors, rows, bundle.spec.dim)
    likeness = _by_nearness(window.rows, window.units, window.membership, item_units, owners, for_nearness)
    traits = bundle.traits
    if traits is not None:
        kinds = _NO_KINDS
        bonuses = _NO_BONUSES
        if interests.kinds is not None:
            kinds = interests.kinds.traits[span]
            bonuses = bonuses_of(bundle, interests, calibrations)[span]
        _add_for_traits(
            traits.codes, traits.weights, kinds, bonuses, window.rows, window.membership, rows, owners, likeness
        )
    return _top_two(window.rows, window.membership, rows, owners, pulls, likeness, for_nearness > 0)


@inner
def _counts_for(window: Array, membership: Array, owner: int, event: int) -> bool:
    """Whether an event may be credited for an item of this `owner`. Any may, for a group's."""
    return membership[owner, event] > 0 if owner < len(membership) else window[event] >= 0


@kernel
def _event_counts(window: Array, membership: Array) -> Array:
    """How many events each interest has, and then how many may be credited for any group."""
    counts = np.zeros(len(membership) + 1, np.float32)
    for owner in range(len(counts)):
        for event in range(len(window)):
            counts[owner] += _counts_for(window, membership, owner, event)
    return counts


@kernel
def _by_nearness(
    window: Array, event_units: Array, membership: Array, item_units: Array, owners: Array, gain: float
) -> Array:
    """`[items, window]`: each event's part of the network's term."""
    credits = np.zeros((len(owners), len(window)), np.float32)
    counts = _event_counts(window, membership)
    for place, owner in enumerate(owners):
        share = gain / counts[min(owner, len(membership))]
        for event in range(len(window)):
            if _counts_for(window, membership, owner, event):
                credits[place, event] = share * dot(event_units, event, item_units, place)
    return credits


@kernel
def _add_for_traits(
    codes: Array, weights: Array, kinds: Array, bonuses: Array, window: Array, membership: Array, rows: Array,
    owners: Array, credits: Array,
) -> None:  # fmt: skip
    """Credit each event for the traits that it shares with an item.

    It gets their part of the item's `weights`. The events that have one of their interest's `kinds` also share out
    calibration's bonus for it. `kinds` and `bonuses` are `[interests, 2 × KEPT]`, or empty.
    """
    last_links, link_traits, link_events, earlier_links = _links_of(codes, weights, window)
    counts = _event_counts(window, membership)
    holders = np.empty(len(window), np.int64)
    for place, row in enumerate(rows):
        if row >= len(codes):
            continue
        owner = owners[place]
        total = np.float32(1e-30)
        for slot in range(codes.shape[1]):
            total += weights[codes[row, slot]]
        share = _FOR_TRAITS / total / counts[min(owner, len(membership))]
        for slot in range(codes.shape[1]):
            trait = codes[row, slot]
            if weights[trait] == 0:
                continue
            holder_count = 0
            link = last_links[slot_of(last_links, link_traits, np.int64(trait))]
            while link >= 0:
                holders[holder_count] = link_events[link]
                holder_count += _counts_for(window, membership, owner, link_events[link])
                link = earlier_links[link]
            credit = share * weights[trait] + _bonus_for(kinds, bonuses, owner, trait) / max(holder_count, 1)
            for holder in range(holder_count):
                credits[place, holders[holder]] += credit


@kernel
def _links_of(codes: Array, weights: Array, window: Array) -> tuple[Array, Array, Array, Array]:
    """For each trait that has a weight, a chain of the events that have it.

    Returns:
        A hash table of each trait's last link, and of each link: its trait, its event, and the link before it or -1.
    """
    room = len(window) * codes.shape[1]
    last_links = empty_table(room // 4)
    link_traits = np.empty(room, np.int64)
    link_events = np.empty(room, np.int64)
    earlier_links = np.empty(room, np.int64)
    link = 0
    for event, item in enumerate(window):
        for slot in range(codes.shape[1] if 0 <= item < len(codes) else 0):
            trait = np.int64(codes[item, slot])
            if weights[trait] > 0:
                place = slot_of(last_links, link_traits, trait)
                link_traits[link] = trait
                link_events[link] = event
                earlier_links[link] = last_links[place]
                last_links[place] = link
                link += 1
    return last_links, link_traits, link_events, earlier_links


@inner
def _bonus_for(kinds: Array, bonuses: Array, owner: int, trait: int) -> float:
    if owner < len(kinds):
        for rank in range(kinds.shape[1]):
            if kinds[owner, rank] == trait:
                return bonuses[owner, rank]
    return np.float32(0)


@kernel
def _top_two(
    window: Array, membership: Array, rows: Array, owners: Array, pulls: Array, likeness: Array, has_network: bool
) -> Array:
    """What `most_credited` gives. A credit is the sum of `pulls` and `likeness`, which are `[rows, window]`."""
    # The events of one item are credited together, at its newest.
    table = table_of(window)
    newest = np.empty(len(window), np.int64)
    for event, item in enumerate(window):
        newest[event] = table[slot_of(table, window, item)]

    chosen = np.zeros((len(rows), 3), np.int64)
    credits = np.empty(len(window), np.float32)
    for place, row in enumerate(rows):
        credits[:] = -np.inf
        for event, item in enumerate(window):
            if item != row and _counts_for(window, membership, owners[place], event):
                earlier = credits[newest[event]] if credits[newest[event]] > -np.inf else 0
                credits[newest[event]] = earlier + pulls[place, event] + likeness[place, event]
        first = credits.argmax()
        best = credits[first]
        credits[first] = -np.inf
        second = credits.argmax()
        # An interest's vector is made of its events, so one of them did most even if none is near.
        is_reason = best > 0 or (best > -np.inf and has_network and owners[place] < len(membership))
        chosen[place, 0] = first if is_reason else -1
        chosen[place, 1] = second if best > 0 and credits[second] >= _SECOND_SHARE * best else -1
        chosen[place, 2] = 2 * pulls[place, first] > best > 0
    return chosen
