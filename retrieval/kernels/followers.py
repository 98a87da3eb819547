"""How a history's events point at items, by the followers that a fit has counted.

The signal `followers` reads the whole history, in which a light interest's events are few and may be old. An
interest's *pull* on an item is how strongly the item follows that interest's events alone, the newest counting most.

An item's *affinity* to an interest is its score plus its leaning towards that interest. A pull is a part of that
leaning. A history's *window* is those of its events that the encoder reads. `Clusters` has each query's window of
items, and a mask of it for each interest. An event's *recency* is how much it counts, which is less the further back it
is.
"""

from typing import NamedTuple

import numpy as np

from retrieval.kernels.basics import LOW_HALF, Array, inner, kernel, read_only, slot_of, table_of
from retrieval.kernels.window import Clusters

POINTING_EVENTS = 200
"""How many of a history's newest events point at their followers in a signal."""
# What a pull of 1 adds to an affinity, at a calibration of 1 and for an interest of no weight.
_PULL_GAIN = 20.0
# In a pull, an event's recency is `1 / (1 + places back / _HALF_PLACES)²`, which is a quarter this many places back.
_HALF_PLACES = 2.0
# The size of the table in which `_likely_followers` flags the candidates, by the last bits of their rows.
_FLAG_COUNT = 1 << 13


class FollowerTable(NamedTuple):
    """Each item's followers and their strengths. Both are `[items, count]`, and the rows are padded with -1."""

    rows: Array
    strengths: Array


NO_FOLLOWERS = FollowerTable(read_only(np.zeros((0, 0), np.int32)), read_only(np.zeros((0, 0), np.float32)))


class Links(NamedTuple):
    """Link `n` says that the item at `places[n]` follows that of the event `events[n]` with `strengths[n]`."""

    events: Array
    places: Array
    strengths: Array


@kernel
def links_to(followers: FollowerTable, items: Array, rows: Array, table: Array) -> Links:
    """The links from the events with these `items` to their followers among `rows`, which have this hash `table`."""
    pairs = _likely_followers(followers.rows, items, rows)
    events = np.empty(len(pairs), np.int32)
    places = np.empty(len(pairs), np.int32)
    strengths = np.empty(len(pairs), np.float32)
    count = 0
    for pair in pairs:
        event = pair >> 32
        rank = pair & LOW_HALF
        item = items[event]
        place = table[slot_of(table, rows, np.int64(followers.rows[item, rank]))]
        if place >= 0:
            events[count] = event
            places[count] = place
            strengths[count] = followers.strengths[item, rank]
            count += 1
    return Links(events[:count], places[:count], strengths[:count])


@kernel
def _likely_followers(followers: Array, items: Array, rows: Array) -> Array:
    """The followers of these `items` that may be among the `rows`, since their last bits are those of one.

    Each is an event and the follower's rank for that event's item, packed as `event << 32 | rank`. Most followers are
    no candidates. This sets them aside without a branch, which the CPU would often misjudge.
    """
    is_flagged = np.zeros(_FLAG_COUNT, np.uint8)
    for row in rows:
        is_flagged[row & (_FLAG_COUNT - 1)] = 1
    pairs = np.empty(len(items) * followers.shape[1], np.int64)
    count = np.uint64(0)  # Unsigned, so that numba need not allow for a negative index.
    for event, item in enumerate(items):
        if 0 <= item < len(followers):
            for rank in range(followers.shape[1]):
                pairs[count] = event << 32 | rank
                # A pair that is not flagged is overwritten by the next.
                count += is_flagged[followers[item, rank] & (_FLAG_COUNT - 1)]
    return pairs[:count]


