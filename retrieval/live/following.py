"""Following a store. Every query takes a look, and goes on without the store if it must."""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from retrieval.bundle import Bundle
from retrieval.catalogue import ItemSet
from retrieval.errors import StoreError
from retrieval.live.items import Items
from retrieval.live.placing import Choices, Placer, Survey
from retrieval.live.recorded import Placed, Tally, owners_of, pages_after, place
from retrieval.query import Query, plain_id
from retrieval.snapshot import Snapshot
from retrieval.store.backend import Backend, Change, Stored, Versions, wall_clock
from retrieval.store.known import Known, News
from retrieval.store.opening import NO_STORE, describe, open_backend
from retrieval.wire import batched

_LOG = logging.getLogger(__name__)
# After a slow failure the store is left alone for ten times as long as that took, up to some seconds.
_SLOW, _PAUSE, _LONGEST_PAUSE = 0.1, 10, 5.0
# The events of so many users are kept, of those who have at least so many. Only their new ones are read.
_USERS_KEPT, _WORTH_KEEPING = 2000, 32


class _Own(NamedTuple):
    """A user's events up to number `last`, as they were read while the user's `mark` was the latest."""

    placed: Placed
    last: int
    mark: Change | None
    items: int
    """How many new items there were. An event on an unknown one may count once there are more."""


@dataclass
class _Followed:
    """All that has been made of the store, since it last had to be read from its start."""

    snapshot: Snapshot
    events: int = 0
    """The number of the last event in the tally."""
    tally: Tally | None = None
    users: OrderedDict[str, _Own] = field(default_factory=OrderedDict)
    updates: list[Change] = field(default_factory=list)
    """Of items. They have been read, and are yet to be applied."""
    items: Items | None = None
    choices: Choices = field(default_factory=Choices)

    @property
    def new_items(self) -> int:
        return 0 if self.items is None else len(self.items.edits.found)

    def count(self, events: Sequence[Stored], placed: Placed, weight: float) -> None:
        if self.snapshot.bundle.histories.timed:
            self.tally = self.tally or Tally(self.snapshot.bundle)
            self.tally.add(events, placed, weight)
            self.snapshot = replace(self.snapshot, recent=self.tally.recent)

    def kept(self, user: str, mark: Change | None) -> _Own | None:
        # A store that has lost events uses their numbers again.
        own = None if self.snapshot.fault else self.users.get(user)
        return own if own and own.mark == mark and (own.items == self.new_items or not own.placed.skipped) else None


@dataclass(frozen=True)
class _Forgotten:
    known: Known

    def __contains__(self, user: object) -> bool:
        return self.known.hiding("forgotten", plain_id(user)) is not None


