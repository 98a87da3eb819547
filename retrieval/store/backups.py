"""Backing a store up, and restoring it. A backup is a SQLite store, whichever kind it was taken from.

The *journal* is a file in which this machine notes the store's marks, so that they outlast a loss of the store. An
*update* is the stored fields of one item. A *key* is a digest by which the store knows a retry of an event, but for the
key `NAMES`, which lists the names of the updates' fields. `Versions()` stands for an empty store, so the changes since
it are all the changes.
"""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from retrieval.errors import StoreError
from retrieval.store import journal
from retrieval.store.backend import (
    MARKS,
    NEVER,
    PAGE,
    Assumed,
    Backend,
    Change,
    Event,
    Versions,
    merged,
    pages,
    wall_clock,
)
from retrieval.store.changing import NAMES, handed_over_at, mark_pruned, recount_names, texts_of
from retrieval.store.hidden import read_hidden
from retrieval.store.in_sqlite import SqliteBackend
from retrieval.store.recording import identity
from retrieval.store.sqlite_file import SqliteFile
from retrieval.support.files import sync_folder, writing


class Moved(Struct, frozen=True):
    """How many events, updated items, withdrawals and forgotten users were copied or removed."""

    events: int = 0
    items: int = 0
    withdrawn: int = 0
    forgotten: int = 0


def back_up(store: Backend, file: Path) -> Moved:
    """Write a copy of a store that may be in use. It has every write that was acknowledged before this began."""
    versions, _ = store.look()
    if not versions.id:
        raise StoreError(f"Nothing has been written to {store.name}, so there is nothing to back up.")
    earlier = SqliteFile(file)
    # Only an earlier backup may be overwritten. A store that is in use has a journal beside it, and a backup has none.
    if file.exists() and (earlier.journal.exists() or not earlier.is_store()):
        raise StoreError(f"{file} is there already, and is no backup. Name another file.")
    with writing(file) as draft, tempfile.TemporaryDirectory(dir=draft.parent, prefix=f"{draft.name}-") as folder:
        copy = SqliteBackend(Path(folder, "store"))
        copy.prepare_restore()  # This creates the empty store.
        _add_events(copy, store)
        # The marks come last, so that a user who was forgotten meanwhile is erased from the copy.
        items = _add_updates(copy, _all_updates(store))
        hidden = read_hidden(store, insist=False)
        _add_marks(copy, list(hidden.marks.values()))
        events = sum(map(len, pages(copy)))
        copy.file.seal()  # It is now a single file, which can be moved.
        copy.file.path.replace(draft)
    sync_folder(file.resolve().parent)
    return Moved(events, items, len(hidden.all_of("withdrawn")), len(hidden.all_of("forgotten")))


def restore(store: Backend, file: Path | None, *, replace: bool = False) -> tuple[Moved, str | None]:
    """Add what the store lacks, from a backup and from this machine's journal. Whatever is newest stays.

    With `replace`, the store's own events and updates are removed first. Returns how much was added, and where a
    damaged store was put, if there was one.
    """
    with tempfile.TemporaryDirectory(prefix="polyrec-") as folder:
        backup = SqliteBackend(Path(folder, "backup"))
        if file is not None:
            _take_copy(file, backup, store)
        saved_marks = backup.changes(Versions(), MARKS).changes
        aside = store.prepare_restore()
        known_marks = read_hidden(store, insist=False).marks.values()
        if replace:
            _empty(store)
        marks = _add_marks(store, [*saved_marks, *known_marks])
        items = _add_updates(store, _all_updates(backup))
        events = _add_events(store, backup)
        backup.file.close()
    # The store notes when a run has the only copy of pruned events. Without a backup, the user accepts that it is lost.
    if file is None and handed_over_at(store):
        mark_pruned(store, handed_over=0)
    # A new era makes every reader read the store again.
    versions = store.begin_era(wall_clock())
    journal.append(store.journal, marks, versions)
    kinds = [mark.kind for mark in marks if mark.value]
    return Moved(events, items, kinds.count("withdrawn"), kinds.count("forgotten")), aside


