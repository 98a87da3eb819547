"""Which events did most for an item's score.

An event's *credit* for an item is an estimate of what the item's score would lose without that event. It has three
parts: how strongly the item follows the event's, how near their vectors are, and which traits they share.

A history's *window* is those of its events that the encoder reads. Only those events get credit. An interest's *kinds*
are the traits that set it apart, and calibration gives an item a *bonus* for each that it has. An interest's *pull* on
an item is how strongly the item follows that interest's events. A *unit* is a vector at unit length.
"""

from typing import NamedTuple

import numpy as np

from retrieval.kernels.basics import EMPTY, Array, dot, inner, kernel, key_of, padded, row_of, score_of, slot_of
from retrieval.kernels.followers import NO_FOLLOWERS, FollowerTable, losses_without, pull_gain
from retrieval.kernels.traits import NO_TRAITS, TraitTable, holders_of, weighty_traits
from retrieval.kernels.ward import units_of
from retrieval.kernels.window import Clusters, newest_events
from retrieval.pipeline.batch import Results
from retrieval.pipeline.behind import Behind
from retrieval.pipeline.favours import Favours

# The credit that an interest's events get in total if each has a cosine of 1 to the item, and if each shares all the
# item's traits. Both were set by leaving events out of real histories one at a time. `_FOR_NEARNESS` is multiplied by
# the network's gain.
_FOR_NEARNESS = 4.0
_FOR_TRAITS = 12.0
# A second event is named only if it has at least this share of the first one's credit.
_SECOND_SHARE = 0.25
# The lines of the array `chosen`, one for each field of `Credited`.
_FIRST, _SECOND, _FOLLOWS = range(3)


class Credited(NamedTuple):
    """Each list has an entry for each listed item of a batch."""

    firsts: list[int]
    """The place in `Behind` of the history's item that did most for the listed one, or -1 if none has credit."""
    seconds: list[int]
    """The place of the item with the second most credit, or -1 if it has too little."""
    follows: list[int]
    """1 if most of the first item's credit is because the listed item is its follower, and else 0."""


def most_credited(results: Results, behind: Behind) -> Credited:
    """Find the history's items that did most for each listed item.

    For an item that is listed under an interest, only that interest's events are considered.
    """
    bundle = results.batch.snapshot.bundle
    interests = results.batch.interests
    chosen = _most_credited(
        clusters=interests.clusters,
        favours=interests.favours,
        event_places=behind.of_events,
        event_units=behind.units,
        offsets=results.rows.offsets,
        rows=results.rows.values,
        owners=results.owners,
        followed=results.followed,
        vectors=bundle.index.vectors,
        followers=NO_FOLLOWERS if bundle.followers is None else bundle.followers.table,
        traits=NO_TRAITS if bundle.traits is None else bundle.traits.table,
        for_nearness=_FOR_NEARNESS * max(bundle.plan.gains.of_network, 0.0),
    )
    firsts, seconds, follows = chosen.tolist()
    return Credited(firsts, seconds, follows)


class _Scene(NamedTuple):
    """One query's events beside its list.

    The arrays have a *line* for each of its interests, and then one line that all the groups share.
    """

    window: Array
    """The events' items."""
    masks: Array
    """`[lines, window]`: 1 where an event may be credited for a line's items. For a group's, any event may."""
    events: Array
    sizes: Array
    """With `events`, the masks as lists: line `n` has the events `events[n, :sizes[n]]`."""
    rows: Array
    """The listed items."""
    lines: Array
    """For each listed item, the line of the interest or group that lists it."""


@kernel
def _most_credited(
    clusters: Clusters, favours: Favours, event_places: Array, event_units: Array, offsets: Array, rows: Array,
    owners: Array, followed: Array, vectors: Array, followers: FollowerTable, traits: TraitTable, for_nearness: float,
) -> Array:  # fmt: skip
    """`[3, rows]`: the fields of `Credited`. Query `q` has the listed items `offsets[q]:offsets[q + 1]`.

    Args:
        clusters, favours: Each interest's events, and its kinds with their bonuses.
        event_places, event_units: For each event of each window, its item's place in `Behind` and its unit.
        rows, owners: The listed items, and the interest or group that lists each.
        followed: What the signal `followers` has added to each one's score.
        vectors, followers, traits: Those of all the catalogue's items.
        for_nearness: The total credit of an interest's events, if each has a cosine of 1 to the item.
    """
    chosen = np.full((3, len(rows)), -1)
    chosen[_FOLLOWS] = 0
    for query, window in enumerate(clusters.windows):
        interests = slice(clusters.offsets[query], clusters.offsets[query + 1])
        slots = slice(offsets[query], offsets[query + 1])
        weights = clusters.weights[interests]
        if not len(weights):
            continue
        scene = _scene_of(window, clusters.membership[interests], rows[slots], owners[slots])
        pull_gains = np.zeros(len(weights) + 1, np.float32)
        for interest, weight in enumerate(weights):
            pull_gains[interest] = pull_gain(clusters.calibrations[query], weight)
        # `pulls` and `likeness` each have a credit for every listed item and event: by followers, and by the rest.
        pulls = losses_without(followers, window, scene.masks, pull_gains, scene.rows, scene.lines, followed[slots])
        likeness = _by_traits(scene, traits, favours.kinds[interests], favours.bonuses[interests])
        item_units = units_of(vectors, scene.rows, event_units.shape[2])
        _add_for_nearness(scene, event_units[query], item_units, for_nearness, likeness)
        _choose(scene, pulls, likeness, for_nearness > 0, event_places[query], chosen, offsets[query])
    return chosen