class Live:
    """Threads can share it. Each reads the store for itself, and they take turns only to apply what they have read."""

    def __init__(self, bundle: Bundle, backend: Backend) -> None:
        self.backend, self._bundle, self._known = backend, bundle, Known(backend)
        self._followed, self._applying, self._taking = self._afresh(), threading.Lock(), False
        self._placer, self._fault, self._resume = Placer(bundle), "", 0.0

    def look(
        self, users: Sequence[str | None], survey: Survey, *, timely: bool = False
    ) -> tuple[Snapshot, list[Placed | None]]:
        """The snapshot, and each user's events. Everyone's are read only if `timely`, or for new items."""
        if (start := time.monotonic()) >= self._resume:
            try:
                snapshot, own = self._look([plain_id(user) for user in users if user is not None], survey, timely)
                return snapshot, [None if user is None else own.get(plain_id(user)) for user in users]
            except StoreError as error:
                self._fault, took = str(error), time.monotonic() - start
                self._resume = start + took + min(_PAUSE * took, _LONGEST_PAUSE) * (took > _SLOW)
        self._follow_changes(None)
        return replace(self._followed.snapshot, fault=self._fault), [None] * len(users)

    def warm(self) -> None:
        """Load the kernels that the first recorded event would otherwise wait for."""
        events = [(0, "", "", 0, "")]
        placed = place(self._bundle, events, np.array([-1]))
        if self._bundle.histories.timed:
            Tally(self._bundle).add(events, placed, 1.0)

    def needs_time(self, queries: Sequence[Query]) -> bool:
        wanted = self._bundle.plan.ranker is not None or any(query.max_age is not None for query in queries)
        return wanted and self._bundle.histories.timed

    def other_users(self) -> list[str]:
        """Those with a recorded event, and no history in the bundle that is served."""
        try:
            users = [user for user in self.backend.users() if ("forgotten", user) not in self._known.lost]
        except StoreError:
            return []
        rows, forgotten = self._bundle.histories.users.find(users).tolist(), _Forgotten(self._known)
        return [user for user, row in zip(users, rows, strict=True) if row < 0 or user in forgotten]

    def folded(self) -> Bundle:
        """The bundle as of the last look, in arrays of its own and without the items that have yet to be placed."""
        with self._applying:
            if (items := self._followed.items) is None:
                return self._bundle
            contexts = self._followed.choices.contexts
            return items.settled([item for item in items.edits.found if item in contexts or self._placer.knows(item)])

    def _look(self, users: list[str], survey: Survey, timely: bool) -> tuple[Snapshot, dict[str, Placed]]:
        while True:
            followed, marks = self._followed, self._marks(users)
            kept = [followed.kept(user, mark) for user, mark in marks]
            versions, found = self.backend.look(users, [own.last if own else 0 for own in kept])
            self._follow_changes(versions)
            if self._followed.updates:
                self._follow_items(survey)
            stale = any(own and not followed.kept(*marked) for own, marked in zip(kept, marks, strict=True))
            # Otherwise the events that were read may be from before an erasure.
            if followed is self._followed and marks == self._marks(users) and not stale:
                break
        if (timely or followed.new_items) and followed.events < versions.events:
            self._follow_events(followed, versions.events)
        if followed.choices.unplaced:
            self._follow_choices(followed, survey)
        placed = (self._placed(followed, *given) for given in zip(marks, kept, found, strict=True))
        own = {user: events for user, events in zip(users, placed, strict=True) if events is not None}
        return followed.snapshot, own

    def _marks(self, users: list[str]) -> list[tuple[str, Change | None]]:
        return [(user, self._known.hiding("forgotten", user)) for user in users]

    def _placed(
        self, followed: _Followed, marked: tuple[str, Change | None], kept: _Own | None, events: list[Stored]
    ) -> Placed | None:
        (user, mark), count, bundle = marked, followed.new_items, followed.snapshot.bundle
        if mark is not None and mark[:2] in self._known.lost:  # The store has brought back what was erased.
            events = [event for event in events if 0 <= mark.time <= event[3] <= wall_clock()]
        if not events:
            return kept and kept.placed
        placed = place(bundle, events, np.full(len(events), -1 if mark else bundle.histories.users.row(user)))
        placed = kept.placed.followed_by(placed) if kept else placed
        if len(placed.items) >= _WORTH_KEEPING:
            followed.users.pop(user, None)
            followed.users[user] = _Own(placed, events[-1][0], mark, count)
            if len(followed.users) > _USERS_KEPT:
                followed.users.popitem(last=False)
        return placed

    def _afresh(self) -> _Followed:
        return _Followed(replace(Snapshot.of(self._bundle), forgotten=_Forgotten(self._known)))

    def _follow_changes(self, versions: Versions | None) -> None:
        """Without `versions` the store is out of reach, and only this machine's journal of it is read."""
        while not self._known.is_current(versions):
            news = self._known.fetch(reachable=versions is not None)
            with self._applying:
                taken = self._take(news)
            if news.fault is not None:
                raise StoreError(news.fault)
            if taken:
                return
        if self._taking:  # What is known has yet to reach the snapshot.
            with self._applying:
                pass

    def _take(self, news: News) -> bool:
        self._taking = True
        try:
            if (touched := self._known.take(news)) is None:
                return False
            followed = self._afresh() if news.changes and news.changes.whole else self._followed
            self._mark(followed, (key for kind, key in touched if kind == "withdrawn"))
            followed.updates += [own for own in news.changes.changes if own.kind == "item"] if news.changes else []
            if (loss := self._known.loss) and not self._followed.snapshot.fault:
                _LOG.warning(loss)
            followed.snapshot, self._followed = replace(followed.snapshot, fault=loss), followed
            return True
        finally:
            self._taking = False

    def _mark(self, followed: _Followed, items: Iterable[str]) -> None:
        """Make these items present or not, as their marks now say."""
        snapshot, ids = followed.snapshot, list(items)
        rows = snapshot.bundle.catalogue.ids.find(ids)
        wanted = np.array([self._known.hiding("withdrawn", item) is None for item in ids], bool)[rows >= 0]
        if len(rows := (rows := rows[rows >= 0])[snapshot.present.holds(rows) != wanted]):
            followed.snapshot = replace(snapshot, present=snapshot.present.toggled(np.unique(rows)))

    def _follow_items(self, survey: Survey) -> None:
        """If this fails, the next query does it all again."""
        with self._applying:
            followed = self._followed
            items = followed.items = followed.items or Items(self._bundle)
            new, snapshot = items.apply(followed.updates), followed.snapshot
            if (size := len(items.bundle.popularity)) > len(snapshot.bundle.popularity):
                # What has been counted has too few rows, so the events are read anew.
                bits = np.pad(snapshot.present.bits, (0, -(-size // 8) - len(snapshot.present.bits)))
                snapshot = replace(snapshot, present=ItemSet(bits, snapshot.present.count), recent=None)
                followed = _Followed(snapshot, items=items)
            followed.snapshot = replace(snapshot, bundle=items.bundle, edition=snapshot.edition + 1)
            if new:
                early = followed.choices.earlier(item for item in new if item not in items.edits.found)
                items.put(new, self._placer.vectors(items, new, followed.choices.contexts, survey))
                self._mark(followed, new)
                followed.choices.want(new)
                if early:  # They were passed over, as events on an unknown item.
                    followed.count(early, place(items.bundle, early, owners_of(items.bundle, early)), 1.0)
            self._followed, followed.updates = followed, []

    def _follow_events(self, followed: _Followed, end: int) -> None:
        for page, reached, weight in pages_after(self.backend, followed.events, end):
            with self._applying:
                bundle, events = followed.snapshot.bundle, [event for event in page if event[0] > followed.events]
                if events:
                    placed = place(bundle, events, owners_of(bundle, events))
                    if followed.items is not None and followed.new_items:
                        followed.choices.add(self._bundle, events, placed, followed.items.edits.found)
                    followed.count(events, placed, weight)
                followed.events = max(followed.events, reached)
                if followed.events >= end:
                    return

    def _follow_choices(self, followed: _Followed, survey: Survey) -> None:
        """Move new items towards the users who have chosen them."""
        choices, users, contexts = followed.choices, self._bundle.histories.users, {}
        with self._applying:
            waiting = sorted(choices.unplaced.values(), key=itemgetter(1))
        for some in batched(waiting):
            names = list(dict.fromkeys(event[1] for event in some))
            recorded = dict(zip(names, self.backend.look(names)[1], strict=True))
            for event in some:
                owner = -1 if self._known.hiding("forgotten", event[1]) else users.row(event[1])
                contexts[event] = self._placer.context(owner, event, recorded[event[1]])
        with self._applying:
            if (moved := choices.take(contexts)) and followed.items is not None:
                followed.items.put(moved, self._placer.vectors(followed.items, moved, choices.contexts, survey))
            choices.done(waiting)


def open_live(bundle: Bundle, location: str) -> Live | None:
    if _LOG.isEnabledFor(logging.INFO):
        _LOG.info("Bundle %s is served with %s", bundle.id, describe(location))
    return None if location == NO_STORE else Live(bundle, open_backend(location))
