"""What SQLite and Redis each provide. Everything is by the user's own ids, so that a store outlives a bundle.

A store holds three things:

- Events, numbered in the order of arrival, so that a reader fetches only those that it has not seen.
- Changes: the newest entry for each withdrawn item, forgotten user, merged guest and updated item, also numbered.
- Keys, by which a writer knows an event that is sent again (see `recording`).

A *mark* is any change but an update of an item. A *reader* is a process that serves queries from the store.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from time import time_ns
from typing import Literal, NamedTuple, Protocol, TypeAlias

import msgspec

from retrieval.errors import StoreError

FORMAT = 3
"""The version of the layout in which this release keeps a store. Earlier ones are migrated."""
PAGE = 2000
"""How many rows are read or erased at once. Redis does nothing else meanwhile, so this is small."""
STAMPS = 10_000
"""How many of the last `Versions.stamp`s are kept. A reader that is further behind reads every change anew."""
NO_LIMIT = -1
"""As a limit, it asks for every row. SQLite and Redis both read it so."""
BEFORE_ALL = -1
"""It is below the number of every write of changes. Those that were migrated have the number 0."""

Kind: TypeAlias = Literal["withdrawn", "forgotten", "merged", "pruned", "item"]
MARKS: tuple[Kind, ...] = ("withdrawn", "forgotten", "merged", "pruned")
"""The kinds of change that every query must know of at once."""


class Event(NamedTuple):
    """One stored event. Its times are in epoch milliseconds."""

    number: int
    """It counts up from 1 in the order of arrival. The store gives it, so it is 0 in an event that is being sent."""
    user: str
    item: str
    time: int
    """When it happened. For an event that was sent without a time, that is when it arrived."""
    type: str
    """Empty where none was given."""
    quantity: float | None
    key: str
    """What a retry of the event is known by: a digest of its id, or else of its fields."""
    arrived: int
    """When the store was sent the event."""


class Change(NamedTuple):
    """A mark, or an update of an item. Of two changes with one kind and key, the one with the later time holds."""

    kind: Kind
    key: str
    """The id of the item or the user. The one change of the kind `pruned` has an empty key."""
    time: int
    value: str
    """`1` hides an item or a user, and empty text restores an item. An updated item has its `Field`s, as JSON.

    A merged guest has the id that they were merged into, until they are forgotten. The `pruned` mark has the time at
    which a fit read the store, if that fit's run has the only copy of what was pruned, and else `0`.
    """
    first: int = 0
    """The number of the write that first updated this item, by which every reader puts new items in one order."""


class Field(NamedTuple):
    """One cell of an updated item. Empty text takes the value away."""

    name: str
    text: str
    time: int


class Versions(NamedTuple):
    """How far a store has come."""

    id: str = ""
    """Tells a store from another in its place. Empty until the first write."""
    changes: int = 0
    """How many writes of changes there have been."""
    events: int = 0
    """The number of the last event."""
    stamp: str = ""
    """Drawn at random by the last write of changes, since a store that was rolled back uses its numbers again."""
    era: int = 0
    """When the store was last restored, or 0 if it never was. Each restore begins a new *era*."""


class Changes(NamedTuple):
    """What a store has been told of its items and users since some version, and the versions that it is now at."""

    versions: Versions
    whole: bool
    """Whether the changes were read from the store's start, because it does not know the version to read on from."""
    changes: list[Change]


class Assumed(NamedTuple):
    """What a writer read before it decided on a write."""

    keys: Mapping[str, str]
    """The value of each key, which is empty for a key that the store lacked."""
    forgotten: Mapping[str, int]
    """When each user was forgotten, which is `NEVER` for most."""


NEVER = -1
"""The time of forgetting, for a user who was never forgotten. It is also the time of a mark that has none."""


