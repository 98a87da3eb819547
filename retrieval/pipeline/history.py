"""The first step: from whom a query is about to their events, and from those to the encoder's inputs."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from retrieval.kernels import NO_TIME, at_events, fill_windows, window_events
from retrieval.live import Placed, UserEvents, placed_of
from retrieval.live.snapshot import Snapshot
from retrieval.model.bundle import Bundle
from retrieval.model.catalogue import EventTypes, Histories, Lists
from retrieval.model.networks import Tensors
from retrieval.pipeline.cluster import label_events
from retrieval.pipeline.returns import partial_returns
from retrieval.query import Query

_Events = tuple[np.ndarray, np.ndarray, np.ndarray]
_NO_ITEMS = np.empty(0, np.int32)
_NO_EVENTS = _NO_ITEMS, np.empty(0, np.int64), np.empty(0, np.int8)


class History(NamedTuple):
    """A query with all its events as catalogue rows, times and codes of types, oldest first."""

    query: Query
    items: np.ndarray
    times: np.ndarray
    types: np.ndarray
    rejected: np.ndarray = _NO_ITEMS
    """Items whose last event is negative. They are no part of the events."""
    notes: Sequence[str] = ()

    @classmethod
    def of(cls, items: np.ndarray, times: np.ndarray | None = None, query: Query = Query()) -> "History":
        """Events of the first target type."""
        return cls(
            query, items, np.full(len(items), NO_TIME) if times is None else times, np.zeros(len(items), np.int8)
        )

    @classmethod
    def stored(cls, query: Query, histories: Histories, user: int) -> "History":
        return _accepted(query, histories.events(user), histories.meanings)

    def barred(self, types: EventTypes, repeats: bool) -> np.ndarray:
        """The user's own items that an answer leaves out, for a model that `repeats` them or not.

        What they have rejected is always among those.
        """
        include_seen = self.query.include_seen
        if include_seen or (include_seen is None and repeats):
            return self.rejected
        had = self.items
        if include_seen is None and types.has_prospects:
            had = had[~types.is_prospect(self.types)]
        return np.append(had, self.rejected) if len(self.rejected) else had


class HistoryBatch(NamedTuple):
    """Several histories, and their events end to end, as the kernels take them."""

    each: Sequence[History]
    queries: list[Query]
    items: Lists
    times: np.ndarray

    @classmethod
    def of(cls, each: Sequence[History]) -> "HistoryBatch":
        items, times = Lists.of([own.items for own in each], np.int32), np.concatenate([own.times for own in each])
        return cls(each, [own.query for own in each], items, times)


def resolve(snapshot: Snapshot, query: Query, recorded: UserEvents | None = None) -> History:
    """The user's events in the bundle, those `recorded` in the store, and then the query's own, up to its `now`."""
    bundle = snapshot.bundle
    histories = bundle.histories
    notes = list(snapshot.notes)
    now = query.moment() if histories.timed else None
    user = -1 if query.user is None or snapshot.is_forgotten(query.user) else histories.users.row(query.user)
    events = _NO_EVENTS if user < 0 else _until(histories.events(user), now)
    if query.user is not None and user < 0 and recorded is None:
        notes.append(f"User {query.user!r:.60} is unknown.")

    later = []
    if recorded is not None:
        later.append(_from_store(histories, recorded, now, notes))
    if query.history:
        later.append(_from_query(bundle, user, query, now, notes))
    if later:
        placed = reduce(Placed.followed_by, later)
        if np.count_nonzero(placed.units < 0):
            placed = placed.take(~partial_returns(histories, user, placed.items, placed.times, placed.units))
        events = _merged(events, placed.items, placed.times, placed.types)

    if query.about:  # What the user is looking at is their newest event.
        rows = bundle.catalogue.ids.find(query.about)
        if (rows < 0).any():
            notes.append(f"Skipped {np.sum(rows < 0)} unknown of the {len(rows)} items of `about`.")
        about = History.of(rows[rows >= 0])
        events = _merged(events, about.items, about.times, about.types)
    return _accepted(query, events, histories.meanings, notes)


def _from_store(histories: Histories, recorded: UserEvents, now: int | None, notes: list[str]) -> Placed:
    """Those that the bundle lacks."""
    if recorded.skipped:
        total = recorded.skipped + len(recorded.placed.items)
        notes.append(f"Skipped {recorded.skipped} of {total} recorded events, of an unknown item.")
    placed = recorded.until(now, histories.liked)
    held = placed.held
    if not histories.timed:
        placed = placed._replace(times=np.full(len(held), NO_TIME))
        if held.any():  # Only its place in the order tells a liking after a rejection from the bundle's own.
            held = held & ~np.isin(placed.items, placed.items[placed.types >= histories.liked])
    return placed.take(~held) if held.any() else placed


def _from_query(bundle: Bundle, user: int, query: Query, now: int | None, notes: list[str]) -> Placed:
    """Those of known items. One with a time is left out if it is after `now`, or if the bundle has it."""
    histories = bundle.histories
    ids, moments, names, quantities = zip(*query.events(), strict=True)
    times = np.array([NO_TIME if moment is None else moment for moment in moments])
    placed = placed_of(bundle, np.full(len(ids), user), ids, times, list(zip(names, quantities, strict=True)))
    wanted = placed.items >= 0
    if not wanted.all():
        notes.append(f"Skipped {np.sum(~wanted)} unknown of {len(ids)} history items.")
    for name in sorted(set(names)):
        if histories.meanings.from_column and not histories.meanings.knows(name):
            notes.append(histories.meanings.note_on(name))
    if now is not None and (times > now).any():
        notes.append(f"Skipped {np.sum(times > now)} of {len(ids)} history items, which are later than `now`.")
        wanted &= times <= now
    if histories.timed:
        wanted &= ~placed.held | (times == NO_TIME)
    return placed if wanted.all() else placed.take(wanted)


def _until(events: _Events, now: int | None) -> _Events:
    if now is None:
        return events
    items, times, types = events
    end = times.searchsorted(now, "right")
    return items[:end], times[:end], types[:end]


def windows(bundle: Bundle, histories: HistoryBatch) -> Tensors:
    """The events that the encoder reads, padded on the left. A model that was fitted without times is told of none.

    `vectors` is `[batch, window, dim]`; `summary` is `[batch, dim]`, over the whole history.
    `ages` (days), `valid`, `types`, `groups`, `subtopics` and `topics` are `[batch, window]`.
    `traits` is `[batch, window, slots]`.
    """
    spec, items = bundle.spec, histories.items
    events, timed = window_events(items.offsets, spec.window, spec.older), bundle.histories.timed
    given = bundle.index.vectors, items.offsets, items.values, histories.times, events, timed
    ages, vectors, summary = fill_windows(*given)
    for row, query in enumerate(histories.queries):
        if query.about and (count := np.count_nonzero(bundle.catalogue.ids.find(query.about) >= 0)):
            events[row, : -min(int(count), spec.window - spec.older)] = -1  # The interests are those of `about` alone.
    tensors = {"vectors": vectors, "ages": ages, "valid": events >= 0, "summary": summary}
    if spec.typed:  # Padding, at -1, takes the value at the end.
        tensors["types"] = np.concatenate([*(own.types for own in histories.each), [0]], dtype=np.int32)[events]
    if spec.traits and bundle.signals.traits is not None:
        tensors["traits"] = bundle.signals.traits.of_rows(at_events(items.values, events))
    if spec.masked:
        tensors["groups"] = label_events(bundle, histories.queries, vectors, tensors["valid"])
    if (taxonomy := bundle.catalogue.taxonomy) is not None:
        tensors["subtopics"], tensors["topics"] = taxonomy.codes(at_events(items.values, events))
    return tensors


def _merged(events: _Events, *more: np.ndarray) -> _Events:
    items, times, types = map(np.concatenate, zip(events, more, strict=True))
    timed = times != NO_TIME
    if 0 < np.count_nonzero(timed) < len(times):
        # An event without a time goes with the newest before it, or the first.
        times = np.where(timed, times, np.maximum.accumulate(times))
        times[times == NO_TIME] = times[timed][0]
    order = times.argsort(kind="stable")
    return items[order], times[order], types[order]


def _accepted(query: Query, events: _Events, known: EventTypes, notes: Sequence[str] = ()) -> History:
    items, times, types = events
    if not np.count_nonzero(types) or types.max() < known.liked:
        return History(query, items, times, types, _NO_ITEMS, notes)
    rejected = known.rejected(items, types)
    kept = ~rejected & (types < known.liked)
    return History(query, items[kept], times[kept], types[kept], items[rejected], notes)
