"""A user's recorded events, as rows of a bundle's catalogue.

To *place* events is to put them in a bundle's terms: each item as its row, and each type as its code. An event's
*number* counts up in the order in which the store received them. Its *kind* is its type and its quantity.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from retrieval.model.bundle import Bundle
from retrieval.store.backend import Event
from retrieval.store.hidden import Hidden
from retrieval.support.caches import MEGABYTE, Cache

LATEST = 1000
"""How many of a user's recorded events make up their history. What they have rejected counts however old it is."""
# The events of a user who has at least this many are kept, so that only their new ones are read.
_WORTH_KEEPING = 32
# The size of the cache, and what the id of an unknown item is reckoned to take of it.
_BYTES_KEPT = 64 * MEGABYTE
_BYTES_OF_ID = 300


class EventArrays(NamedTuple):
    """Events that came after training, in a bundle's terms: its rows of items, or -1, and its codes of types."""

    items: np.ndarray
    times: np.ndarray
    types: np.ndarray
    units: np.ndarray
    """How many more of the item the user has after each event. It is -inf for a return of no stated quantity."""
    in_bundle: np.ndarray
    """Whether each is among the bundle's own events already."""

    def take(self, places: np.ndarray | slice) -> "EventArrays":
        """The events at these places, or in this mask."""
        return EventArrays._make(column[places] for column in self)

    def followed_by(self, later: "EventArrays") -> "EventArrays":
        """These events, and then the `later` ones."""
        return EventArrays._make(map(np.concatenate, zip(self, later, strict=True)))


def place(bundle: Bundle, events: Sequence[Event], owners: np.ndarray | None = None) -> EventArrays:
    """Put some stored events, at least one, in a bundle's terms.

    `owners` has the row of each event's user in the bundle, or -1. By default those are looked up.
    """
    if owners is None:
        owners = bundle.histories.users.find([event.user for event in events])
    ids = [event.item for event in events]
    times = np.array([event.time for event in events])
    return placed_of(bundle, owners, ids, times, [(event.type, event.quantity) for event in events])


def placed_of(
    bundle: Bundle, owners: np.ndarray, ids: Sequence[str], times: np.ndarray, kinds: Sequence[tuple[str, float | None]]
) -> EventArrays:
    """Events in a bundle's terms, from their users' rows, items' ids and times, and each one's type and quantity."""
    histories = bundle.histories
    codes = {kind: histories.meanings.code_of(*kind) for kind in set(kinds)}
    units = {kind: histories.meanings.units_of(*kind) for kind in codes}
    items = bundle.catalogue.ids.find(ids)
    types = np.array([codes[kind] for kind in kinds], np.int8)
    # A rejection never counts as one that the bundle has. Applying it twice does no harm, and it may be a later one.
    in_bundle = histories.holds(owners, items, times, types) & (types < histories.first_negative)
    return EventArrays(items, times, types, np.array([units[kind] for kind in kinds]), in_bundle)


def placed_for_user(
    bundle: Bundle, rows: list[int], ids: Sequence[str], times: np.ndarray, kinds: Sequence[tuple[str, float | None]]
) -> EventArrays:
    """One user's events in a bundle's terms, from their items' `ids`, their `times` and their `kinds`.

    The bundle has this user and their merged guests in `rows`. An event is `in_bundle` if any of those has it.
    """
    first_row, *other_rows = rows or [-1]
    placed = placed_of(bundle, np.full(len(ids), first_row), ids, times, kinds)
    for row in other_rows:
        is_in_row = placed_of(bundle, np.full(len(ids), row), ids, times, kinds).in_bundle
        placed = placed._replace(in_bundle=placed.in_bundle | is_in_row)
    return placed


def held_as_merged(bundle: Bundle, events: Sequence[Event], hidden: Hidden) -> np.ndarray:
    """`[events]`: whether the bundle serves each stored event under an id that its guest was merged into."""
    places = []
    targets = []
    for at, event in enumerate(events):
        if event.user in hidden.merges.targets and not hidden.hides("forgotten", event.user):
            # The ids that the guest was merged into, directly or through another id.
            for target in hidden.merges.way_from(event.user)[1:]:
                if not hidden.hides("forgotten", target):
                    places.append(at)
                    targets.append(target)
    is_in_bundle = np.zeros(len(events), bool)
    if places:
        placed = place(bundle, [events[at] for at in places], bundle.histories.users.find(targets))
        is_in_bundle[np.array(places)[placed.in_bundle]] = True
    return is_in_bundle


class UserEvents(NamedTuple):
    """All of one user's events in the store, up to the number `last`."""

    placed: EventArrays
    """The events on items that the bundle has: in the order of time, or of arrival if the bundle has no times."""
    unknown_items: frozenset[str]
    """The ids of the user's items that the bundle lacks."""
    skipped: int
    """How many of the events are on the `unknown_items`."""
    last: int
    catalogue_size: int
    """How many items the catalogue had when the events' items were last looked up in it."""

    def until(self, now: int | None, first_negative: int) -> EventArrays:
        """The `LATEST` events up to `now`, and every earlier one on an item that has a negative event.

        `first_negative` is the code from which on a type is negative.
        """
        events = self.placed
        if now is not None:
            events = events.take(slice(events.times.searchsorted(now, "right")))
        if len(events.items) <= LATEST:
            return events
        negative = events.types >= first_negative
        if not negative.any():
            return events.take(slice(-LATEST, None))
        wanted = np.isin(events.items, events.items[negative], kind="table")
        wanted[-LATEST:] = True
        return events.take(wanted)


def with_events(bundle: Bundle, rows: list[int], before: UserEvents | None, events: list[Event]) -> UserEvents | None:
    """A user's events as of `before`, with these later `events`. `rows` are the user's in the bundle."""
    if not events:
        return before
    ids = [event.item for event in events]
    times = np.array([event.time for event in events])
    kinds = [(event.type, event.quantity) for event in events]
    placed = placed_for_user(bundle, rows, ids, times, kinds)
    unknown = [events[at].item for at in np.flatnonzero(placed.items < 0).tolist()]
    if unknown:
        placed = placed.take(placed.items >= 0)
    unknown_items = frozenset(unknown)
    skipped = len(unknown)
    if before is not None:
        placed = before.placed.followed_by(placed)
        unknown_items |= before.unknown_items
        skipped += before.skipped
    if bundle.histories.timed and (placed.times[1:] < placed.times[:-1]).any():
        placed = placed.take(placed.times.argsort(kind="stable"))
    return UserEvents(placed, unknown_items, skipped, events[-1].number, len(bundle.catalogue))


class KeptUsers:
    """A cache of the events of users who have many. A `label` says under which state of the store they were read."""

    def __init__(self) -> None:
        self._cache = Cache[UserEvents](_BYTES_KEPT, _bytes_of)

    def get(self, user: str, label: Hashable) -> UserEvents | None:
        """What was kept of this user under this label."""
        return self._cache.get((user, label))

    def keep(self, user: str, label: Hashable, events: UserEvents) -> None:
        """Keep these events, if they are enough to be worth it."""
        if len(events.placed.items) + events.skipped >= _WORTH_KEEPING:
            self._cache.put((user, label), events)


def _bytes_of(events: UserEvents) -> int:
    return sum(column.nbytes for column in events.placed) + _BYTES_OF_ID * len(events.unknown_items)