def _all_updates(store: Backend) -> list[Change]:
    return store.changes(Versions(), ["item"]).changes


def _add_marks(store: Backend, marks: Sequence[Change]) -> list[Change]:
    """Write those of these marks that are newer than the store's own, and return them."""
    newest = {(mark.kind, mark.key): mark for mark in sorted(marks, key=lambda mark: mark.time)}
    for stored in store.changes(Versions(), MARKS).changes:
        if newest.get((stored.kind, stored.key), stored).time <= stored.time:
            newest.pop((stored.kind, stored.key), None)
    # A journal of format 1 has no times, so its users are forgotten as of now.
    new = [mark if mark.time > NEVER else mark._replace(time=wall_clock()) for mark in newest.values()]
    for part in _in_pages(new):
        store.change(part)
    return new


def _add_updates(store: Backend, updates: Sequence[Change]) -> int:
    """Write these updates of items to the store. Returns for how many items that changed a value."""
    changed = 0
    # They are written in the order in which their items were first updated.
    for part in _in_pages(sorted(updates, key=lambda update: update.first)):
        before = store.changes_to("item", [update.key for update in part])
        for update in part:
            stored = before.get(update.key)
            if stored is None or texts_of(merged(stored, update)) != texts_of(stored):
                changed += 1
        store.change(part)
    if updates:
        recount_names(store)
    return changed


def _add_events(store: Backend, source: Backend) -> int:
    """Copy the events and the keys that the store lacks, but for a forgotten user's events. Returns how many events."""
    present = {identity(event) for events in pages(store) for event in events}
    added = 0
    for events in pages(source):
        added += _add_page(store, [event for event in events if identity(event) not in present])
    for values in source.all_keys():
        # `_add_updates` works this key out anew from the store's own updates.
        values.pop(NAMES, None)
        _add_keys(store, values)
    return added


def _add_page(store: Backend, events: Sequence[Event]) -> int:
    """Append the events that arrived after their user was last forgotten. Returns how many those are.

    If another writer forgets one of the users meanwhile, the append is refused and is tried again.
    """
    while events:
        marks = store.changes_to("forgotten", list({event.user for event in events}))
        forgotten = {event.user: marks[event.user].time if event.user in marks else NEVER for event in events}
        events = [event for event in events if event.arrived > forgotten[event.user]]
        if store.append(events, {}, Assumed({}, forgotten)):
            break
    return len(events)


def _add_keys(store: Backend, values: dict[str, str]) -> None:
    """Set those of these keys that the store lacks, trying again if another writer sets one meanwhile."""
    while values:
        stored = store.values_of(list(values))
        values = {key: value for key, value in values.items() if key not in stored}
        if store.append([], values, Assumed(dict.fromkeys(values, ""), {})):
            return


def _empty(store: Backend) -> None:
    """Remove the store's events and updates. The events' keys go too, so that the events can be sent again."""
    for events in pages(store):
        store.erase(events, time=0)
    while store.drop_keys(erased_before=1):  # Only the keys that were just noted as erased at the time 0.
        pass
    for part in _in_pages(_all_updates(store)):
        store.drop_items(part)
    recount_names(store)


def _take_copy(file: Path, copy: SqliteBackend, store: Backend) -> None:
    """Copy the backup `file` to `copy`, and check it. Reading it in place would migrate one of an older format."""
    backup = SqliteFile(file)
    if backup.journal == store.journal:
        raise StoreError(f"{file} is the store itself. Name a backup of it.")
    if not backup.is_store():
        raise StoreError(f"{file} is not a backup of a store. Check the path.")
    for ending in ("", "-wal"):  # The database, and SQLite's log of its latest writes.
        if backup.beside(ending).exists():
            shutil.copyfile(backup.beside(ending), copy.file.beside(ending))
    if copy.file.is_damaged():
        raise StoreError(f"{file} is damaged. Nothing was changed. Name an earlier backup.")


def _in_pages(changes: Sequence[Change]) -> Iterator[Sequence[Change]]:
    return (changes[start : start + PAGE] for start in range(0, len(changes), PAGE))
