"""A query's look at the store. It goes on without the store if it must.

Each look reads the store's marks and the queries' users' own events. A `Follower` takes in the rest, which is the
updates of items and everyone's events, and its result so far is a `Followed`. The store's `Versions` say how far it has
come: how many writes of changes it has had, and the number of its last event.

A `survey` is a function that runs sample queries to find the lift of a new item. It is only passed on here.
"""

import logging
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from retrieval.errors import StoreError
from retrieval.live.follower import Followed, Follower
from retrieval.live.keeping_up import KeepingUp, Need
from retrieval.live.past import LATER_FIT, is_within_log, present_at
from retrieval.live.placing import Survey
from retrieval.live.snapshot import Snapshot
from retrieval.live.user_events import KeptUsers, UserEvents, with_events
from retrieval.live.withdrawals import Withdrawals
from retrieval.model.bundle import Bundle
from retrieval.store.backend import PAGE, Backend, Event, Versions, events_of
from retrieval.store.hidden import Hidden, falls_short
from retrieval.store.opening import NO_STORE, describe, open_backend
from retrieval.store.pairing import Pairing
from retrieval.support.plain import plain_id

_LOG = logging.getLogger(__name__)
# A failure that took this many seconds is a slow one. The store is then left alone for `_PAUSE_FACTOR` times as long as
# the failure took, and for `_LONGEST_PAUSE` seconds at most.
_SLOW = 0.1
_PAUSE_FACTOR = 10
_LONGEST_PAUSE = 5.0


class Look(NamedTuple):
    """What some queries read."""

    snapshot: Snapshot
    events: dict[str, UserEvents]
    """The recorded events of each of the queries' users who has any, by plain id."""


class _Past(NamedTuple):
    """What `followed` came to without the events after the time `now`."""

    followed: Followed
    now: int
    as_of_then: Followed


