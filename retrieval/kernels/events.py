"""Counts over events. User `u` owns the events `offsets[u]:offsets[u + 1]`, oldest first."""

import numpy as np

from retrieval.kernels.basics import NO_TIME, NOT_YET, Array, inner, kernel, read_only

# After this many half-lives an event counts for nothing.
_FORGOTTEN = 40
# Times are in milliseconds.
_SECOND = 1000


def decayed_counts(
    items: Array, times: Array, item_count: int, half_lives: Array, now: int, weights: Array | None = None
) -> Array:
    """`[half_lives, item_count]`: the counts of events with these `items` and `times`.

    An event at `now` counts 1, or its entry in `weights`, and a later one nothing.
    """
    items = read_only(items, np.int32)
    times = read_only(times, np.int64)
    weights = np.ones(len(items), np.float32) if weights is None else weights.astype(np.float32)
    return _decayed(items, times, weights, item_count, np.array(half_lives, float), int(now)).astype(np.float32)


@kernel
def _decayed(items: Array, times: Array, weights: Array, item_count: int, half_lives: Array, now: int) -> Array:
    counts = np.zeros((len(half_lives), item_count))
    for line, half_life in enumerate(half_lives):
        for event, item in enumerate(items):
            age = now - times[event]
            if 0 <= age < _FORGOTTEN * half_life:
                counts[line, item] += weights[event] * np.exp2(-age / half_life)
    return counts


@kernel
def first_events(offsets: Array, items: Array, among: Array, item_count: int) -> Array:
    """Whether each event is its user's first with that item, of the events in the mask `among`."""
    is_first = np.zeros(len(items), np.bool_)
    last_users = np.full(item_count, -1, np.int32)
    for user in range(len(offsets) - 1):
        for event in range(offsets[user], offsets[user + 1]):
            if among[event] and last_users[items[event]] != user:
                is_first[event] = True
                last_users[items[event]] = user
    return is_first


@kernel
def held_events(
    offsets: Array, log_items: Array, log_times: Array, log_types: Array, users: Array, items: Array, times: Array,
    types: Array,
) -> Array:  # fmt: skip
    """Whether a log has each of some events already, to within a second.

    The first four arrays are the log, and the last four are the events to look for. A user that the log lacks is -1.
    """
    is_held = np.zeros(len(users), np.bool_)
    for place, user in enumerate(users):
        if user < 0:
            continue
        start = offsets[user]
        end = offsets[user + 1]
        both_have_times = start < end and log_times[start] != NO_TIME and times[place] != NO_TIME
        if both_have_times:
            user_times = log_times[start:end]
            end = start + np.searchsorted(user_times, times[place] + _SECOND)
            start += np.searchsorted(user_times, times[place] - _SECOND + 1)
        for event in range(start, end):
            if log_items[event] == items[place] and log_types[event] == types[place]:
                is_held[place] = True
    return is_held


@inner
def appeared_after(first_seen: Array, row: int, time: int) -> bool:
    """Whether the item's first event came after this `time`. It did not if either is unknown.

    `first_seen` has the time of each item's first event, or `NOT_YET` for one without any.
    """
    if time == NO_TIME or not 0 <= row < len(first_seen):
        return False
    return time < first_seen[row] < NOT_YET
