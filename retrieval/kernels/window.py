"""What a batch of histories says. History `h` owns the events `offsets[h]:offsets[h + 1]`, oldest first."""

import numpy as np

from retrieval.kernels.basics import NO_TIME, Array, distinct, dot, kernel, slot_of, table_of
from retrieval.kernels.ward import units_of

DAY = 86_400_000
UNKNOWN_AGE = -1.0


@kernel
def window_events(offsets: Array, window: int, older: int) -> Array:
    """`[batch, window]`: the newest events, padded on the left with -1.

    Of a history that does not fit, the first `older` are spread evenly over what comes before the others.
    """
    events = np.full((len(offsets) - 1, window), -1)
    for row in range(len(events)):
        start, end = offsets[row], offsets[row + 1]
        for event in range(max(start, end - window), end):
            events[row, event - end + window] = event
        for place in range(older if end - start > window else 0):
            events[row, place] = start + (2 * place + 1) * (end - start - window + older) // (2 * older)
    return events


@kernel
def at_events(values: Array, events: Array) -> Array:
    """`[batch, window]`: the values of the windows' `events`, padded with -1."""
    taken = np.empty(events.shape, np.int64)
    for row in range(len(events)):
        for place, event in enumerate(events[row]):
            taken[row, place] = values[event] if event >= 0 else -1
    return taken


@kernel
def fill_windows(
    table: Array, offsets: Array, items: Array, times: Array, events: Array, timed: bool
) -> tuple[Array, Array, Array]:
    """The ages in days and the vectors of the windows' `events`.

    And last `[batch, dim]`, the sum of each history's distinct items' vectors, over the root of their count.
    """
    (batch, window), dim = events.shape, table.shape[1]
    ages = np.full((batch, window), UNKNOWN_AGE, np.float32)
    vectors, summary = np.zeros((batch, window, dim), np.float32), np.zeros((batch, dim), np.float32)
    for row in range(batch):
        start, end = offsets[row], offsets[row + 1]
        for place in range(max(window - end + start, 0), window):
            event = events[row, place]
            for column in range(dim):
                vectors[row, place, column] = table[items[event], column]
            if timed and times[end - 1] != NO_TIME:
                ages[row, place] = (times[end - 1] - times[event]) / DAY
        seen, total = distinct(items[start:end]), summary[row]
        for item in seen:
            for column in range(dim):
                total[column] += table[item, column]
        for column in range(dim):
            total[column] /= np.float32(np.sqrt(max(len(seen), 1)))
    return ages, vectors, summary


@kernel
def nearest_events(
    vectors: Array, dim: int, window: Array, membership: Array, rows: Array, owners: Array
) -> tuple[Array, Array]:
    """Places in one `window` of rows: each interest's most typical event, and `[rows, 2]`, the nearest to each row.

    Nearness is the cosine of `vectors`. A row looks among its owner's events, and has -1 where they are too few.
    """
    events, items = units_of(vectors, window, dim), units_of(vectors, rows, dim)
    typical, nearest = np.zeros(len(membership), np.int64), np.full((len(items), 2), -1)
    members, centre = np.empty(len(window), np.int64), np.empty((1, events.shape[1]), np.float32)
    for interest in range(len(membership)):
        count, best = 0, -np.inf
        centre.fill(0)
        for event in range(len(window) - 1, -1, -1):
            if membership[interest, event] > 0:
                fresh = True
                for column in range(events.shape[1]):
                    centre[0, column] += events[event, column]
                for other in range(count):
                    fresh &= window[members[other]] != window[event]
                members[count] = event
                count += fresh
        for event in members[:count]:
            # Two items are equally typical, and rounding should not choose between them.
            if dot(events, event, centre, 0) > best + 1e-4:
                best, typical[interest] = dot(events, event, centre, 0), event
        for item in range(len(items)):
            first, second = -np.inf, 0.0
            for event in members[: count if owners[item] == interest else 0]:
                cosine = dot(events, event, items, item)
                if cosine > first:
                    nearest[item, 1] = nearest[item, 0] if first > 0 else -1
                    first, second, nearest[item, 0] = cosine, max(first, 0.0), event
                elif cosine > second:
                    second, nearest[item, 1] = cosine, event
    return typical, nearest


@kernel
def neighbour_signals(
    followers: Array, strengths: Array, offsets: Array, items: Array, times: Array, candidate_offsets: Array,
    candidates: Array, reach: int, half: float, power: float, timed: bool,
) -> Array:  # fmt: skip
    """`[candidates, 2]`: how strongly the last few events point at each, and how strongly the last `reach` do.

    In the first, an event `half` places back counts `0.5 ** power`, and events that share a time count alike.
    """
    signals = np.empty((len(candidates), 2), np.float32)
    for query in range(len(offsets) - 1):
        own, end = candidates[candidate_offsets[query] : candidate_offsets[query + 1]], offsets[query + 1]
        start = first = max(offsets[query], end - reach)
        # The spare first line takes the followers that are no candidates, which spares a branch.
        table, totals, norm = table_of(own), np.zeros((len(own) + 1, 2), np.float32), 0.0
        for last in range(start + 1, end + 1):
            if last < end and timed and times[last] == times[first] != NO_TIME:
                continue
            recency = np.float32((1 + (end - (first + last + 1) / 2) / half) ** -power)
            for item in items[first:last]:
                for column in range(followers.shape[1] if item < len(followers) else 0):
                    place = table[slot_of(table, own, np.int64(followers[item, column]))] + 1
                    totals[place, 0] += strengths[item, column] * recency
                    totals[place, 1] += strengths[item, column]
            first, norm = last, norm + (last - first) * recency**2
        for number in range(len(own)):
            place, line = table[slot_of(table, own, own[number])] + 1, candidate_offsets[query] + number
            signals[line, 0] = np.sqrt(totals[place, 0] / np.sqrt(max(norm, 1e-30)))
            signals[line, 1] = np.sqrt(totals[place, 1] / np.sqrt(max(end - start, 1)))
    return signals
