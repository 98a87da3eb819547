"""Whom a query is about: a whole history, and the items that it rules out."""

from dataclasses import dataclass, field

import numpy as np

from retrieval.query import Query
from retrieval.storage.arrays import read_only
from retrieval.storage.bundle import Bundle
from retrieval.storage.event_types import EventTypes, type_code
from retrieval.storage.histories import NO_TIME, Histories

_NO_ITEMS, _NO_TIMES, _NO_TYPES = np.empty(0, np.int32), np.empty(0, np.int64), np.empty(0, np.int8)


@dataclass(frozen=True, slots=True)
class Subject:
    """A query with its whole history as catalogue rows and times, oldest first."""

    query: Query
    items: np.ndarray
    times: np.ndarray
    notes: tuple[str, ...] = ()
    types: np.ndarray | None = None
    """None where every event is of the first target."""
    rejected: np.ndarray = field(default_factory=lambda: _NO_ITEMS)
    """Items whose last event is negative. They are no part of the history."""

    def __post_init__(self) -> None:
        # One type for each, wherever they came from, so that each kernel is compiled once.
        object.__setattr__(self, "items", read_only(self.items, np.int32))
        object.__setattr__(self, "times", read_only(self.times, np.int64))

    @classmethod
    def untimed(cls, items: np.ndarray) -> "Subject":
        return cls(Query(), items, np.full(len(items), NO_TIME))

    @classmethod
    def stored(cls, query: Query, histories: Histories, user: int) -> "Subject":
        return _subject(query, *histories.events(user), histories.event_types, ())

    @property
    def now(self) -> int | None:
        return self.query.moment()

    def barred(self, known: EventTypes | None, repeats: bool) -> np.ndarray:
        """The user's own items that an answer leaves out."""
        if self.query.include_seen:
            return _NO_ITEMS
        had = self.items
        if self.query.include_seen is None:
            if repeats:
                had = _NO_ITEMS
            elif known is not None and self.types is not None:
                had = had[self.types < known.targets]
        return np.append(had, self.rejected) if len(self.rejected) else had


def resolve(bundle: Bundle, query: Query) -> Subject:
    """The user's stored events, then the query's own."""
    items, times, types, notes = _NO_ITEMS, _NO_TIMES, _NO_TYPES, []
    known = bundle.histories.event_types
    if query.user is not None:
        user = bundle.histories.users.row(query.user)
        if user < 0:
            notes.append(f"User {query.user!r:.60} is unknown.")
        else:
            items, times, types = bundle.histories.events(user)
    if query.history:
        ids, moments, names = zip(*query.events(), strict=True)
        rows, codes = bundle.catalogue.ids.find(ids), np.array([type_code(known, name) for name in names], np.int8)
        found, given = rows >= 0, np.array([NO_TIME if time is None else time for time in moments])
        if not found.all():
            notes.append(f"Skipped {np.sum(~found)} unknown of {len(rows)} history items.")
        times = _filled(np.append(times, given[found]))
        order = np.argsort(times, kind="stable")
        items, times, types = np.append(items, rows[found])[order], times[order], np.append(types, codes[found])[order]
    return _subject(query, items, times, types, known, tuple(notes))


def _subject(
    query: Query,
    items: np.ndarray,
    times: np.ndarray,
    types: np.ndarray,
    known: EventTypes | None,
    notes: tuple[str, ...],
) -> Subject:
    if known is None:
        return Subject(query, items, times, notes)
    if not known.negatives or (types < known.liked).all():
        return Subject(query, items, times, notes, types)
    rejected = known.rejected(items, types)
    kept = ~rejected & (types < known.liked)
    return Subject(query, items[kept], times[kept], notes, types[kept], items[rejected])


def _filled(times: np.ndarray) -> np.ndarray:
    """An event without a time happened with the newest before it, or else with the first."""
    timed = times != NO_TIME
    if timed.any():
        times = np.where(timed, times, np.maximum.accumulate(times))
        times[times == NO_TIME] = times[timed][0]
    return times
