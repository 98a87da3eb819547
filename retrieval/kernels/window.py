"""What a batch of histories says.

The events of all histories lie end to end, and history `h` has those at `offsets[h]:offsets[h + 1]`, oldest first.
Its *window* is the events that the encoder reads, padded on the left.
"""

import numpy as np

from retrieval.kernels.basics import NO_TIME, Array, distinct, inner, kernel

DAY = 86_400_000
UNKNOWN_AGE = -1.0
LEARNED, EQUAL, DECAY = range(3)
"""The ways to weigh a query's interests."""


@kernel
def window_events(offsets: Array, window: int, older: int) -> Array:
    """`[batch, window]`: the places of each history's newest events, padded on the left with -1.

    Of a history that does not fit, the first `older` are spread evenly over what comes before the others.
    """
    events = np.full((len(offsets) - 1, window), -1)
    for history in range(len(events)):
        start = offsets[history]
        end = offsets[history + 1]
        for event in range(max(start, end - window), end):
            events[history, event - end + window] = event
        if end - start > window:
            earlier_count = end - start - (window - older)
            for part in range(older):  # The middle event of each of `older` equal parts.
                events[history, part] = start + (2 * part + 1) * earlier_count // (2 * older)
    return events


@kernel
def at_events(values: Array, events: Array) -> Array:
    """`[batch, window]`: `values[events]`, with -1 for padding. `events` are as `window_events` gives them."""
    taken = np.empty(events.shape, np.int64)
    for history in range(len(events)):
        for place, event in enumerate(events[history]):
            taken[history, place] = values[event] if event >= 0 else -1
    return taken


@kernel
def fill_windows(
    table: Array, offsets: Array, items: Array, times: Array, events: Array, timed: bool
) -> tuple[Array, Array, Array]:
    """What the encoder reads of each history.

    Args:
        table: `[catalogue, dim]`, the items' vectors.
        offsets, items, times: The histories, with each event's row and its time in milliseconds.
        events: `[batch, window]`, as `window_events` gives them.
        timed: Whether to tell of times at all.

    Returns:
        `ages` `[batch, window]`: the days from each event to its history's last, or `UNKNOWN_AGE`.
        `vectors` `[batch, window, dim]`: those of the events' items, and 0 for padding.
        `summary` `[batch, dim]`: the sum of the whole history's distinct items' vectors, over the root of their count.
    """
    batch, window = events.shape
    dim = table.shape[1]
    ages = np.full((batch, window), UNKNOWN_AGE, np.float32)
    vectors = np.zeros((batch, window, dim), np.float32)
    summary = np.zeros((batch, dim), np.float32)
    for history in range(batch):
        start = offsets[history]
        end = offsets[history + 1]
        padding = max(window - (end - start), 0)
        for place in range(padding, window):
            event = events[history, place]
            for column in range(dim):
                vectors[history, place, column] = table[items[event], column]
            if timed and times[end - 1] != NO_TIME:
                ages[history, place] = (times[end - 1] - times[event]) / DAY
        _summarise(table, distinct(items[start:end]), summary[history])
    return ages, vectors, summary


@inner
def _summarise(table: Array, items: Array, summary: Array) -> None:
    """Set `summary`, which starts at 0, to the sum of the items' vectors over the root of their count."""
    for item in items:
        for column in range(len(summary)):
            summary[column] += table[item, column]
    root = np.float32(np.sqrt(max(len(items), 1)))
    for column in range(len(summary)):
        summary[column] /= root


@kernel
def reweigh(
    learned: Array, membership: Array, events: Array, times: Array, weightings: Array, decay_rate: float,
    calibrations: Array,
) -> tuple[Array, Array]:  # fmt: skip
    """The weights of each query's interests, in the way that it asks for. They need not sum to 1.

    Args:
        learned: `[batch, interests]`, the weights that the network gave.
        membership: `[batch, interests, window]`.
        events: `[batch, window]`, as `window_events` gives them.
        times: Of all events, in milliseconds.
        weightings: `[batch]`, each `LEARNED`, `EQUAL` or `DECAY`.
        decay_rate: Under `DECAY`, an event counts `exp(-decay_rate × its age in milliseconds)`.
        calibrations: `[batch]`, how far learned weights follow the history's mix.

    Returns:
        The `weights` `[batch, interests]` and `by_size` `[batch]` of `heaviest_first`.
    """
    weights = learned.copy()
    by_size = np.zeros(len(learned))
    for query in range(len(learned)):
        has_history = events[query, -1] >= 0
        if not has_history:
            continue
        if weightings[query] == EQUAL:
            _weigh_equally(membership[query], weights[query])
        elif weightings[query] == DECAY:
            _weigh_by_recency(membership[query], events[query], times, decay_rate, weights[query])
        else:
            # At a calibration of 2, an interest's share of the events counts as much as its learned weight.
            by_size[query] = calibrations[query] / 2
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