class Live:
    """A store laid over a bundle. Threads can share it.

    `pairing` is told whether the store has been written to, and whether it hides anything.
    """

    def __init__(self, bundle: Bundle, backend: Backend, pairing: Pairing) -> None:
        self.backend = backend
        self._base = bundle
        self._pairing = pairing
        self._keeping_up = KeepingUp(bundle, backend)
        """Holds the follower, and decides on which thread it catches up."""
        self._kept = KeptUsers()
        """A cache of the events of users who have many, so that only their later ones are read."""
        self._marking = threading.Lock()
        """Held while `_hidden` and `_withdrawals` change, and while a snapshot is made of them."""
        self._hidden = Hidden()
        """The store's marks, as last read."""
        self._withdrawals = Withdrawals(bundle)
        """The withdrawn items among those marks, as rows."""
        self._last_seen = Versions()
        """The store's versions at the last look. If the next look finds lower ones, it has lost writes."""
        self._last_past: _Past | None = None
        self._fault = ""
        """Why the store could not be read, the last time that it could not."""
        self._resume_at = 0.0
        """After a slow failure, the store is not asked before this time of `time.monotonic`."""

    def look(self, users: Sequence[str], survey: Survey, *, timely: bool = False, now: int | None = None) -> Look:
        """The snapshot, and the recorded events of these users.

        `timely` says that the clock or the trends are needed. With a `now`, the snapshot has no later event.
        """
        started = time.monotonic()
        if started >= self._resume_at:
            try:
                return self._look(list(dict.fromkeys(map(plain_id, users))), survey, timely, now)
            except StoreError as error:
                self._fault = str(error)
                took = time.monotonic() - started
                if took > _SLOW:
                    self._resume_at = time.monotonic() + min(_PAUSE_FACTOR * took, _LONGEST_PAUSE)
        # The store is out of reach. Answer from what is known of it, without the users' recorded events.
        self._follow_marks(None, self._last_seen)
        return Look(replace(self._snapshot(self._keeping_up.follower, survey, now), fault=self._fault), {})

    def warm(self, survey: Survey) -> None:
        """Make ready to serve: from now on no query waits for a large write, nor for the first new item."""
        try:
            need = self._need(survey, timely=True)
        except StoreError:
            need = Need(Versions(), self._hidden, survey, timely=True)
        self._keeping_up.start_serving(need)

    def catch_up(self, survey: Survey, *, timely: bool) -> None:
        """Take in a write of this process, so that no query has to. Before the first look at the store, do nothing."""
        has_looked = self._hidden.position is not None
        if has_looked:
            with suppress(StoreError):
                self._keeping_up.for_writer(self._need(survey, timely))

    def other_users(self) -> list[str]:
        """The users who have a recorded event, and no history in the bundle that is served."""
        hidden = self._hidden
        try:
            users = [user for user in self.backend.users() if ("forgotten", user) not in hidden.unconfirmed]
        except StoreError:
            return []
        rows = self._base.histories.users.find(users).tolist()
        return [user for user, row in zip(users, rows, strict=True) if row < 0 or hidden.hides("forgotten", user)]

    def newest_events(self, count: int) -> list[Event]:
        """Those of the last `count` events to arrive that the store still has."""
        versions, _ = self.backend.look()
        events: list[Event] = []
        last = max(versions.events - count, 0)
        while last < versions.events:
            page = self.backend.events_after(last, PAGE)
            if not page:
                break
            events += page
            last = page[-1].number
        return events

    def folded(self) -> Bundle:
        """The bundle with the store's updates and new items as of the last look, copied into arrays of its own."""
        return self._keeping_up.follower.settled()

    def _need(self, survey: Survey, timely: bool) -> Need:
        """Look at the store and take in its marks. Returns what the follower must be brought up to."""
        seen_before = self._last_seen
        versions, _ = self.backend.look()
        return Need(versions, self._follow_marks(versions, seen_before), survey, timely)

    def _look(self, users: list[str], survey: Survey, timely: bool, now: int | None) -> Look:
        """Do the work of `look` for distinct `users`, given by their plain ids. Raises if the store is out of reach."""
        seen_before = self._last_seen
        labels = [self._label(user, self._hidden, self._keeping_up.follower) for user in users]
        kept = [self._kept.get(user, label) for user, label in zip(users, labels, strict=True)]
        versions, pages = self.backend.look(users, [events.last if events else 0 for events in kept])
        hidden = self._follow_marks(versions, seen_before)
        self._keeping_up.for_query(Need(versions, hidden, survey, timely))
        follower = self._keeping_up.follower
        snapshot = self._snapshot(follower, survey, now)

        events_of_users = {}
        for user, label_then, before, page in zip(users, labels, kept, pages, strict=True):
            label = self._label(user, snapshot.hidden, follower)
            # The `page` has only the events after the cached ones, `before`. If this look has made those invalid, all
            # of the user's events are read again.
            if (before or page) and (label != label_then or _is_outdated(before, snapshot.bundle)):
                before = None
                unread = events_of(self.backend, user)
            else:
                unread = events_of(self.backend, user, page)
            other_ids = [name for name in snapshot.hidden.merges.ids_of(user) if name != user]
            if other_ids:
                # The other ids are those of the same person, by merges.
                unread = self._with_events_of(other_ids, unread, before.last if before else 0, versions.events)
            events = _placed(user, snapshot, before, unread)
            if events is None:
                continue
            events_of_users[user] = events
            # Nothing is cached during a fault, since a store that has lost events uses their numbers again.
            if events is not before and snapshot.fault is None:
                self._kept.keep(user, label, events)
        return Look(snapshot, events_of_users)

    def _label(self, user: str, hidden: Hidden, follower: Follower) -> Hashable:
        """What a user's cached events are kept under. While it stays the same, those events and their rows hold."""
        forgotten_at_by_id = tuple((name, hidden.forgotten_at(name)) for name in hidden.merges.ids_of(user))
        return hidden.edition, hidden.went_back, forgotten_at_by_id, follower.edition

    def _with_events_of(self, ids: list[str], events: list[Event], after: int, last: int) -> list[Event]:
        """A user's `events` and those of their other `ids`, in order, with numbers above `after` and up to `last`.

        The ids are read one after another. Without `last`, a later event of one could hide an earlier one of another
        from the next query, which reads on from the highest number.
        """
        _, first_pages = self.backend.look(ids, [after] * len(ids))
        everyones = list(events)
        for name, page in zip(ids, first_pages, strict=True):
            everyones += events_of(self.backend, name, page)
        # Events sort by their first field, the number.
        return sorted(event for event in everyones if event.number <= last)

    def _follow_marks(self, versions: Versions | None, seen_before: Versions) -> Hidden:
        """Bring the marks up to a store at these versions, which was at `seen_before` when it was last asked.

        Without `versions` the store is out of reach, and only this machine's journal of it is read.
        """
        went_back = versions is not None and falls_short(versions, seen_before)
        self._last_seen = versions or seen_before
        hidden = self._hidden
        if not went_back and hidden.is_current(self.backend, versions):
            return hidden
        while True:
            # The store is read with no lock held, so that a slow read holds up no other query.
            before = self._hidden
            hidden, marks = before.caught_up(self.backend, reachable=versions is not None)
            if went_back:
                hidden = replace(hidden, went_back=True)
            with self._marking:
                if self._hidden is before:  # Otherwise another thread has moved on, and the read starts from there.
                    self._withdrawals.take(marks)
                    self._hidden = hidden
                    break
        loss = hidden.loss(self.backend)
        if loss is not None and before.loss(self.backend) is None:
            _LOG.warning(loss)
        if versions is not None:
            self._pairing.note(has_content=bool(versions.id), hides=hidden.hides_anything)
        return hidden

    def _snapshot(self, follower: Follower, survey: Survey, now: int | None) -> Snapshot:
        """The snapshot of what the `follower` has taken in and of the marks, without any event after `now`."""
        followed = follower.followed
        within_log = is_within_log(self._base, now)
        whole = followed.items.bundle
        if now is not None and (within_log or now < followed.latest):
            followed = self._past(followed, now, lambda: follower.as_of(now, self._hidden, survey))
        with self._marking:
            hidden = self._hidden
            present = self._withdrawals.present(followed.items)
        fault = hidden.loss(self.backend) or self._keeping_up.fault
        snapshot = Snapshot(followed.items.bundle, present, hidden, followed.recent, fault)
        # Items that the log first had after `now` are left out, and a note warns that the fit has seen later events.
        if now is not None and within_log:
            return replace(snapshot, present=present_at(whole, present, now), notes=(LATER_FIT,))
        return snapshot

    def _past(self, followed: Followed, now: int, work_out: Callable[[], Followed]) -> Followed:
        """`followed` as of the time `now`, from `work_out`. The last is kept, since a backtest asks for it often."""
        last = self._last_past
        if last is None or last.followed is not followed or last.now != now:
            last = _Past(followed, now, work_out())
            self._last_past = last
        return last.as_of_then


