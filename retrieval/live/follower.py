"""Taking in a store's updates of items and everyone's events, a step at a time.

A *new* item is one that the store has and the bundle lacks. To *place* it is to give it a vector. That is made from its
*prior*, which is the vector that its own fields give, and from a *context* for each of its first users, which sums up
the other items that the user had.

A *liking* is a recorded event that is not negative and that the bundle lacks. The *tally* counts the likings among the
store's newest events, which are its *window*. They move the clock and the trends, and give new items their first users.

Three arguments recur. `hidden` has the store's marks. `survey` is a function that runs sample queries to find the lift
of a new item. `pace` is a budget of work: it raises `TooMuch` before a step that it cannot cover, and the constants
`UPDATE`, `PLACING`, `RECOUNTING` and `COPYING` are the costs of steps.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from rpds import HashTrieMap

from retrieval.kernels import NO_TIME
from retrieval.live.edits import in_order
from retrieval.live.items import Items
from retrieval.live.naming import Row
from retrieval.live.pace import COPYING, PLACING, RECOUNTING, UPDATE, Pace
from retrieval.live.past import bundle_until, is_within_log
from retrieval.live.placing import Placer, Survey
from retrieval.live.snapshot import Recent
from retrieval.live.tally import Likings, Tally, code_for, joined, likings_of, window_start
from retrieval.live.user_events import held_as_merged
from retrieval.model.bundle import Bundle
from retrieval.store.backend import NO_LIMIT, Backend, Change, Versions, events_of
from retrieval.store.hidden import Hidden


@dataclass(frozen=True)
class Followed:
    """What a follower has made of the store so far. It never changes."""

    items: Items
    """The bundle, with the updated and the new items laid over it."""
    priors: HashTrieMap[str, np.ndarray]
    """The vectors that their fields alone give the new items."""
    recent: Recent | None = None
    """The clock and the trends after the likings. None before the first liking, or if the bundle has no times."""
    likings: tuple[Likings, ...] = ()
    """The recorded events that have been counted, in a few arrays."""
    latest: int = NO_TIME
    """The time of the latest of the `likings`."""


class Follower:
    """Takes in a store's updates and events. One thread may use it at a time, and any may read `followed`.

    A step that fails leaves `followed` as it was, and is taken again by the next call.
    """

    def __init__(self, base: Bundle, store: Backend, placer: Placer, hidden: Hidden) -> None:
        self.followed = Followed(Items.of(base), HashTrieMap())
        self.edition = hidden.edition
        """The store's edition at the start. Once that changes, a new follower must take over, as data may be gone."""
        self._base = base
        self._store = store
        self._placer = placer
        # The work goes on in these three, and `_publish` copies their state to `followed`.
        self._items = self.followed.items
        self._priors = self.followed.priors
        self._tally = Tally(base)
        # How far the store has been read: its versions at the last read of changes, and the number of the last event.
        self._changes_read = Versions()
        self._events_read = 0
        # The tally has only events with higher numbers than this.
        self._window_start = 0
        self._unplaced: set[str] = set()
        """The new items whose vectors are out of date."""
        self._contexts: dict[int, np.ndarray | None] = {}
        """By the number of an event on a new item, its user's context. None if they had no other known item."""

    def events_behind(self, versions: Versions) -> int:
        """About how many events this follower has yet to read, of a store at these versions."""
        return max(versions.events - max(self._events_read, window_start(versions.events)), 0)

    def is_current(self, versions: Versions, *, timely: bool) -> bool:
        """Whether `advance` has nothing to do."""
        # Every write of marks or updates gives the store a new stamp.
        if versions.stamp != self._changes_read.stamp or self._unplaced or self.followed.items is not self._items:
            return False
        return not (self._wants_events(timely) and self.events_behind(versions))

    def advance(self, versions: Versions, hidden: Hidden, survey: Survey, pace: Pace, *, timely: bool) -> None:
        """Catch up with a store at these versions.

        Everyone's events are read only if there are new items, or if `timely` says that the clock or the trends are
        needed.
        """
        if versions.stamp != self._changes_read.stamp:
            self._take_changes(pace)
            self._publish(hidden, survey, pace)  # Queries then see the updates, even if the events are too many.
        if self._wants_events(timely):
            self._take_events(versions.events, hidden, pace)
        self._publish(hidden, survey, pace)

    def as_of(self, now: int, hidden: Hidden, survey: Survey) -> Followed:
        """What `followed` would be without the events after this time. Any thread may ask."""
        followed = self.followed
        # A second follower counts the earlier likings only, and places again the new items that have a later one.
        past = Follower(self._base, self._store, self._placer, hidden)
        past._items = followed.items
        past._priors = followed.priors
        past._contexts = self._contexts
        if is_within_log(self._base, now):
            past._items = replace(followed.items, bundle=bundle_until(followed.items.bundle, now))
        likings = joined(followed.likings)
        is_later = likings["time"] > now
        past._recount(likings[~is_later])
        moved = past._tally.rows_of_new_items(likings[is_later])
        past._unplaced = {followed.items.edits.ids[row] for row in moved}
        past._publish(hidden, survey, Pace())
        return past.followed

    def settled(self) -> Bundle:
        """The updated bundle, copied into arrays of its own.

        Of the new items, it has those that may be recommended and have a vector from their fields or from their users.
        """
        items = self._items
        if items.bundle is self._base:
            return self._base
        placed = []
        for row, item in sorted(items.edits.ids.items()):
            if items.listed.holds(np.array(row)) and (item in self._priors or self._contexts_of(row)):
                placed.append(item)
        return items.settled(placed)

    def _wants_events(self, timely: bool) -> bool:
        """Whether everyone's events must be read: for the clock and the trends, or for the users of a new item."""
        return timely or len(self._items.edits.rows) > 0

    def _take_changes(self, pace: Pace) -> None:
        """Take in the updates of items, and the forgotten users, that the store has gained since the last call."""
        most = pace.most(UPDATE)
        # One update more than the budget allows is enough to make the pace raise `TooMuch`.
        limit = NO_LIMIT if most is None else most + 1
        updates = self._store.changes(self._changes_read, ["item"], limit)
        if updates.changes:
            self._take_updates(in_order(updates.changes), pace)
        # While no liking has been counted, a forgotten user leaves nothing to take out.
        if self._tally.parts:
            self._forget(self._store.changes(self._changes_read, ["forgotten"]).changes, pace)
        self._changes_read = updates.versions

    def _take_updates(self, updates: Sequence[Change], pace: Pace) -> None:
        """Lay these updates over the items, and note that the new items among them must be placed."""
        if self._items.needs_room(updates):
            self._make_room(len(updates), pace)
        items = self._items
        new_items: dict[str, Row] = {}
        for some in pace.parts(updates, UPDATE):
            items, touched = items.with_updates(some)
            new_items |= touched
        if new_items:
            items = items.described(new_items, self._traits_of(items, new_items, pace))
            self._priors = self._priors_with(items, new_items, pace)
            self._tally.add_items({item: items.edits.rows[item] for item in new_items})
            self._unplaced.update(new_items)
        self._items = items

    def _make_room(self, more: int, pace: Pace) -> None:
        """Give the bundle spare rows for at least `more` further items, and count the likings again for it."""
        size = len(self._base.histories.items) + len(self._base.catalogue)
        pace.spend(COPYING * size + RECOUNTING * self._count_of_likings())
        items = self._items.with_room(more)
        items.bundle.counts.by_popularity, items.bundle.signals  # noqa: B018  Cached now, so that no query waits.
        self._items = items
        self._recount(joined(self._tally.parts))

    def _traits_of(self, items: Items, new_items: Mapping[str, Row], pace: Pace) -> np.ndarray | None:
        """The codes of the traits of each of the `new_items`. None if the model has no traits."""
        traits = self._base.traits
        if traits is None:
            return None
        parts = pace.parts(list(new_items.items()), UPDATE)
        return np.concatenate([traits.encoder.encode(items.edits.naming.described(dict(some))) for some in parts])

    def _priors_with(self, items: Items, new_items: Mapping[str, Row], pace: Pace) -> HashTrieMap[str, np.ndarray]:
        """The priors, with those of these new items brought up to date.

        An item's prior is computed again only if the fields that the model reads have changed.
        """
        naming = items.edits.naming
        stale = []
        for item, row in new_items.items():
            before = self._items.edits.new.get(item)
            if before is None or self._placer.what_is_read(naming, before) != self._placer.what_is_read(naming, row):
                stale.append(item)
        priors = self._priors
        for some in pace.parts(stale, self._placer.cost_of_prior):
            for item in some:
                priors = priors.discard(item)
            priors = priors.update(self._placer.priors(items, {item: new_items[item] for item in some}))
        return priors

    def _forget(self, marks: Sequence[Change], pace: Pace) -> None:
        """Take out of the tally the likings that had arrived by the time that these marks forgot their users."""
        times = {code_for(mark.key): mark.time for mark in marks}
        if not times or not self._tally.has_any_of(times):
            return
        pace.spend(RECOUNTING * self._count_of_likings())
        likings = joined(self._tally.parts)
        theirs = np.flatnonzero(np.isin(likings["user"], list(times)))
        forgotten_at = np.array([times[user] for user in likings["user"][theirs].tolist()])
        erased = theirs[likings["arrived"][theirs] <= forgotten_at]
        self._recount(np.delete(likings, erased))

    def _take_events(self, last: int, hidden: Hidden, pace: Pace) -> None:
        """Count the store's events up to the number `last`, and drop those that are no longer among the newest."""
        start = window_start(last)
        if start > self._window_start:
            pace.spend(RECOUNTING * self._count_of_likings())
            likings = joined(self._tally.parts)
            self._recount(likings[likings["number"] > start])
            self._window_start = start
        reached = max(self._events_read, start)
        # Reading and counting one event is the unit of work.
        pace.spend(last - reached)
        parts = []
        while reached < last:
            events = self._store.events_after(reached, pace.part_size())
            reached = events[-1].number if events else last
            # A store that has lost writes may have brought back what was erased.
            forgotten_at = {user: hidden.forgotten_at(user) for user in {event.user for event in events}}
            events = [event for event in events if event.arrived > forgotten_at[event.user]]
            # A fit may have taken in a guest's event under the id that the guest was merged into.
            in_bundle_as_merged = held_as_merged(self._base, events, hidden)
            events = list(compress(events, ~in_bundle_as_merged))
            parts.append(likings_of(self._base, events))
        gained = self._tally.add(joined(parts))
        self._unplaced.update(self._items.edits.ids[row] for row in gained)
        self._events_read = reached

    def _recount(self, likings: Likings) -> None:
        """Begin a new tally of these likings. A new item whose first users have changed will need another vector."""
        before = self._tally.first_users
        tally = Tally(self._items.bundle)
        tally.add_items(self._items.edits.rows)
        tally.add(likings)
        for row in before.keys() | tally.first_users.keys():
            if before.get(row) != tally.first_users.get(row):
                self._unplaced.add(self._items.edits.ids[row])
        self._tally = tally

    def _publish(self, hidden: Hidden, survey: Survey, pace: Pace) -> None:
        """Bring the new items' vectors up to date, and let queries see the result."""
        if self._unplaced:
            self._place(sorted(self._unplaced), hidden, survey, pace)
            self._unplaced = set()
        tally = self._tally
        self.followed = Followed(self._items, self._priors, tally.recent, tally.parts, tally.latest)

    def _place(self, ids: list[str], hidden: Hidden, survey: Survey, pace: Pace) -> None:
        """Give these new items their vectors, and decide which of them may be recommended."""
        edits = self._items.edits
        first_users = self._tally.first_users
        numbers = [number for item in ids for number in first_users.get(edits.rows[item], {}).values()]
        # Each number is that of a first user's first event on the item.
        for some in pace.parts([number for number in numbers if number not in self._contexts], PLACING):
            self._find_contexts(some, hidden)
        vectors = []
        listed = []
        for part in pace.parts(ids, UPDATE):
            for item in part:
                row = edits.rows[item]
                vectors.append(self._placer.vector(self._priors.get(item), self._contexts_of(row), survey))
                listed.append(row in first_users or self._placer.is_an_item(edits.new[item]))
        self._items = self._items.with_vectors(ids, np.array(vectors), np.array(listed))

    def _find_contexts(self, numbers: Iterable[int], hidden: Hidden) -> None:
        """Work out the context of each of the events with these numbers, and keep it in `_contexts`."""
        contexts: dict[int, np.ndarray | None] = dict.fromkeys(numbers)
        events = self._store.events_at(list(contexts))
        users = list({event.user for event in events})
        _, first_pages = self._store.look(users)
        recorded = {user: events_of(self._store, user, page) for user, page in zip(users, first_pages, strict=True)}
        for event in events:
            owner = -1 if hidden.hides("forgotten", event.user) else self._base.histories.users.row(event.user)
            contexts[event.number] = self._placer.context(owner, event, recorded[event.user])
        self._contexts.update(contexts)

    def _contexts_of(self, row: int) -> list[np.ndarray]:
        """The contexts of the first users of the new item at this row, for those users who have one."""
        contexts = (self._contexts[number] for number in self._tally.first_users.get(row, {}).values())
        return [context for context in contexts if context is not None]

    def _count_of_likings(self) -> int:
        return sum(map(len, self._tally.parts))
