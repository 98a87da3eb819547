"""The first step: gathering each query's events from the bundle, the store and the query itself.

The `snapshot` is the bundle with the store laid over it. The codes of the events' types are in order: the targets come
first, from 0, then the other positive types, and from `first_negative` on the rejections.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from retrieval.kernels import NO_TIME
from retrieval.live import EventArrays, UserEvents, placed_for_user
from retrieval.live.snapshot import Snapshot
from retrieval.model.bundle import Bundle
from retrieval.model.catalogue import EventTypes, Histories, Lists
from retrieval.model.catalogue.columns import end_to_end
from retrieval.model.catalogue.people import UNKNOWN
from retrieval.pipeline.options import Options
from retrieval.pipeline.returns import partial_returns
from retrieval.query import Query


class _Events(NamedTuple):
    """Catalogue rows, times in milliseconds, and codes of types. Each is `[events]`."""

    items: np.ndarray
    times: np.ndarray
    types: np.ndarray


_NO_ITEMS = np.empty(0, np.int32)
_NO_EVENTS = _Events(_NO_ITEMS, np.empty(0, np.int64), np.empty(0, np.int8))


class History(NamedTuple):
    """A query with all its events, oldest first."""

    query: Query
    items: np.ndarray
    """`[events]`: catalogue rows."""
    times: np.ndarray
    """`[events]`: epoch milliseconds, or `NO_TIME`."""
    types: np.ndarray
    """`[events]`: the codes of the events' types."""
    rejected: np.ndarray = _NO_ITEMS
    """Items whose last event is negative. They are no part of the events."""
    notes: Sequence[str] = ()
    """What the answer should tell the caller, such as that an item was unknown."""
    about_count: int = 0
    """How many of the newest events stand for the items of the query's `about`."""
    context: tuple[int, ...] = ()
    """The codes of the user's attributes, where the model has any."""

    @classmethod
    def of(cls, items: np.ndarray, times: np.ndarray | None = None, query: Query = Query()) -> "History":
        """Make a history with one event of the first target type for each of the catalogue rows in `items`."""
        if times is None:
            times = np.full(len(items), NO_TIME)
        types = np.zeros(len(items), np.int8)
        return cls(query, items, times, types)

    @classmethod
    def stored(cls, query: Query, histories: Histories, user: int) -> "History":
        """The events of the user in this row of `histories`, and no others."""
        events = _logged(histories, user, now=None)
        history = _without_rejections(query, events, histories.meanings)
        if histories.people is None:
            return history
        (user_id,) = histories.users.take(np.array([user]))
        return history._replace(context=histories.people.context_of(user_id, query.context))

    def barred(self, types: EventTypes, repeats: bool) -> np.ndarray:
        """The rows of the user's items that an answer leaves out. What they have rejected is always among those.

        Args:
            types: What the codes of the events' types mean.
            repeats: Whether the model offers a user's items again, where the query does not say.
        """
        include_seen = self.query.include_seen
        if include_seen or (include_seen is None and repeats):
            return self.rejected
        seen = self.items
        if include_seen is None and types.has_prospects:
            # A *prospect* is an event such as a view, after which the user may still choose the item. It bars nothing.
            seen = seen[~types.is_prospect(self.types)]
        if len(self.rejected):
            return np.append(seen, self.rejected)
        return seen


class HistoryBatch(NamedTuple):
    """Several histories, with their events end to end and their options as arrays, as the later steps take them."""

    each: Sequence[History]
    """The histories one by one. `queries` has their queries."""
    queries: list[Query]
    items: Lists
    """Each history's catalogue rows."""
    times: np.ndarray
    """`[events]`, beside `items.values`."""
    types: np.ndarray
    """`[events]`, beside `items.values`."""
    options: Options
    about: dict[int, np.ndarray]
    """For each query that names a known item in `about`, by the query's number, the rows of those items."""
    contexts: np.ndarray | None
    """`[queries, attributes]`: each history's `context`, or None if none has one."""

    @classmethod
    def of(cls, each: Sequence[History]) -> "HistoryBatch":
        """Join the histories of a batch's queries, one for `each`, into arrays."""
        queries = [history.query for history in each]
        items = Lists.of([history.items for history in each], np.int32)
        times = end_to_end([history.times for history in each], np.int64)
        types = end_to_end([history.types for history in each], np.int8)
        has_history = []
        about = {}
        for number, history in enumerate(each):
            has_history.append(len(history.items) > 0)
            if history.about_count:
                about[number] = history.items[-history.about_count :].astype(np.int32)
        return cls(each, queries, items, times, types, Options.of(queries, has_history), about, _contexts_of(each))


