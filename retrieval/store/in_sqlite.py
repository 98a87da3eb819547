"""A store in one SQLite file, for the processes of one machine. `Backend` says what each method does.

The table `state` has one row, the store's `Versions`. `events` has the fields of `Event`, and `changes` those of
`Change` with the `number` of the write that last set each. `stamps` has the random token that each recent write of
changes drew. `keys` has the digests by which retries are known, each with a value, and with the time at which its event
was `erased`, if it was.
"""

import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

import msgspec

from retrieval.errors import StoreError
from retrieval.store.backend import (
    BEFORE_ALL,
    NEVER,
    NO_LIMIT,
    PAGE,
    STAMPS,
    Assumed,
    Change,
    Changes,
    Event,
    Kind,
    Versions,
    merged,
)
from retrieval.store.recording import DATED
from retrieval.store.sqlite_file import SqliteFile
from retrieval.support.files import writing

_VERSIONS = "SELECT * FROM state", ()
# SQL for a list of any length, which is passed as one parameter, a JSON array.
_LISTED = "(SELECT value FROM json_each(?))"
_CHANGES = "SELECT kind, key, time, value, first FROM changes"
# The index is the one that SQLite makes for the primary key, which is the key and the kind.
_CHANGES_TO = f"{_CHANGES} INDEXED BY sqlite_autoindex_changes_1 WHERE kind = ? AND key IN {_LISTED}"
_VALUES_OF = f"SELECT key, value FROM keys WHERE key IN {_LISTED}"
# Writes a change, given as its kind, key, time and value, unless the stored one is newer. `state.marks` is
# `Versions.changes`: the number of the write that is under way. It also becomes the `first` of an item's first update.
# Without `WHERE true`, SQLite would take the `ON` for a join's.
_TAKE_CHANGE = """
    INSERT INTO changes SELECT ?1, ?2, ?3, ?4, iif(?1 = 'item', marks, 0), marks FROM state WHERE true
    ON CONFLICT (key, kind) DO UPDATE SET time = excluded.time, value = excluded.value, number = excluded.number
    WHERE excluded.time >= time
"""


class SqliteBackend:
    """A `Backend` that keeps its data in a SQLite file. The protocol explains its methods."""

    def __init__(self, path: Path) -> None:
        self.file = SqliteFile(path)
        self.name = self.file.name
        self.journal = self.file.journal

    def look(self, users: Sequence[str] = (), after: Sequence[int] = ()) -> tuple[Versions, list[list[Event]]]:
        sql = f"SELECT * FROM events INDEXED BY events_of_user WHERE user = ? AND number > ? ORDER BY 1 LIMIT {PAGE}"
        queries = [(sql, parameters) for parameters in zip_longest(users, after, fillvalue=0)]
        state, *rows_of_users = self.file.read(_VERSIONS, *queries)
        return _versions(state), list(map(_events, rows_of_users))

    def changes(self, since: Versions, kinds: Collection[Kind], limit: int = NO_LIMIT) -> Changes:
        state, stamps = self.file.read(_VERSIONS, ("SELECT stamp FROM stamps WHERE number = ?", (since.changes,)))
        # A store that lacks the reader's stamp cannot say what is new to it, so every change is read.
        whole = stamps != [(since.stamp,)]
        after = BEFORE_ALL if whole else since.changes
        sql = f"{_CHANGES} WHERE kind = ? AND number > ? ORDER BY number LIMIT ?"
        rows_of_kinds = self.file.read(*[(sql, (kind, after, limit)) for kind in kinds])
        return Changes(_versions(state), whole, [Change._make(row) for rows in rows_of_kinds for row in rows])

    def changes_to(self, kind: Kind, keys: Sequence[str]) -> dict[str, Change]:
        (rows,) = self.file.read((_CHANGES_TO, (kind, _listed(keys))))
        return _by_key(rows)

    def events_after(self, number: int, limit: int) -> list[Event]:
        (rows,) = self.file.read(("SELECT * FROM events WHERE number > ? ORDER BY 1 LIMIT ?", (number, limit)))
        return _events(rows)

    def events_at(self, numbers: Sequence[int]) -> list[Event]:
        (rows,) = self.file.read((f"SELECT * FROM events WHERE number IN {_LISTED}", (_listed(numbers),)))
        return _events(rows)

    def values_of(self, keys: Sequence[str]) -> dict[str, str]:
        (rows,) = self.file.read((_VALUES_OF, (_listed(keys),)))
        return dict(rows)

    def all_keys(self) -> Iterator[dict[str, str]]:
        last = ""
        while True:
            (rows,) = self.file.read((f"SELECT key, value FROM keys WHERE key > ? ORDER BY 1 LIMIT {PAGE}", (last,)))
            if not rows:
                return
            last = rows[-1][0]
            yield dict(rows)

    def users(self) -> list[str]:
        (rows,) = self.file.read(("SELECT DISTINCT user FROM events", ()))
        return [user for (user,) in rows]

    def risks(self) -> list[str]:
        return []

    def append(self, events: Sequence[Event], keys: Mapping[str, str], assumed: Assumed) -> Versions | None:
        with self.file.writing() as db:
            if not _holds(db, assumed):
                return None
            last = _versions_in(db).events
            # An event's first field is its number, which it gets here.
            rows = ((number, *event[1:]) for number, event in enumerate(events, last + 1))
            db.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
            db.executemany("INSERT OR REPLACE INTO keys VALUES (?, ?, NULL)", sorted(keys.items()))
            db.execute("UPDATE state SET events = ?", (last + len(events),))
            return _versions_in(db)

    def change(self, changes: Sequence[Change]) -> tuple[Versions, int]:
        forgotten = [change for change in changes if change.kind == "forgotten"]
        items = [change.key for change in changes if change.kind == "item"]
        with self.file.writing(overwrite_erased=bool(forgotten)) as db:
            _stamp(db)
            stored = _by_key(db.execute(_CHANGES_TO, ("item", _listed(items))))
            for change in changes:
                if change.kind == "item" and change.key in stored:
                    change = merged(stored[change.key], change)
                db.execute(_TAKE_CHANGE, (change.kind, change.key, change.time, change.value))
            erased = 0
            for mark in forgotten:
                rows = db.execute("SELECT * FROM events WHERE user = ? AND arrived <= ?", (mark.key, mark.time))
                erased += _erase(db, _events(rows), mark.time)
            return _versions_in(db), erased

    def erase(self, events: Sequence[Event], time: int) -> None:
        with self.file.writing() as db:
            _erase(db, events, time)

    def drop_items(self, items: Sequence[Change]) -> None:
        with self.file.writing() as db:
            rows = [(update.key, update.time) for update in items]
            db.executemany("DELETE FROM changes WHERE kind = 'item' AND key = ? AND time = ?", rows)

    def drop_keys(self, erased_before: int) -> int:
        with self.file.writing() as db:
            some = f"SELECT key FROM keys WHERE erased < ? LIMIT {PAGE}"
            return db.execute(f"DELETE FROM keys WHERE key IN ({some})", (erased_before,)).rowcount

    def prepare_restore(self) -> str | None:
        return self.file.prepare_restore()

    def begin_era(self, time: int) -> Versions:
        with self.file.writing(overwrite_erased=True) as db:
            db.execute("UPDATE state SET era = max(era + 1, ?)", (time,))
            db.execute("DELETE FROM stamps")
            _stamp(db)
            return _versions_in(db)

    def event_types(self) -> str | None:
        with suppress(OSError):
            return self.file.beside("-types").read_text(encoding="utf-8")
        return None

    def set_event_types(self, text: str) -> None:
        if not self.file.path.parent.is_dir():
            raise StoreError(f"There is no folder for the store at {self.name}. Check the path.")
        try:
            with writing(self.file.beside("-types")) as draft:
                draft.chmod(0o600)
                draft.write_text(text, encoding="utf-8")
        except OSError as error:
            raise StoreError(f"Cannot write beside the store at {self.name}: {error.strerror}.") from None


