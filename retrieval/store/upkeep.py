"""Backing a store up, restoring it and pruning it. A backup is a SQLite store, whichever kind it was taken from."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct

from retrieval.errors import StoreError
from retrieval.files import sync_folder, writing
from retrieval.store.backend import KINDS, MARKS, Backend, Change, Stored, Versions, wall_clock
from retrieval.store.in_sqlite import SqliteBackend
from retrieval.store.known import Known, note
from retrieval.store.rows import fields_of

# Small enough that Redis, which does nothing else meanwhile, keeps answering queries.
_AT_ONCE = 5_000
_T = TypeVar("_T")


class Moved(Struct, frozen=True):
    """How much was copied, or removed."""

    events: int = 0
    items: int = 0
    withdrawn: int = 0
    forgotten: int = 0


def back_up(store: Backend, file: Path) -> Moved:
    """Safe while the store is in use. The file has every write that was acknowledged before this began."""
    if not store.look()[0].id:
        raise StoreError(f"Nothing has been written to {store.name}, so there is nothing to back up.")
    if file.exists() and (not file.is_file() or SqliteBackend(file).memo.exists() or not _is_store(file)):
        raise StoreError(f"{file} is there already, and is no backup. Name another file.")
    with writing(file) as draft, tempfile.TemporaryDirectory(dir=draft.parent, prefix=f"{draft.name}-") as folder:
        copy = SqliteBackend(Path(folder, "store"))
        copy.prepare_restore()
        known, _ = Known.of(store)
        _add_changes(copy, known.marks(), [])
        _add_events(copy, store, {user for kind, user in known.lost if kind == "forgotten"})
        # Once more, so that a user who was forgotten meanwhile is not in the backup.
        known, items = Known.of(store, KINDS)
        _add_changes(copy, known.marks(), items)
        events = sum(map(len, pages(copy)))
        copy.seal()
        Path(folder, "store").replace(draft)
    sync_folder(file.resolve().parent)
    return Moved(events, len(items), *(len(known.hidden(kind)) for kind in MARKS))


def restore(store: Backend, file: Path | None, *, replace: bool = False) -> tuple[Moved, str | None]:
    """Add what the store lacks, from a backup and from this machine's journal. Doing so twice changes nothing.

    With `replace`, the store's own events and items go first. Also returns where a damaged store was put.
    """
    with tempfile.TemporaryDirectory(prefix="polyrec-") as folder:
        backup = SqliteBackend(Path(folder, "backup"))
        if file is not None:
            _take_copy(file, backup, store)
        saved = backup.changes(Versions()).changes
        aside = store.prepare_restore()
        known, items = Known.of(store, KINDS)
        if replace:
            prune(store, lambda events: [True] * len(events), items)
        earlier = {own[:2]: own for own in saved if own.kind in MARKS}
        latest = {own[:2]: own for own in sorted([*earlier.values(), *known.marks()], key=lambda own: own.time)}
        moved = _add_changes(store, list(latest.values()), [own for own in saved if own.kind == "item"])
        # Those forgotten since the backup. An event without a time, or dated ahead, would pass the store's own check.
        since = {key for (kind, key), own in latest.items() if kind == "forgotten" and earlier.get(own[:2]) != own}
        events = _add_events(store, backup, since)
    store.begin_era(wall_clock())
    store.drop_items([])  # Readers may hold events that were lost, under numbers that others now have.
    note(store)
    return Moved(events, *moved), aside


def prune(store: Backend, spent: Callable[[list[Stored]], Any], items: Sequence[Change] = ()) -> Moved:
    """Remove the events that `spent` picks from each page, as a mask, and these updates of items."""
    count = 0
    for part in pages(store):
        if gone := list(compress(part, spent(part))):
            store.erase(gone)
            count += len(gone)
    if count or items:
        store.drop_items(items)
        note(store)
    return Moved(count, len(items))


def pages(store: Backend, size: int = _AT_ONCE) -> Iterator[list[Stored]]:
    """The events that the store has by now. Those that keep arriving cannot keep it from ending."""
    last, end = 0, store.look()[0].events
    while last < end and (events := store.events_after(last, size)):
        last = events[-1][0]
        yield events


def _add_events(store: Backend, source: Backend, but: set[str]) -> int:
    parts = ([event for event in source.as_sent(part) if event.user not in but] for part in pages(source))
    return sum(store.record(part).recorded for part in parts if part)


def _add_changes(store: Backend, marks: list[Change], items: list[Change]) -> tuple[int, int, int]:
    """What the store has that is later stays. Returns the counts of items updated, items withdrawn and users hidden."""
    held = {own[:2]: own for own in store.changes(Versions()).changes}
    new = [own for own in marks if own[:2] not in held or held[own[:2]].time < own.time]
    forgotten = {own.key: own.time for own in new if own.kind == "forgotten"}
    for user, time in forgotten.items():
        store.forget(user, time)
    withdrawn = 0
    for part in _parts([own for own in new if own.kind == "withdrawn"]):
        withdrawn += store.set_withdrawn({own.key: own.time for own in part if own.value}, True)
        store.set_withdrawn({own.key: own.time for own in part if not own.value}, False)
    updated = 0
    for part in _parts(items):
        fields = {own.key: _merged(own, held.get(own[:2])) for own in part}
        updated += store.update_items({item: own for item, own in fields.items() if own is not None}, wall_clock())
    return updated, withdrawn, len(forgotten)


def _merged(saved: Change, held: Change | None) -> dict[str, str] | None:
    """The saved fields beneath the store's own. None where that adds nothing."""
    if held is None:
        return fields_of(saved.value)
    own = fields_of(held.value)
    older = held.time < saved.time
    both = own | fields_of(saved.value) if older else fields_of(saved.value) | own
    return None if both == own else both


def _take_copy(file: Path, copy: SqliteBackend, store: Backend) -> None:
    """Reading an older format would migrate the backup itself."""
    if SqliteBackend(file).memo == store.memo:
        raise StoreError(f"{file} is the store itself. Name a backup of it.")
    if not _is_store(file):
        raise StoreError(f"{file} is not a backup of a store. Check the path.")
    for ending in ("", "-wal"):
        if Path(f"{file}{ending}").exists():
            shutil.copyfile(f"{file}{ending}", f"{copy.name}{ending}")
    if copy.is_damaged():
        raise StoreError(f"{file} is damaged. Nothing was changed. Name an earlier backup.")


def _is_store(file: Path) -> bool:
    return file.is_file() and SqliteBackend(file).has_signature()


def _parts(values: Sequence[_T]) -> Iterator[Sequence[_T]]:
    return (values[start : start + _AT_ONCE] for start in range(0, len(values), _AT_ONCE))
