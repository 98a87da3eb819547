"""Everything that a query reads: a bundle, with the store's changes laid over it.

The *clock* is the time at which the log ends, moved on by recorded events to the latest time that many users have
reached. A *live* signal, such as the trends, is one that everyone's recorded events change.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from retrieval.model.bundle import Bundle
from retrieval.model.catalogue import ItemSet
from retrieval.model.clock import Clock
from retrieval.query import Query
from retrieval.signals.protocol import Signal
from retrieval.store.hidden import Hidden
from retrieval.support.plain import plain_id


class Recent(NamedTuple):
    """A bundle's clock and its live signals, after the recorded events."""

    clock: Clock
    active_clock: Clock
    """The clock in *active time*, which leaves out the stretches in which hardly anything was recorded."""
    signals: Mapping[str, Signal]
    """The live signals, by name."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Nothing in it changes once it is made, so a query sees one state of the store from its start to its end."""

    bundle: Bundle
    present: ItemSet
    """The items that may be recommended."""
    hidden: Hidden = field(default_factory=Hidden)
    """The store's marks: its withdrawals, forgotten users and merges."""
    recent: Recent | None = None
    """None if no recorded event has been counted, or if the bundle has no times."""
    fault: str | None = None
    """Why some of the store could not be read or applied, in which case the rest is the last that was known."""
    notes: tuple[str, ...] = ()
    """Notes that go into every answer from this snapshot."""

    @classmethod
    def of(cls, bundle: Bundle) -> "Snapshot":
        """The snapshot of a bundle as it was trained, without a store."""
        return cls(bundle, bundle.everything, _NOTHING_HIDDEN)

    @property
    def clock(self) -> Clock:
        """The bundle's clock, moved on by the recorded events."""
        return self.bundle.counts.clock if self.recent is None else self.recent.clock

    @property
    def active_clock(self) -> Clock:
        """The clock by which items age. A few events from today do not move it far from a log that ended years ago."""
        return self.bundle.counts.clock if self.recent is None else self.recent.active_clock

    @property
    def signals(self) -> Iterable[Signal]:
        """The bundle's signals, of which the live ones have taken in the recorded events."""
        if self.recent is None:
            return self.bundle.signals.values()
        return [self.recent.signals.get(name, signal) for name, signal in self.bundle.signals.items()]

    def is_forgotten(self, user: str) -> bool:
        """Whether the user's history in the bundle is hidden."""
        return self.hidden.hides("forgotten", plain_id(user))

    def account_of(self, user: str) -> str:
        """The id that a `user` goes by, which is their own unless they are a guest who has been merged."""
        account = self.hidden.merges.account_of(plain_id(user))
        return user if account == plain_id(user) else account

    def rows_of(self, user: str) -> list[int]:
        """The rows of the bundle's histories that are this user's: their own and their guests', unless forgotten."""
        users = self.bundle.histories.users
        rows = [users.row(name) for name in self.hidden.ids_in_bundle(plain_id(user))]
        return [row for row in rows if row >= 0]

    def now(self, query: Query) -> int:
        """The time of a query, for the ages of items."""
        moment = query.moment()
        return self.clock.end if moment is None else moment

    def now_for_repeats(self, query: Query, last_events: np.ndarray) -> np.ndarray:
        """The time of a query, for judging which repeats are due, for each of the times in `last_events`.

        Once events have been recorded, and unless the query gives a `now`, it is the active time, so that a stretch
        without records makes nothing overdue. It is then never before the last event, unless that is ahead of the
        clock.
        """
        if self.recent is None or query.now is not None:
            return np.full(len(last_events), self.now(query))
        return np.maximum(self.recent.active_clock.end, np.minimum(last_events, self.clock.end))


_NOTHING_HIDDEN = Hidden()
