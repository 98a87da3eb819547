"""Why each item of a list is there: the events that did most for its score, and a phrase that says so.

A history's item has *credit* for a listed one by how much the score would lose without it. A *habit* is a phrase for
one of the user's own items, such as `bought twice, last in May`. A *slot* is a position among all the listed items of a
batch.
"""

from typing import NamedTuple

import numpy as np

from retrieval.kernels import NO_TIME
from retrieval.kernels.basics import Array, kernel, slot_of, table_of
from retrieval.pipeline.batch import GROUPS, Batch, Results
from retrieval.pipeline.behind import Behind
from retrieval.pipeline.credits import most_credited
from retrieval.pipeline.sources import fallback_kind
from retrieval.pipeline.wording import called, how_often, verb_for

_GROUP_PHRASES = {"popular": "popular", "trending": "trending now"}
# How a reason begins, by whether its item mostly follows the event that it names: `Credited.follows` is the index.
_LEADS = ("like ", "goes with ")


class Reasons(NamedTuple):
    """Each list has an entry for each listed item of a batch."""

    because: list[tuple[str, ...]]
    """The ids of the one or two items of the history with the most credit, or none."""
    phrases: list[str]
    """The text of the item's `reason`."""


def reasons_for(results: Results, behind: Behind, has_groups: list[bool]) -> Reasons:
    """The reasons of a batch's lists.

    Args:
        behind: The items behind its interests.
        has_groups: For each query, whether a group has supplied any of its items.
    """
    # For each slot, the places in `behind` of the two items with the most credit, and whether it follows the first.
    firsts, seconds, follows = most_credited(results, behind)
    ids = behind.ids
    titles = behind.titles
    # A first or a second of -1 says that there is no such item to name.
    because: list[tuple[str, ...]] = [
        (ids[first], ids[second]) if second >= 0 else (ids[first],) if first >= 0 else ()
        for first, second in zip(firsts, seconds, strict=True)
    ]
    phrases = [
        _LEADS[lead] + (titles[first] or called(ids[first], None)) if first >= 0 else ""
        for first, lead in zip(firsts, follows, strict=True)
    ]
    reasons = Reasons(because, phrases)

    offsets = results.rows.offsets.tolist()
    for query, asked in enumerate(results.batch.histories.queries):
        start = offsets[query]
        has_uncredited_item = -1 in firsts[start : offsets[query + 1]]
        if has_groups[query] or has_uncredited_item:
            _reword_others(results, query, start, reasons)
        if asked.pin:
            _reword_pins(results, query, start, reasons)
    return reasons


def _reword_others(results: Results, query: int, start: int, reasons: Reasons) -> None:
    """Change the `reasons` of one list, from `start` on, where a group supplied an item or no event has credit."""
    batch = results.batch
    because, phrases = reasons
    rows = results.rows[query]
    end = start + len(rows)
    fallback = _GROUP_PHRASES[fallback_kind(batch)]
    interest_count = batch.interests.count_of(query)
    if not interest_count:
        phrases[start:end] = [fallback] * len(rows)
        return

    owners = results.owners[start:end].tolist()
    # A query numbers its groups after its interests. The group `repeat` has only items of the history, so each of those
    # has a habit.
    repeat_owner = interest_count + GROUPS.index("repeat")
    may_have_habits = repeat_owner in owners or () in because[start:end]
    habits = _habits(batch, query, rows) if may_have_habits else {}
    for slot, owner in enumerate(owners, start):
        if owner == repeat_owner or (not because[slot] and slot - start in habits):
            because[slot] = ()
            phrases[slot] = habits[slot - start]
        elif owner >= interest_count:
            group = GROUPS[owner - interest_count]
            phrase = _GROUP_PHRASES.get(group, group)
            phrases[slot] = f"{phrase}, and {phrases[slot]}" if because[slot] else phrase
        elif not because[slot]:
            phrases[slot] = fallback


def _reword_pins(results: Results, query: int, start: int, reasons: Reasons) -> None:
    """Give each pinned item of one list, whose `reasons` begin at `start`, the phrase "featured"."""
    batch = results.batch
    pinned = set(map(batch.snapshot.bundle.catalogue.ids.row, batch.histories.queries[query].pin))
    for slot, row in enumerate(results.rows[query].tolist(), start):
        if row in pinned:
            reasons.phrases[slot] = "featured"


def _habits(batch: Batch, query: int, rows: np.ndarray) -> dict[int, str]:
    """For each of the `rows` that the user has had, by its place, a phrase such as `bought twice, last in May`."""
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
    """For each of `rows`: the lowest type of its events in one history, how many have that type, and their last time.

    Targets have the lowest codes, so a purchase goes before any view. Events of one time count once.
    """
    first_types = np.zeros(len(rows), np.int64)
    counts = np.zeros(len(rows), np.int64)
    last_times = np.full(len(rows), NO_TIME)
    table = table_of(rows)
    for event, item in enumerate(items):
        # The item's place in `rows`, by a hash table, or -1.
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