@kernel
def _scene_of(window: Array, membership: Array, rows: Array, owners: Array) -> _Scene:
    """Make the `_Scene` of one query, from its interests' `membership` and its listed `rows` with their `owners`."""
    group_line = len(membership)
    masks = np.empty((group_line + 1, len(window)), np.float32)
    events = np.empty(masks.shape, np.int64)
    sizes = np.zeros(len(masks), np.int64)
    for line in range(len(masks)):
        size = 0
        for event in range(len(window)):
            is_member = membership[line, event] > 0 if line < group_line else window[event] >= 0
            masks[line, event] = is_member
            # An event that is no member is written too, and then overwritten.
            events[line, size] = event
            size += is_member
        sizes[line] = size
    lines = np.empty(len(owners), np.int64)
    for place, owner in enumerate(owners):
        lines[place] = min(owner, group_line)
    return _Scene(window, masks, events, sizes, rows, lines)


@kernel
def _by_traits(scene: _Scene, traits: TraitTable, kinds: Array, bonuses: Array) -> Array:
    """`[rows, padded window]`: each event's credit for the traits that it shares with an item.

    The credit is in proportion to the shared traits' part of the weight of all the item's traits. The events that have
    one of their interest's `kinds` also share out calibration's bonus for it. `kinds` and `bonuses` have a line for
    each interest, or are empty.
    """
    credits = np.zeros((len(scene.rows), padded(len(scene.window))), np.float32)
    # `holders` has a mask of the events for each trait. Listed item `i` has `item_traits[offsets[i]:offsets[i + 1]]`.
    holders = holders_of(traits.codes, scene.window, traits.weights, traits.slots)
    offsets, item_traits = weighty_traits(traits.codes, scene.rows, traits.weights, traits.slots)
    for place, line in enumerate(scene.lines):
        total_weight = np.float32(1e-30)  # Not 0, since it is divided by.
        for entry in range(offsets[place], offsets[place + 1]):
            total_weight += traits.weights[item_traits[entry]]
        share = _FOR_TRAITS / total_weight / scene.sizes[line]
        for entry in range(offsets[place], offsets[place + 1]):
            trait = item_traits[entry]
            holders_line = holders.table[slot_of(holders.table, holders.traits, trait)]
            if holders_line < 0:  # No event has this trait.
                continue
            credit = np.float32(share * traits.weights[trait])
            bonus = _bonus_for(kinds, bonuses, line, trait)
            if bonus:
                holder_count = dot(scene.masks, line, holders.masks, holders_line)
                credit += bonus / max(holder_count, 1.0)
            for event in range(credits.shape[1]):
                credits[place, event] += credit * holders.masks[holders_line, event]
    return credits


@inner
def _bonus_for(kinds: Array, bonuses: Array, line: int, trait: int) -> float:
    """Calibration's bonus for a `trait` under the interest of this `line`. It is 0 for the groups' line."""
    bonus = np.float32(0)
    if line < len(kinds):
        for rank in range(kinds.shape[1]):
            bonus += bonuses[line, rank] if kinds[line, rank] == trait else np.float32(0)
    return bonus


@inner
def _add_for_nearness(scene: _Scene, event_units: Array, item_units: Array, gain: float, credits: Array) -> None:
    """Add to `credits` `[rows, window]` each event's part of the network's term."""
    for place in range(len(scene.lines)):
        line = scene.lines[place]
        share = np.float32(gain / scene.sizes[line])
        for number in range(scene.sizes[line]):
            event = scene.events[line, number]
            credits[place, event] += share * dot(event_units, event, item_units, place)


@kernel
def _choose(
    scene: _Scene, pulls: Array, likeness: Array, has_network: bool, event_places: Array, chosen: Array, start: int
) -> None:
    """Fill one list's part of `chosen`, from `start` on. A credit is the sum of `pulls` and `likeness`."""
    newest = newest_events(scene.window)
    # The credits of all the events with one item are summed under that item's newest event.
    credits = np.zeros(len(scene.window), np.float32)
    for place, line in enumerate(scene.lines):
        for number in range(scene.sizes[line]):
            event = scene.events[line, number]
            credits[newest[event]] += pulls[place, event] + likeness[place, event]
        best_key, second_key = _best_two(scene, place, newest, credits)
        credits[:] = 0
        if best_key == EMPTY:
            continue
        best = score_of(best_key)
        first = row_of(best_key)
        is_under_interest = line < len(scene.masks) - 1  # The last line is the groups'.
        # An interest's vector is made of its events, so one of them did most even if none is near.
        if best > 0 or (has_network and is_under_interest):
            chosen[_FIRST, start + place] = event_places[first]
        if best > 0 and score_of(second_key) >= _SECOND_SHARE * best:
            chosen[_SECOND, start + place] = event_places[row_of(second_key)]
        pull = 0.0  # The part of the best credit that the followers give, from all the events with that item.
        for number in range(scene.sizes[line]):
            event = scene.events[line, number]
            if newest[event] == first:
                pull += pulls[place, event]
        is_mostly_for_following = 2 * pull > best > 0
        chosen[_FOLLOWS, start + place] = is_mostly_for_following


@inner
def _best_two(scene: _Scene, place: int, newest: Array, credits: Array) -> tuple[int, int]:
    """The keys of the two `newest` events with the most `credits` for the listed item at `place`, or `EMPTY`.

    Events with the listed item itself are passed over.

    A *key* packs a credit and an event's number into one integer, which `score_of` and `row_of` unpack.
    """
    line = scene.lines[place]
    best = EMPTY
    second = EMPTY
    for number in range(scene.sizes[line]):
        event = newest[scene.events[line, number]]
        key = key_of(credits[event], event)
        if key != best and scene.window[event] != scene.rows[place]:
            second = max(second, min(best, key))
            best = max(best, key)
    return best, second
