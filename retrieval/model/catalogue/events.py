"""Every user's events, oldest first, in flat arrays."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from retrieval.kernels import NO_TIME, first_events, held_events, read_only
from retrieval.model.catalogue.columns import Ids
from retrieval.model.catalogue.event_types import UNTYPED, EventTypes
from retrieval.model.catalogue.people import People


class Purchases(NamedTuple):
    """How many of each item the users bought and returned. It shows whether a later return gives back all or a part.

    It has the partial returns too, which are no events. The arrays have a row for each, sorted by user and time.
    """

    users: np.ndarray
    items: np.ndarray
    times: np.ndarray
    units: np.ndarray
    """How many of the item the user gained or gave back, as `EventTypes.units_of` counts them."""


class StoreRead(NamedTuple):
    """How a fit read the store."""

    time: int
    """The fit had every event and update that had arrived by this time."""
    run_keeps_some: bool
    """Whether the fit's own files lacked any of those events and updates, which its run therefore keeps."""


class Guests(NamedTuple):
    """Which events a fit has moved from a guest to a user, so that the guest can still be forgotten."""

    ids: Ids
    rows: np.ndarray
    """`[events]`: the row in `ids` of each event's guest, or -1."""


@dataclass(frozen=True)
class Histories:
    """Every user's events, of which user `u` owns `offsets[u]:offsets[u + 1]`.

    `items` has the row of each event's item. `times` are epoch milliseconds, or all `NO_TIME` if the log has none.
    """

    users: Ids
    """The users' ids, by row."""
    offsets: np.ndarray
    items: np.ndarray
    times: np.ndarray
    types: np.ndarray
    """Each event's code in `event_types`. Without those, all are 0."""
    event_types: EventTypes | None = None
    purchases: Purchases | None = None
    """The quantities that were bought and returned. None if no event had a quantity."""
    store_read: StoreRead | None = None
    """How the fit read the store. None if the events are from a log alone."""
    people: People | None = None
    """The users' attributes, if the fit was given any."""
    guests: Guests | None = None
    """Which events were a merged guest's. None if no event was."""

    @classmethod
    def of(
        cls,
        users: Ids,
        owners: np.ndarray,
        items: np.ndarray,
        times: np.ndarray,
        types: np.ndarray | None = None,
        event_types: EventTypes | None = None,
    ) -> Self:
        """Make histories from events that are already sorted by their user's row in `owners`, and then by time."""
        offsets = np.concatenate([[0], np.bincount(owners, minlength=len(users)).cumsum()])
        codes = np.zeros(len(items), np.int8) if types is None else types.astype(np.int8, copy=False)
        items = items.astype(np.int32, copy=False)
        times = times.astype(np.int64, copy=False)
        return cls(users, offsets, items, times, codes, event_types)

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, user: int) -> tuple[np.ndarray, np.ndarray]:
        span = slice(self.offsets[user], self.offsets[user + 1])
        return self.items[span], self.times[span]

    def events(self, user: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the items, times and types of the events of the `user` at this row, oldest first."""
        span = slice(self.offsets[user], self.offsets[user + 1])
        return self.items[span], self.times[span], self.types[span]

    @property
    def meanings(self) -> EventTypes:
        """What the types of events mean, even where the log had none."""
        return self.event_types or UNTYPED

    @property
    def first_negative(self) -> int:
        """The first code of a negative type, which rejects its item. All later codes are negative too."""
        return self.meanings.first_negative

    @property
    def timed(self) -> bool:
        """Whether the events have times."""
        return bool(len(self.times) and self.times[0] != NO_TIME)  # All the events have times, or none has.

    def lengths(self) -> np.ndarray:
        """Return `[users]`: how many events each user has."""
        return np.diff(self.offsets)

    def owners(self) -> np.ndarray:
        """The user of each event."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.lengths())

    def places(self) -> np.ndarray:
        """Each event's place in its user's history, from 0."""
        return np.arange(len(self.items)) - self.offsets[self.owners()]

    def pairs(self) -> np.ndarray:
        """Each event's user and item, packed into one number as `user << 32 | item`."""
        return self.owners().astype(np.int64) << 32 | self.items

    def firsts(self, among: np.ndarray | None = None) -> np.ndarray:
        """Whether each event is its user's first with that item, of all events or of those in a mask."""
        among = np.ones(len(self.items), bool) if among is None else among
        item_count = int(self.items.max(initial=0)) + 1
        return first_events(read_only(self.offsets), read_only(self.items), among, item_count)

    def holds(self, users: np.ndarray, items: np.ndarray, times: np.ndarray, types: np.ndarray) -> np.ndarray:
        """Whether the histories have each of these events already, to within a second. An unknown user is -1."""
        users = users.astype(np.int64, copy=False)
        items = items.astype(np.int64, copy=False)
        return held_events(self.offsets, self.items, self.times, self.types, users, items, times, types)

    def rejected(self) -> np.ndarray:
        """Whether each event's user has rejected its item, which is so if their last event with it is negative."""
        if self.event_types is None or not self.event_types.negatives:
            return np.zeros_like(self.types, bool)
        return self.event_types.rejected(self.pairs(), self.types)

    def is_target(self) -> np.ndarray:
        """Return `[events]`: whether each is of a target type, and is with an item that its user has not rejected."""
        target_count = 1 if self.event_types is None else self.event_types.targets
        return (self.types < target_count) & ~self.rejected()  # The targets have the lowest codes.

    def accepted(self) -> Self:
        """These histories without the negative events, and without any event on an item that its user has rejected."""
        if self.event_types is None or not self.event_types.negatives:
            return self
        return self.select((self.types < self.event_types.first_negative) & ~self.rejected())

    def popularity(self, item_count: int) -> np.ndarray:
        """How many users had each item, as a target."""
        return np.bincount(self.items[self.firsts(self.is_target())], minlength=item_count).astype(np.float32)

    def select(self, keep: np.ndarray) -> Self:
        """The histories of all the users, with only the events in the mask `keep`."""
        owners = self.owners()[keep]
        guests = None if self.guests is None else Guests(self.guests.ids, self.guests.rows[keep])
        selected = self.of(self.users, owners, self.items[keep], self.times[keep], self.types[keep], self.event_types)
        return replace(
            selected, purchases=self.purchases, store_read=self.store_read, people=self.people, guests=guests
        )