def _holds(db: sqlite3.Connection, assumed: Assumed) -> bool:
    """Whether the keys, and the times at which users were forgotten, are still as the writer `assumed`."""
    values = dict(db.execute(_VALUES_OF, (_listed(assumed.keys),)))
    if values != {key: value for key, value in assumed.keys.items() if value}:
        return False
    marks = _by_key(db.execute(_CHANGES_TO, ("forgotten", _listed(assumed.forgotten))))
    times = {user: mark.time for user, mark in marks.items()}
    return times == {user: time for user, time in assumed.forgotten.items() if time != NEVER}


def _stamp(db: sqlite3.Connection) -> None:
    """Give the write of changes that is under way its number and its stamp."""
    db.execute("UPDATE state SET marks = marks + 1, stamp = hex(randomblob(8))")
    db.execute("INSERT INTO stamps SELECT marks, stamp FROM state")
    db.execute(f"DELETE FROM stamps WHERE number < (SELECT marks FROM state) - {STAMPS}")


def _erase(db: sqlite3.Connection, events: Sequence[Event], time: int) -> int:
    """Delete these events, and return how many they are. Their keys are deleted, or noted as erased at `time`."""
    for event in events:
        db.execute("DELETE FROM events WHERE number = ?", (event.number,))
        # A `DATED` key is that of an event that was sent with a time and no id.
        # An event dated in the past needs no key: its time shows that a retry is forgotten, or is in the bundle.
        if event.key.startswith(DATED) and event.time < event.arrived:
            db.execute("DELETE FROM keys WHERE key = ?", (event.key,))
        else:
            db.execute("UPDATE keys SET erased = ? WHERE key = ?", (time, event.key))
    return len(events)


def _versions(state: list[tuple]) -> Versions:
    """The versions in the rows of the table `state`. There is no row while the store's file has yet to be made."""
    return Versions._make(state[0]) if state else Versions()


def _versions_in(db: sqlite3.Connection) -> Versions:
    return _versions(db.execute(*_VERSIONS).fetchall())


def _events(rows: Iterable[tuple]) -> list[Event]:
    return list(map(Event._make, rows))


def _by_key(rows: Iterable[tuple]) -> dict[str, Change]:
    return {change.key: change for change in map(Change._make, rows)}


def _listed(values: Iterable[str | int]) -> str:
    """These values as a JSON array, which is the parameter that `_LISTED` takes."""
    return msgspec.json.encode(list(values)).decode()