def _contexts_of(each: Sequence[History]) -> np.ndarray | None:
    """`[queries, attributes]`: the `context` of `each` history, or None if none has one."""
    width = max(len(history.context) for history in each)
    if not width:
        return None
    return np.array([history.context or (UNKNOWN,) * width for history in each], np.int32)


def resolve(snapshot: Snapshot, query: Query, recorded: UserEvents | None = None) -> History:
    """All the events of a query, up to its `now`.

    They are its user's in the bundle, those `recorded` for the user in the store, the query's `history`, and last the
    items that it is `about`. A user's events include those of the guests who were merged into them.
    """
    bundle = snapshot.bundle
    histories = bundle.histories
    notes = list(snapshot.notes)
    now = query.moment() if histories.timed else None
    user_rows = [] if query.user is None else snapshot.rows_of(query.user)
    user = user_rows[0] if user_rows else -1  # The row -1 is that of a user whom the bundle lacks.
    events = _unforgotten(snapshot, user, now)
    for guest in user_rows[1:]:
        events = _merged(events, _unforgotten(snapshot, guest, now))
    if query.user is not None and user < 0 and recorded is None:
        notes.append(f"User {query.user!r:.60} is unknown.")

    since_training = []
    if recorded is not None:
        since_training.append(_from_store(histories, recorded, now, notes))
    if query.history:
        since_training.append(_from_query(bundle, user_rows, query, now, notes))
    if since_training:
        later_events = reduce(EventArrays.followed_by, since_training)
        events = _merged(events, _without_partial_returns(histories, user_rows, later_events))

    about_count = 0
    if query.about:  # What the user is looking at is their newest event.
        about = _from_about(bundle, query.about, events, notes)
        about_count = len(about.items)
        events = _Events._make(map(np.concatenate, zip(events, about, strict=True)))
    # The events of `about` are targets and come last, so none is dropped here, and `about_count` stays true.
    history = _without_rejections(query, events, histories.meanings, notes)
    if not (about_count or query.context or histories.people):  # Most queries have nothing more to add.
        return history
    return history._replace(about_count=about_count, context=_context(snapshot, query, notes))


def _context(snapshot: Snapshot, query: Query, notes: list[str]) -> tuple[int, ...]:
    """The codes of the user's attributes. A forgotten user has only those that the query gives. It adds to `notes`."""
    people = snapshot.bundle.histories.people
    unknown = [name for name in query.context if people is None or people.lacks(name)]
    if unknown:
        notes.append(f"The model knows no {unknown[0]!r:.40} of its users, so that part of `context` has no effect.")
    if people is None:
        return ()
    account = None if query.user is None else snapshot.account_of(query.user)
    if account is not None and snapshot.is_forgotten(account):
        account = None
    return people.context_of(account, query.context)


def _logged(histories: Histories, user: int, now: int | None) -> _Events:
    """The bundle's events of the user in this row, up to `now`."""
    if user < 0:
        return _NO_EVENTS
    items, times, types = histories.events(user)
    if now is None:
        return _Events(items, times, types)
    end = times.searchsorted(now, "right")
    return _Events(items[:end], times[:end], types[:end])


def _unforgotten(snapshot: Snapshot, user: int, now: int | None) -> _Events:
    """The bundle's events of this user up to `now`, less those of a merged guest who has since been forgotten."""
    histories = snapshot.bundle.histories
    events = _logged(histories, user, now)
    if histories.guests is None or user < 0:
        return events
    # For each event of the bundle, `guests.rows` has the guest that it came from, or a number below 0 if none.
    start = histories.offsets[user]
    guest_rows = histories.guests.rows[start : start + len(events.items)]
    rows = np.unique(guest_rows[guest_rows >= 0])
    is_forgotten = [snapshot.is_forgotten(guest) for guest in histories.guests.ids.take(rows)]
    if not any(is_forgotten):
        return events
    is_kept = ~np.isin(guest_rows, rows[is_forgotten])
    return _Events._make(column[is_kept] for column in events)