def _placed(user: str, snapshot: Snapshot, before: UserEvents | None, events: list[Event]) -> UserEvents | None:
    """A user's cached events `before`, followed by these later `events` as rows of the snapshot's catalogue.

    An event that arrived before its user was forgotten is left out. Returns None if the user has no event at all.
    """
    if not events:
        return before
    hidden = snapshot.hidden
    if any(hidden.hides("forgotten", name) for name in hidden.merges.ids_of(user)):
        # A store that has lost writes may have brought back what was erased.
        events = [event for event in events if event.arrived > hidden.forgotten_at(event.user)]
    return with_events(snapshot.bundle, snapshot.rows_of(user), before, events)


def _is_outdated(events: UserEvents | None, bundle: Bundle) -> bool:
    """Whether a user's cached `events` must be read again, because the bundle has another catalogue now.

    They must if the catalogue has shrunk, or has gained one of the items that were unknown when they were read.
    """
    if events is None or events.catalogue_size == len(bundle.catalogue):
        return False
    if events.catalogue_size > len(bundle.catalogue):
        return True
    return bool((bundle.catalogue.ids.find(list(events.unknown_items)) >= 0).any())


def open_live(bundle: Bundle, location: str, folder: Path | None = None) -> Live | None:
    """The store at this location laid over a bundle, or None for the location `none`.

    Given the `folder` in which the user keeps the bundle, the store is noted there.
    """
    if _LOG.isEnabledFor(logging.INFO):
        _LOG.info("Bundle %s is served with %s", bundle.id, describe(location))
    if location == NO_STORE:
        return None
    backend = open_backend(location)
    pairing = Pairing(folder, backend, bundle.histories.event_types)
    pairing.note(has_content=False, hides=False)  # A writer may need the types before the first query.
    return Live(bundle, backend, pairing)
