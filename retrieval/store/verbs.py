"""The verbs that change what is served, without a new bundle.

The *journal* is a file in which this machine notes the store's marks and how far it has come. The bundle's folder gets
a note of the store's name, so that the bundle is not later served without a store that hides something.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

import msgspec

from retrieval.errors import DataError
from retrieval.query import Time
from retrieval.store import changing, journal, recording
from retrieval.store.backend import Versions
from retrieval.store.opening import Location, absolute, locate, open_backend
from retrieval.store.pairing import bundle_beside, note_store
from retrieval.store.recording import Outcome, Receipt, Sent, receipt_for
from retrieval.store.rows import MAX_AT_ONCE, checked_event, checked_events, checked_id, checked_items, limited
from retrieval.tables import Rows, is_table

if TYPE_CHECKING:
    from retrieval.model.catalogue import EventTypes

DEFAULT_BUNDLE = Path("artifacts/bundle")
# In seconds: how often a writer notes how far the store has come, which later tells that it has lost something.
_NOTE_EVERY = 60


class Store:
    """Events since training, changed and withdrawn items and forgotten users, in a SQLite file or at a Redis URL.

    Whatever a method has returned from is durable, and the next query reflects it. Threads can share a store.

    Args:
        location: The path of a SQLite file, or a Redis URL. By default it is `$POLYREC_STORE`, or else the store of
            `artifacts/bundle`.
    """

    def __init__(self, location: Location | None = None) -> None:
        location = locate(location, DEFAULT_BUNDLE)
        self._backend = open_backend(location)
        self._location = absolute(location)
        # The folder of the bundle that goes with this store. None if it is not known.
        self._bundle_folder = bundle_beside(location)
        # The time of `monotonic` from which `_wrote` writes its notes again.
        self._next_note = -math.inf

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a copy opens the same store again."""
        folder = None if self._bundle_folder is None else self._bundle_folder.absolute()
        return FolderStore, (self._location, folder)

    def __repr__(self) -> str:
        return f"Store({self._backend.name!r})"

    def __str__(self) -> str:
        return self._backend.name

    def record(
        self,
        user: str | int,
        item: str | int,
        time: Time = None,
        type: str | None = None,
        quantity: float | None = None,
        id: str | int | None = None,
    ) -> Receipt:
        """Add one event.

        An event with neither an id nor a time is taken for a retry of the last one like it, unless an event of another
        type came between.

        Args:
            user: The id of the user, who may be new.
            item: The id of the item.
            time: When it happened, as a date or an epoch time. By default it is now.
            type: What the user did, such as `view` or `hide`. By default it is the model's target type.
            quantity: How many were bought. A number below 0 is a return.
            id: An id for the event, so that it counts once however often it is sent.

        Returns:
            Whether the event was recorded, was a repeat, or is from before its user was forgotten.
        """
        return receipt_for(self._record([checked_event(user, item, time, type, quantity, id)]))

    def record_many(self, events: Iterable[Sequence[Any] | Mapping[str, Any]] | Rows, **reading: Any) -> Receipt:
        """Add many events. If any of them is bad, none is added.

        Args:
            events: Tuples or dictionaries of the arguments of `record`, a data frame, or the path or URL of a table.
            **reading: How to read a frame or a table. These are the flags of the command `record`, such as
                `where=["rating >= 4"]`.

        Returns:
            How many of the events were recorded, were repeats, or are from before their user was forgotten.
        """
        if is_table(events):
            from retrieval.tables.events import read_events
            from retrieval.tables.flags import RecordFlags, from_keywords

            flags = from_keywords(RecordFlags, reading)
            events = read_events(events, MAX_AT_ONCE, flags, known=event_types_of(self)).rows
        elif reading:
            raise DataError(f"`{min(reading)}` says how to read a frame or a file, and these events are neither.")
        return receipt_for(record_each(self, events))

    def update_items(self, rows: Iterable[Mapping[str, Any]] | Rows) -> int:
        """Change items, or add new ones. If any row is bad, nothing is changed.

        Args:
            rows: Dictionaries such as `{"item": "a", "title": "Tea", "price": 9.5}`, a data frame, or the path or URL
                of a table. What a row leaves out stays as it is, and None takes a value away. In a frame or a table,
                an empty cell is left out.

        Returns:
            How many of the items the store did not already have with these values.
        """
        if is_table(rows):
            from retrieval.tables.updates import read_updates

            rows = read_updates(rows, MAX_AT_ONCE)
        if isinstance(rows, Mapping):
            raise DataError('Give a list of rows, such as [{"item": "a", "price": 9.5}].')
        items = self._checked(limited("rows", rows))
        if not items:
            return 0
        changed, versions = changing.update_items(self._backend, items)
        self._wrote(versions)
        return changed

    def withdraw(self, items: Iterable[str | int]) -> int:
        """Keep some items out of every answer, until they are restored.

        Args:
            items: The ids of the items to withdraw.

        Returns:
            How many of them had not been withdrawn already.
        """
        count = changing.set_withdrawn(self._backend, _distinct_items(items), True)
        self._note_in_bundle(hides=True)
        return count

    def restore(self, items: Iterable[str | int]) -> int:
        """Let withdrawn items be recommended again.

        Args:
            items: The ids of the items to restore.

        Returns:
            How many of them had been withdrawn.
        """
        return changing.set_withdrawn(self._backend, _distinct_items(items), False)

    def forget(self, user: str | int) -> int:
        """Erase a user's stored events, and hide their history in every bundle.

        The guests who were merged into the user are forgotten too. To forget a merged guest leaves the user's own
        events.

        Args:
            user: The id of the user to forget.

        Returns:
            How many events were erased from the store.
        """
        erased = changing.forget(self._backend, checked_id("user", user))
        self._note_in_bundle(hides=True)
        return erased

    def merge(self, source: str | int, into: str | int) -> bool:
        """Join a guest's events, dislikes included, to those of the user who has just signed in.

        Args:
            source: The guest's id. From now on it is another name for the user, in events and in queries.
            into: The id of the user who has signed in.

        Returns:
            Whether anything changed. It is safe to repeat. A guest who was merged into another user is refused.
        """
        changed = changing.merge(self._backend, checked_id("source", source), checked_id("into", into))
        if changed:
            self._note_in_bundle(hides=True)
        return changed

    def _event_types(self) -> "EventTypes | None":
        """The served bundle's event types, as noted in the store or else from its folder. None if there are none."""
        from retrieval.model.catalogue import EventTypes
        from retrieval.model.formats import load_event_types

        noted = self._backend.event_types()
        if noted is not None:
            return msgspec.json.decode(noted, type=EventTypes | None)
        return None if self._bundle_folder is None else load_event_types(self._bundle_folder)

    def _checked(self, rows: list[Any]) -> dict[str, dict[str, str]]:
        """The fields of each item in these rows, once they have been checked. A subclass may check more."""
        return checked_items(rows)

    def _record(self, events: Sequence[Sent]) -> list[Outcome]:
        if not events:
            return []
        outcomes, versions = recording.record(self._backend, events)
        if versions is not None:
            self._wrote(versions)
        return outcomes

    def _wrote(self, versions: Versions) -> None:
        """After a write of events or items, note the store's `versions` in the journal, and the store in the bundle.

        That is done once in `_NOTE_EVERY` seconds at most.
        """
        if monotonic() >= self._next_note:
            self._next_note = monotonic() + _NOTE_EVERY
            journal.append(self._backend.journal, [], versions)
            self._note_in_bundle(hides=False)

    def _note_in_bundle(self, *, hides: bool) -> None:
        if self._bundle_folder is not None:
            note_store(self._bundle_folder, self._backend, hides=hides)


class FolderStore(Store):
    """The store at `location`, for a writer that knows the `folder` of the bundle that it is served with."""

    def __init__(self, location: str, folder: Path | None) -> None:
        super().__init__(location)
        self._bundle_folder = folder

    def _event_types(self) -> "EventTypes | None":
        """The event types of the bundle in the folder, if that is known, and else those noted in the store."""
        from retrieval.model.formats import load_event_types

        return super()._event_types() if self._bundle_folder is None else load_event_types(self._bundle_folder)


def record_each(store: Store, events: Any) -> list[Outcome]:
    """Record tuples or dictionaries as `Store.record_many` does, and return what became of each event."""
    return store._record(checked_events(events))


def event_types_of(store: Store) -> "EventTypes | None":
    """The event types of the bundle that goes with a store. None if it has none, or if no bundle is known."""
    return store._event_types()


def _distinct_items(items: Iterable[str | int]) -> list[str]:
    return list(dict.fromkeys(checked_id("item", item) for item in limited("items", items)))
