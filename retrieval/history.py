"""The first step: from whom a query is about to their events, and from those to the encoder's inputs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from retrieval.bundle import Bundle
from retrieval.catalogue import UNTYPED, EventTypes, Histories, Lists, type_code
from retrieval.cluster import label_events
from retrieval.kernels import NO_TIME, at_events, fill_windows, window_events
from retrieval.live import Placed
from retrieval.networks import Tensors
from retrieval.query import Query
from retrieval.snapshot import Snapshot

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
        return _accepted(query, histories.events(user), histories.event_types)

    def barred(self, known: EventTypes | None, repeats: bool) -> np.ndarray:
        """The user's own items that an answer leaves out."""
        if self.query.include_seen:
            return _NO_ITEMS
        had = self.items
        if self.query.include_seen is None:
            had = _NO_ITEMS if repeats else had if known is None else had[~known.is_prospect(self.types)]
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


def resolve(snapshot: Snapshot, query: Query, recorded: Placed | None = None) -> History:
    """The user's events in the bundle, those `recorded` in the store, and then the query's own."""
    bundle, notes = snapshot.bundle, []
    histories, known = bundle.histories, bundle.histories.event_types
    user = -1 if query.user is None or query.user in snapshot.forgotten else histories.users.row(query.user)
    events = histories.events(user) if user >= 0 else _NO_EVENTS
    if query.user is not None and user < 0 and recorded is None:
        notes.append(f"User {query.user!r:.60} is unknown.")
    if recorded is not None:
        items, moments, types, counted = recorded
        if not counted.all() and (skipped := recorded.skipped):
            notes.append(f"Skipped {skipped} of {len(items)} recorded events, of an unknown item or type.")
        moments = moments if histories.timed else np.full(len(items), NO_TIME)
        events = _merged(events, items[counted], moments[counted], types[counted])
    if query.history:
        ids, times, names = zip(*query.events(), strict=True)
        rows, codes = bundle.catalogue.ids.find(ids), np.array([type_code(known, name) for name in names], np.int8)
        found, given = rows >= 0, np.array([NO_TIME if time is None else time for time in times])
        if not found.all():
            notes.append(f"Skipped {np.sum(~found)} unknown of {len(rows)} history items.")
        events = _merged(events, rows[found], given[found], codes[found])
    if query.about:  # What the user is looking at is their newest event.
        rows = bundle.catalogue.ids.find(query.about)
        if (rows < 0).any():
            notes.append(f"Skipped {np.sum(rows < 0)} unknown of the {len(rows)} items of `about`.")
        events = _merged(events, *History.of(rows[rows >= 0])[1:4])
    return _accepted(query, events, known, notes)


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


def _accepted(query: Query, events: _Events, known: EventTypes | None, notes: Sequence[str] = ()) -> History:
    items, times, types = events
    known = known or UNTYPED
    if not np.count_nonzero(types) or types.max() < known.liked:
        return History(query, items, times, types, _NO_ITEMS, notes)
    rejected = known.rejected(items, types)
    kept = ~rejected & (types < known.liked)
    return History(query, items[kept], times[kept], types[kept], items[rejected], notes)
