"""From a batch of histories to the arrays that the encoder and the clustering read.

The events of all histories lie end to end, and history `h` has those at `offsets[h]:offsets[h + 1]`, oldest first.
Its *window* is the events that the encoder reads, padded on the left.
"""

from typing import NamedTuple

import numpy as np

from retrieval.kernels.basics import NO_TIME, Array, distinct, inner, kernel, slot_of, table_of

DAY = 86_400_000
"""A day in milliseconds."""
UNKNOWN_AGE = -1.0
"""The age that the encoder is given for an event without a time."""


class Clusters(NamedTuple):
    """Which events each interest of a batch has. Query `q` has the interests `offsets[q]:offsets[q + 1]`."""

    offsets: Array
    weights: Array
    """`[interests]`: each interest's weight."""
    membership: Array
    """`[interests, window]`: 1 where an event is in an interest, and else 0."""
    windows: Array
    """`[batch, window]`: the events' items, padded on the left with -1."""
    calibrations: Array
    """`[batch]`: the calibration that is in force."""


@inner
def size_of(membership: Array, interest: int) -> float:
    """How many events an interest has, by `membership` `[interests, window]`."""
    size = np.float32(0)
    for event in range(membership.shape[1]):
        size += membership[interest, event]
    return size


@kernel
def window_events(offsets: Array, window: int, older: int) -> Array:
    """`[batch, window]`: the places of each history's newest events, padded on the left with -1.

    If a history does not fit, the window's first `older` places hold events that are spread evenly over its earlier
    part. The other places hold its newest events.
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
def newest_events(window: Array) -> Array:
    """For each event of one `window` of items, the newest event that has the same item."""
    # Of an item that comes twice, the hash table holds the last place.
    table = table_of(window)
    newest = np.empty(len(window), np.int64)
    for event, item in enumerate(window):
        newest[event] = table[slot_of(table, window, item)]
    return newest


@kernel
def fill_windows(
    table: Array, codes: Array, offsets: Array, items: Array, times: Array, window: int, older: int, timed: bool
) -> tuple[Array, Array, Array, Array, Array, Array]:
    """What the encoder and the clustering read of each history.

    Args:
        table: `[catalogue, dim]`, the items' vectors.
        codes: `[catalogue, slots]`, their traits.
        offsets, items, times: The histories, with each event's row and its time in milliseconds.
        window: How many events a window has.
        older: How many of those are spread over the earlier part of a history that does not fit.
        timed: Whether to give the events' ages. If not, all are `UNKNOWN_AGE`.

    Returns:
        `events` `[batch, window]`: each event's place in `items`, and -1 for padding.
        `valid` `[batch, window]`: False for padding.
        `ages` `[batch, window]`: the days from each event to its history's last, or `UNKNOWN_AGE`.
        `vectors` `[batch, window, dim]` and `traits` `[batch, window, slots]`: of the events' items, and 0 for padding.
        `summary` `[batch, dim]`: the sum of the whole history's distinct items' vectors, over the root of their count.
    """
    events = window_events(offsets, window, older)
    batch = len(events)
    valid = np.zeros((batch, window), np.bool_)
    ages = np.full((batch, window), UNKNOWN_AGE, np.float32)
    vectors = np.zeros((batch, window, table.shape[1]), np.float32)
    traits = np.zeros((batch, window, codes.shape[1]), np.int32)
    summary = np.zeros((batch, table.shape[1]), np.float32)
    for history in range(batch):
        start = offsets[history]
        end = offsets[history + 1]
        padding = max(window - (end - start), 0)
        for place in range(padding, window):
            event = events[history, place]
            item = items[event]
            valid[history, place] = True
            for column in range(table.shape[1]):
                vectors[history, place, column] = table[item, column]
            if item < len(codes):
                for slot in range(codes.shape[1]):
                    traits[history, place, slot] = codes[item, slot]
            if timed and times[end - 1] != NO_TIME:
                ages[history, place] = (times[end - 1] - times[event]) / DAY
        _summarise(table, distinct(items[start:end]), summary[history])
    return events, valid, ages, vectors, traits, summary


@inner
def _summarise(table: Array, items: Array, summary: Array) -> None:
    """Set `summary`, which starts at 0, to the sum of the items' vectors over the root of their count."""
    for item in items:
        for column in range(len(summary)):
            summary[column] += table[item, column]
    root = np.float32(np.sqrt(max(len(items), 1)))
    for column in range(len(summary)):
        summary[column] /= root
