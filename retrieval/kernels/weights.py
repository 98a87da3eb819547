"""From the weight network's padded output to each query's own interests.

A history's *window* is those of its events that the encoder reads. An interest's *membership* is a mask of that window,
and its *shift* is a number that is added to its score of every item. The weight network gives each query as many
interests, and those without any event are padding.
"""

from typing import NamedTuple

import numpy as np

from retrieval.kernels.basics import Array, inner, kernel
from retrieval.kernels.window import at_events, size_of, window_events

LEARNED, EQUAL, DECAY = range(3)
"""The ways to weigh a query's interests."""
# No weight is less than this, so that neither a weight nor a sum of them is 0.
_LEAST_WEIGHT = 1e-30


class Weighing(NamedTuple):
    """How the queries of a batch want their interests weighed."""

    ways: Array
    """`[batch]`, each `LEARNED`, `EQUAL` or `DECAY`."""
    calibrations: Array
    """`[batch]`, how far learned weights follow the history's mix."""
    decay_rate: float
    """Under `DECAY`, an event counts `exp(-decay_rate × its age in milliseconds)`."""


@kernel
def heaviest_first(
    vectors: Array, shifts: Array, learned: Array, membership: Array, levels: Array, weighing: Weighing,
    event_offsets: Array, items: Array, times: Array, older: int,
) -> tuple[Array, Array, Array, Array, Array, Array, Array]:  # fmt: skip
    """Weigh the interests that have events, and put each query's heaviest first.

    Args:
        vectors, shifts, learned: What the weight network gave, each `[batch, interests, ...]`.
        membership: `[batch, interests, window]`.
        levels: `[batch, interests]`, each interest's level in a hierarchy. It is empty where there is none.
        event_offsets, items, times: Query `q` has the events `event_offsets[q]:event_offsets[q + 1]`.
        older: How many of a window's events are spread over the earlier part of a longer history.

    Returns:
        `offsets` `[batch + 1]`: query `q` has the interests `offsets[q]:offsets[q + 1]`.
        For each of those: its place in the flattened `learned`, its vector, shift, weight and membership.
        `windows` `[batch, window]`: the events' items, padded with -1.
    """
    # `[batch, window]`: each event's place in `items`, padded on the left with -1.
    events = window_events(event_offsets, membership.shape[2], older)
    weights, by_size = _weights_as_asked(learned, membership, events, times, weighing)
    for query in range(len(levels)):  # Without a hierarchy, `levels` is empty.
        _keep_level_shares(weights[query], learned[query], levels[query])
    offsets, places, shares = _ordered(weights, membership, by_size)

    kept_vectors = np.empty((len(places), vectors.shape[2]), np.float32)
    kept_shifts = np.empty(len(places), np.float32)
    kept_membership = np.empty((len(places), membership.shape[2]), np.float32)
    for line, place in enumerate(places):
        query, interest = divmod(place, weights.shape[1])
        kept_shifts[line] = shifts[query, interest]
        for column in range(vectors.shape[2]):
            kept_vectors[line, column] = vectors[query, interest, column]
        for event in range(membership.shape[2]):
            kept_membership[line, event] = membership[query, interest, event]
    return offsets, places, kept_vectors, kept_shifts, shares, kept_membership, at_events(items, events)


@kernel
def _weights_as_asked(
    learned: Array, membership: Array, events: Array, times: Array, weighing: Weighing
) -> tuple[Array, Array]:
    """Weigh each query's interests in the way that it asks for.

    Returns the weights `[batch, interests]`, which need not sum to 1, and `by_size` `[batch]` as `_ordered` takes it.
    """
    weights = learned.copy()
    by_size = np.zeros(len(learned))
    for query in range(len(learned)):
        newest_event = events[query, -1]
        has_history = newest_event >= 0
        if not has_history:
            continue
        if weighing.ways[query] == EQUAL:
            _weigh_equally(membership[query], weights[query])
        elif weighing.ways[query] == DECAY:
            _weigh_by_recency(membership[query], events[query], times, weighing.decay_rate, weights[query])
        else:
            # At a calibration of 2, an interest's share of the events counts as much as its learned weight.
            by_size[query] = weighing.calibrations[query] / 2
    return weights, by_size


@inner
def _weigh_equally(membership: Array, weights: Array) -> None:
    """Set the weight of each interest that has an event to 1, and the others to 0."""
    for interest in range(len(weights)):
        weights[interest] = 0
        for place in range(membership.shape[1]):
            weights[interest] = max(weights[interest], membership[interest, place])


@inner
def _weigh_by_recency(membership: Array, events: Array, times: Array, decay_rate: float, weights: Array) -> None:
    """Set each interest's weight to its count of events, of which the older count less."""
    newest_time = times[events[-1]]
    for interest in range(len(weights)):
        total = 0.0
        for place in range(len(events)):
            if events[place] >= 0 and membership[interest, place] > 0:
                age = newest_time - times[events[place]]
                total += np.exp(-decay_rate * age)
        weights[interest] = total


@kernel
def _keep_level_shares(weights: Array, learned: Array, levels: Array) -> None:
    """Scale one query's `weights`, so that each level of a hierarchy keeps the share that the model gives it."""
    for level in range(levels.max() + 1):
        learned_total = 0.0
        asked_total = 0.0
        for interest in range(len(weights)):
            if levels[interest] == level:
                learned_total += learned[interest]
                asked_total += max(weights[interest], _LEAST_WEIGHT)
        for interest in range(len(weights)):
            if levels[interest] == level:
                weights[interest] = max(weights[interest], _LEAST_WEIGHT) * learned_total / asked_total


@kernel
def _ordered(weights: Array, membership: Array, by_size: Array) -> tuple[Array, Array, Array]:
    """Sort each query's interests by falling weight, and leave out those without events.

    A weight first gains its query's `by_size` times its interest's share of the events. Each query's weights are then
    scaled to sum to 1. Returns the offsets, places and weights of `heaviest_first`.
    """
    query_count, most = weights.shape
    offsets = np.zeros(query_count + 1, np.int64)
    places = np.empty(weights.size, np.int64)
    shares = np.empty(weights.size)
    end = 0
    for query in range(query_count):
        event_count = np.float32(0)
        for interest in range(most):
            event_count += size_of(membership[query], interest)
        per_event = by_size[query] / max(event_count, 1)
        total = 0.0
        for interest in range(most):
            size = size_of(membership[query], interest)
            if size == 0:
                continue
            weight = max(weights[query, interest] + size * per_event, _LEAST_WEIGHT)
            # An insertion sort: the lighter interests so far move down by one.
            line = end
            while line > offsets[query] and shares[line - 1] < weight:
                places[line] = places[line - 1]
                shares[line] = shares[line - 1]
                line -= 1
            places[line] = query * most + interest
            shares[line] = weight
            end += 1
            total += weight
        for line in range(offsets[query], end):
            shares[line] /= total
        offsets[query + 1] = end
    return offsets, places[:end], shares[:end]