@kernel
def add_pulls(followers: FollowerTable, clusters: Clusters, offsets: Array, rows: Array, leanings: Array) -> None:
    """Add each interest's pull on each candidate to `leanings` `[candidates, most interests of a query]`.

    Query `q` has the candidates `rows[offsets[q]:offsets[q + 1]]`. Each event must be in one interest alone.
    """
    for query, calibration in enumerate(clusters.calibrations):
        first = clusters.offsets[query]
        count = clusters.offsets[query + 1] - first
        # A lone interest has the weight 1, at which its `pull_gain` is 0.
        if count < 2 or calibration == 0:
            continue
        start = offsets[query]
        candidates = rows[start : offsets[query + 1]]
        links = links_to(followers, clusters.windows[query], candidates, table_of(candidates))
        totals = _totals_by_interest(links, _recencies(clusters.membership[first : first + count]), len(candidates))
        for interest in range(count):
            gain = pull_gain(calibration, clusters.weights[first + interest])
            for place in range(len(candidates)):
                leanings[start + place, interest] += gain * np.sqrt(totals[interest, place])


@kernel
def _totals_by_interest(links: Links, recencies: Array, place_count: int) -> Array:
    """`[interests, places]`: the sums of the links' strengths, each weighed by its event's recency."""
    interest_of = np.zeros(recencies.shape[1], np.int64)
    for interest in range(len(recencies)):
        for event in range(len(interest_of)):
            if recencies[interest, event] > 0:
                interest_of[event] = interest
    totals = np.zeros((len(recencies), place_count), np.float32)
    for link, event in enumerate(links.events):
        interest = interest_of[event]
        totals[interest, links.places[link]] += recencies[interest, event] * links.strengths[link]
    return totals


@inner
def pull_gain(calibration: float, weight: float) -> float:
    """What the pull of an interest with this `weight` is multiplied by.

    It falls to 0 at a weight of 1. The heavier an interest, the more of its pull is in the signal `followers` already.
    """
    return np.float32(_PULL_GAIN * calibration * (1 - weight) ** 2)


@kernel
def losses_without(
    followers: FollowerTable, window: Array, masks: Array, gains: Array, rows: Array, lines: Array, terms: Array
) -> Array:
    """`[rows, window]`: about how much each listed item's score would lose, by its followers, without each event.

    Args:
        window: The items of one query's events.
        masks: `[interests + 1, window]`, each interest's events, and then all the events.
        gains: `[interests + 1]`, the `pull_gain` of each line of `masks`.
        rows, lines: The list's items, and the line of `masks` that each stands under.
        terms: `[rows]`, what the signal `followers` has added to each score.
    """
    links = links_to(followers, window, rows, table_of(rows))
    recencies = _recencies(masks)
    overall = len(masks) - 1
    signal_totals = np.zeros(len(rows), np.float32)
    pull_totals = np.zeros(len(rows), np.float32)
    for link, event in enumerate(links.events):
        place = links.places[link]
        signal_totals[place] += links.strengths[link] * recencies[overall, event]
        pull_totals[place] += links.strengths[link] * recencies[lines[place], event]

    losses = np.zeros((len(rows), len(window)), np.float32)
    for link, event in enumerate(links.events):
        place = links.places[link]
        in_signal = links.strengths[link] * recencies[overall, event]
        in_pull = links.strengths[link] * recencies[lines[place], event]
        signal = max(terms[place], np.float32(0))
        pull = gains[lines[place]] * np.sqrt(pull_totals[place])
        losses[place, event] += signal * _share_lost(in_signal, signal_totals[place])
        losses[place, event] += pull * _share_lost(in_pull, pull_totals[place])
    return losses


@inner
def _share_lost(part: float, total: float) -> float:
    """The share that a term loses without this `part` of a `total`, if the term grows as the root of the total."""
    one = np.float32(1)
    share_left = one - part / (total + np.float32(1e-30))
    return one - np.sqrt(max(share_left, np.float32(0)))


@kernel
def _recencies(masks: Array) -> Array:
    """`[lines, window]`: how much each event in each line of `masks` counts. A line's squares sum to 1."""
    recencies = np.empty(masks.shape, np.float32)
    for line in range(len(masks)):
        places_back = np.float32(0)
        squares = np.float32(1e-30)
        for event in range(masks.shape[1] - 1, -1, -1):
            recency = np.float32(masks[line, event] / (1 + places_back / _HALF_PLACES) ** 2)
            recencies[line, event] = recency
            squares += recency * recency
            places_back += masks[line, event]
        scale = np.float32(1 / np.sqrt(squares))
        for event in range(masks.shape[1]):
            recencies[line, event] *= scale
    return recencies
