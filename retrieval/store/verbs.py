"""The verbs that change what is served, without a new bundle."""

from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, cast

from retrieval.errors import DataError
from retrieval.io import Rows, is_table
from retrieval.query import Time
from retrieval.store.backend import NewEvent, Receipt, wall_clock
from retrieval.store.known import note
from retrieval.store.opening import Location, locate, open_backend
from retrieval.store.rows import MAX_AT_ONCE, checked_event, checked_id, checked_items, limited

if TYPE_CHECKING:
    from retrieval.catalogue import EventTypes

# In seconds: how often a writer of events notes how many the store has, which later tells that it has lost some.
_NOTE_EVERY = 60


class Store:
    """Events since training, changed and withdrawn items and forgotten users, in a SQLite file or at a Redis URL.

    Whatever a method has returned from is durable, and the next query reflects it. Threads can share a store.
    """

    _types: "EventTypes | None" = None

    def __init__(self, location: Location | None = None) -> None:
        self._backend, self._next_note = open_backend(locate(location, Path("artifacts/bundle"))), 0.0

    def __repr__(self) -> str:
        return f"Store({self._backend.name!r})"

    def __str__(self) -> str:
        return self._backend.name

    def record(self, user: str | int, item: str | int, time: Time = None, type: str | None = None) -> Receipt:
        """Add an event. Without a `time` it happens now, and counts once however often it is sent."""
        return self._record([checked_event(wall_clock(), user, item, time, type)])

    def record_many(self, events: Iterable[Sequence[Any]] | Rows, **reading: Any) -> Receipt:
        """Add all of these events or none: tuples of `record`'s arguments, or the rows of a frame or a file.

        For those, `reading` holds the flags of the command `record`, such as `where=["rating >= 4"]`.
        """
        if is_table(events):
            from retrieval.io.events import read_events
            from retrieval.io.flags import RecordFlags, from_keywords

            events = read_events(events, MAX_AT_ONCE, from_keywords(RecordFlags, reading), self._types).rows
        elif reading:
            raise DataError(f"`{min(reading)}` says how to read a frame or a file, and these events are neither.")
        checked, now = [], wall_clock()
        for number, event in enumerate(limited("events", cast(Iterable[Any], events)), 1):
            try:
                if not isinstance(event, tuple | list) or not 2 <= len(event) <= 4:
                    raise DataError(f"{event!r:.60} is not (user, item), with or without a time and a type.")
                checked.append(checked_event(now, *event))
            except DataError as error:
                raise DataError(f"Event {number:,}: {error} Nothing was recorded.", field=error.field, row=number) from None
        # Readers take the order of arrival for that of time, and a file may be in any.
        return self._record(sorted(checked, key=attrgetter("time"))) if checked else Receipt(0, 0, 0)

    def update_items(self, rows: Iterable[Mapping[str, Any]] | Rows) -> int:
        """Change or add all of these items or none. Returns how many the store did not have so already.

        A row is `{"item": id, "title": …, attribute: value, …}`. What it leaves out stays as it is, and None takes a
        value away. In a frame or a file, an empty cell is left out.
        """
        if is_table(rows):
            from retrieval.io.updates import read_updates

            rows = read_updates(rows, MAX_AT_ONCE)
        items = self._checked(cast(Iterable[Any], rows))
        return self._noted(self._backend.update_items(items, wall_clock())) if items else 0

    def withdraw(self, items: Iterable[str | int]) -> int:
        """Keep these items out of every answer. Returns how many were not withdrawn already."""
        return self._noted(self._backend.set_withdrawn(_items(items), True))

    def restore(self, items: Iterable[str | int]) -> int:
        """Undo `withdraw`. Returns how many had been withdrawn."""
        return self._noted(self._backend.set_withdrawn(_items(items), False))

    def forget(self, user: str | int) -> int:
        """Erase a user's stored events, and hide their history in every bundle. Returns how many were erased."""
        return self._noted(self._backend.forget(checked_id("user", user), wall_clock()))

    def _checked(self, rows: Iterable[Any]) -> dict[str, dict[str, str]]:
        return checked_items(rows)

    def _record(self, events: list[NewEvent]) -> Receipt:
        receipt = self._backend.record(events)
        if monotonic() >= self._next_note:
            self._noted(0)
        return receipt

    def _noted(self, count: int) -> int:
        note(self._backend)
        self._next_note = monotonic() + _NOTE_EVERY
        return count


def _items(items: Iterable[str | int]) -> dict[str, int]:
    return dict.fromkeys((checked_id("item", item) for item in limited("items", items)), wall_clock())
