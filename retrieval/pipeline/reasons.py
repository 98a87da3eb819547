"""Why each item of a list is there: the events that did most for its score, and a phrase that says so."""

from typing import NamedTuple

import numpy as np

from retrieval.kernels import NO_TIME
from retrieval.kernels.basics import Array, kernel, slot_of, table_of
from retrieval.pipeline.batch import GROUPS, Batch
from retrieval.pipeline.credits import most_credited
from retrieval.pipeline.sources import fallback_kind
from retrieval.pipeline.window import Window
from retrieval.pipeline.wording import called, how_often, verb_for

_GROUP_PHRASES = {"popular": "popular", "trending": "trending now"}


class Reasons(NamedTuple):
    """Each list has an entry for each item."""

    because: list[tuple[str, ...]]
    phrases: list[str]

    @classmethod
    def of_group(cls, kind: str, count: int) -> "Reasons":
        """For `count` items of the group of this `kind`, where there is no history."""
        return cls([()] * count, [_GROUP_PHRASES[kind]] * count)


def reasons_for(
    batch: Batch, query: int, window: Window, rows: np.ndarray, owners: np.ndarray, followed: np.ndarray
) -> Reasons:
    """The reasons of one query's list. An interest's item is credited to that interest's events alone.

    Args:
        query: Its place in the `batch`.
        window: Its events.
        rows, owners: The list's items, and the interest or group that supplied each.
        followed: Their `follower_terms`.
    """
    firsts, seconds, by_following = most_credited(batch, query, window, rows, owners, followed).T.tolist()
    ids = window.ids
    because: list[tuple[str, ...]] = [
        (ids[first], ids[second]) if second >= 0 else (ids[first],) if first >= 0 else ()
        for first, second in zip(firsts, seconds, strict=True)
    ]
    names = {event: called(ids[event], window.titles[event]) for event in set(firsts)}
    phrases = [
        ("goes with " if follows else "like ") + names[first]
        for first, follows in zip(firsts, by_following, strict=True)
    ]

    interest_count = len(window.membership)
    if min(firsts, default=0) >= 0 and owners.max(initial=0) < interest_count:
        return Reasons(because, phrases)
    habits = _habits(batch, query, rows)
    for place, owner in enumerate(owners.tolist()):
        group = GROUPS[owner - interest_count] if owner >= interest_count else None
        if group == "repeat" or (place in habits and not because[place]):
            because[place] = ()
            phrases[place] = habits[place]
        elif group is not None:
            phrase = _GROUP_PHRASES.get(group, group)
            phrases[place] = f"{phrase}, and {phrases[place]}" if because[place] else phrase
        elif not because[place]:
            phrases[place] = _GROUP_PHRASES[fallback_kind(batch)]
    return Reasons(because, phrases)


def _habits(batch: Batch, query: int, rows: np.ndarray) -> dict[int, str]:
    """By their places among `rows`, how often and how lately the user has had each item of their own."""
    snapshot = batch.snapshot
    bundle = snapshot.bundle
    history = batch.histories.each[query]
    timed = bundle.histories.timed
    now = snapshot.now(history.query) if timed else 0
    types, counts, last_times = _occasions(
        np.array(history.items, np.int64), np.array(history.times), np.array(history.types), rows, timed
    )
    verbs = {code: verb_for(bundle, code) for code in set(types.tolist())}
    habits = {}
    for place, (code, count, time) in enumerate(zip(types.tolist(), counts.tolist(), last_times.tolist(), strict=True)):
        if count:
            habits[place] = how_often(verbs[code], count, time if timed and time != NO_TIME else None, now)
    return habits


@kernel
def _occasions(items: Array, times: Array, types: Array, rows: Array, timed: bool) -> tuple[Array, Array, Array]:
    """For each of `rows`, of its events in one history: their first type, how many have that type, and the last time.

    Targets have the first codes, so a purchase goes before any view. Events of one time count once.
    """
    first_types = np.zeros(len(rows), np.int64)
    counts = np.zeros(len(rows), np.int64)
    last_times = np.full(len(rows), NO_TIME)
    table = table_of(rows)
    for event, item in enumerate(items):
        place = table[slot_of(table, rows, item)]
        if place < 0:
            continue
        if counts[place] == 0 or types[event] < first_types[place]:
            first_types[place] = types[event]
            counts[place] = 1
            last_times[place] = times[event]
        elif types[event] == first_types[place]:
            is_same_occasion = timed and times[event] == last_times[place] != NO_TIME
            counts[place] += not is_same_occasion
            last_times[place] = times[event]
    return first_types, counts, last_times