class Backend(Protocol):
    """Threads can share one. A write is whole and durable when it returns. Every failure is a `StoreError`."""

    name: str
    """For people to read, without a password."""
    journal: Path
    """Where this machine notes what the store hides, for when the store is out of reach or has lost it."""

    def look(self, users: Sequence[str] = (), after: Sequence[int] = ()) -> tuple[Versions, list[list[Event]]]:
        """Read the versions, and up to a `PAGE` of the events of each of the `users`, in one round trip.

        `after` has a number for each user, and only their events with higher numbers are read.
        """

    def changes(self, since: Versions, kinds: Collection[Kind], limit: int = NO_LIMIT) -> Changes:
        """The changes of these kinds that were written after `since`: all of them, or `limit` of each kind."""

    def changes_to(self, kind: Kind, keys: Sequence[str]) -> dict[str, Change]:
        """The change of this kind to each of the keys that has one."""

    def events_after(self, number: int, limit: int) -> list[Event]:
        """The next `limit` events after this number."""

    def events_at(self, numbers: Sequence[int]) -> list[Event]:
        """The events with these numbers, but for those that have been erased."""

    def values_of(self, keys: Sequence[str]) -> dict[str, str]:
        """The value of each of these keys that the store has."""

    def all_keys(self) -> Iterator[dict[str, str]]:
        """Every key with its value, a page at a time."""

    def users(self) -> list[str]:
        """The ids of the users who have an event in the store."""

    def risks(self) -> list[str] | None:
        """The settings under which acknowledged writes can be lost. None if the store will not show its settings."""

    def append(self, events: Sequence[Event], keys: Mapping[str, str], assumed: Assumed) -> Versions | None:
        """Add the events and set the keys. Returns None, and writes nothing, if what was `assumed` no longer holds."""

    def change(self, changes: Sequence[Change]) -> tuple[Versions, int]:
        """Write these changes. A mark or an item's field is passed over if the store has a newer one.

        Forgetting a user erases their events that had arrived by then. Returns the store's versions afterwards, and how
        many events were erased.
        """

    def erase(self, events: Sequence[Event], time: int) -> None:
        """Remove these events. A key that is still needed to recognise a retry stays, noted as erased at `time`."""

    def drop_items(self, items: Sequence[Change]) -> None:
        """Remove these updates of items, but for any item that has been updated again since."""

    def drop_keys(self, erased_before: int) -> int:
        """Remove up to a `PAGE` of the keys whose events were erased before this time. Returns how many."""

    def prepare_restore(self) -> str | None:
        """Make room for a store, where one is missing or damaged. Returns where a damaged one was put."""

    def begin_era(self, time: int) -> Versions:
        """After a restore, make every reader read the whole store anew, and stop reporting its earlier losses."""

    def event_types(self) -> str | None:
        """The served bundle's event types as JSON, as `set_event_types` was last given them. None if it never was."""

    def set_event_types(self, text: str) -> None:
        """Note how the served bundle reads events, for writers who have no bundle. It does not create the store."""


_FIELDS = msgspec.json.Decoder(list[Field])


def fields_of(update: Change) -> list[Field]:
    """The fields of an updated item, the newest last."""
    return sorted(_FIELDS.decode(update.value), key=lambda field: field.time)


def item_update(item: str, fields: Sequence[Field], time: int) -> Change:
    """The change that gives an item these fields. `time` is that of the newest of them."""
    return Change("item", item, time, msgspec.json.encode(fields).decode())


def merged(stored: Change, sent: Change) -> Change:
    """Two updates of one item as one, in which each field has its newest text. Of two equally new, `sent` wins."""
    newest = {field.name: field for field in fields_of(stored)}
    for field in fields_of(sent):
        if field.name not in newest or field.time >= newest[field.name].time:
            newest[field.name] = field
    return item_update(sent.key, list(newest.values()), max(stored.time, sent.time))


def pages(store: Backend, size: int = PAGE) -> Iterator[list[Event]]:
    """The events that the store has by now, `size` at a time. Those that keep arriving cannot keep it from ending."""
    versions, _ = store.look()
    end = versions.events
    reached = 0
    while reached < end:
        events = store.events_after(reached, size)
        if not events:
            return
        reached = events[-1].number
        yield events


def events_of(store: Backend, user: str, first_page: list[Event] | None = None) -> list[Event]:
    """All of a user's events in the order of arrival, or all from a `first_page` of them on."""
    page = _page_of(store, user, after=0) if first_page is None else first_page
    events = list(page)
    while len(page) == PAGE:
        page = _page_of(store, user, after=page[-1].number)
        events += page
    return events


def _page_of(store: Backend, user: str, after: int) -> list[Event]:
    _, (page,) = store.look([user], [after])
    return page


def wall_clock() -> int:
    """The time now, in epoch milliseconds."""
    return time_ns() // 1_000_000


def check_format(name: str, version: int) -> None:
    """Refuse the store of this name if a later release has written it."""
    if version > FORMAT:
        raise StoreError(f"{name} has store format {version}, and this release reads up to {FORMAT}. Upgrade polyrec.")