def _from_store(histories: Histories, recorded: UserEvents, now: int | None, notes: list[str]) -> EventArrays:
    """The recorded events that the bundle lacks. It adds to `notes`."""
    if recorded.skipped:
        total = recorded.skipped + len(recorded.placed.items)
        notes.append(f"Skipped {recorded.skipped} of {total} recorded events, of an unknown item.")
    events = recorded.until(now, histories.first_negative)
    in_bundle = events.in_bundle
    if not histories.timed:
        events = events._replace(times=np.full(len(in_bundle), NO_TIME))
        if in_bundle.any():
            # Without times, choosing an item again looks like a copy of the bundle's event. After a rejection it has
            # to be kept all the same, since it takes the rejection back.
            rejected_items = events.items[events.types >= histories.first_negative]
            in_bundle = in_bundle & ~np.isin(events.items, rejected_items)
    if in_bundle.any():
        return events.take(~in_bundle)
    return events


def _from_query(bundle: Bundle, user_rows: list[int], query: Query, now: int | None, notes: list[str]) -> EventArrays:
    """The events of the query's `history` whose items are known. It adds to `notes`.

    An event with a time is left out if it is after `now`, or if the bundle has it under one of the `user_rows`.
    """
    histories = bundle.histories
    item_ids, moments, type_names, quantities = zip(*query.events(), strict=True)
    count = len(item_ids)
    times = np.array([NO_TIME if moment is None else moment for moment in moments])
    kinds = list(zip(type_names, quantities, strict=True))
    events = placed_for_user(bundle, user_rows, item_ids, times, kinds)

    kept = events.items >= 0
    if not kept.all():
        notes.append(f"Skipped {np.sum(~kept)} unknown of {count} history items.")
    for name in sorted(set(type_names)):
        if histories.meanings.from_column and not histories.meanings.knows(name):
            notes.append(histories.meanings.note_on(name))
    if now is not None:
        too_late = times > now
        if too_late.any():
            notes.append(f"Skipped {too_late.sum()} of {count} history items, which are later than `now`.")
            kept &= ~too_late
    if histories.timed:
        is_copy = events.in_bundle & (times != NO_TIME)
        kept &= ~is_copy
    if kept.all():
        return events
    return events.take(kept)


def _from_about(bundle: Bundle, item_ids: list[str], earlier: _Events, notes: list[str]) -> _Events:
    """One event for each of these items that is known, at the time of the last `earlier` one. It adds to `notes`."""
    rows = [row for row in bundle.catalogue.ids.find(item_ids).tolist() if row >= 0]
    if len(rows) < len(item_ids):
        notes.append(f"Skipped {len(item_ids) - len(rows)} unknown of the {len(item_ids)} items of `about`.")
    time = earlier.times.item(-1) if len(earlier.times) else NO_TIME
    return _Events(np.array(rows, np.int32), np.array([time] * len(rows), np.int64), np.zeros(len(rows), np.int8))


def _without_partial_returns(histories: Histories, user_rows: list[int], events: EventArrays) -> _Events:
    """A user's `events` since training, less the returns after which they still have some of the item."""
    # An event's `units` are how many more of the item the user has after it.
    has_returns = np.count_nonzero(events.units < 0) > 0
    if has_returns:
        is_partial = partial_returns(histories, user_rows, events.items, events.times, events.units)
        events = events.take(~is_partial)
    return _Events(events.items, events.times, events.types)


def _merged(events: _Events, more: _Events) -> _Events:
    """`events` and `more` together, in order of time. Among events of one time, those of `more` come last."""
    items = np.concatenate([events.items, more.items])
    times = np.concatenate([events.times, more.times])
    types = np.concatenate([events.types, more.types])
    has_time = times != NO_TIME
    if 0 < np.count_nonzero(has_time) < len(times):
        # An event without a time gets the latest time before it, or else that of the first event that has a time.
        # `NO_TIME` is less than any time.
        newest_so_far = np.maximum.accumulate(times)
        times = np.where(has_time, times, newest_so_far)
        times[times == NO_TIME] = times[has_time][0]
    order = times.argsort(kind="stable")
    return _Events(items[order], times[order], types[order])


def _without_rejections(query: Query, events: _Events, meanings: EventTypes, notes: Sequence[str] = ()) -> History:
    """The history of the positive events, less those of the items that the user went on to reject."""
    items, times, types = events
    # The first test is a shortcut: most logs have only the type 0, and counting is quicker than `max`.
    all_positive = np.count_nonzero(types) == 0 or types.max() < meanings.first_negative
    if all_positive:
        return History(query, items, times, types, _NO_ITEMS, notes)
    rejected = meanings.rejected(items, types)
    kept = ~rejected & (types < meanings.first_negative)
    return History(query, items[kept], times[kept], types[kept], items[rejected], notes)
