"""The tables of a store in SQLite, and how those of earlier formats become them."""

import sqlite3
from collections.abc import Iterator
from itertools import groupby

from retrieval.store.backend import FORMAT, Change
from retrieval.store.changing import NAMES, names_in
from retrieval.store.migrations import OldEvent, plain_marks, upgraded_events, upgraded_update
from retrieval.support.plain import plain_id

APPLICATION = int.from_bytes(b"PREC")
"""What SQLite's header calls the application id, by which a store is told from any other database."""

# The one row of `state` is the store's `Versions`: its random `id`, its count of writes of changes (`marks`), the
# number of its last event, the random `stamp` of the last write of changes, and the `era`, which each restore raises.
# `stamps` has the stamps of the recent writes. `changes` has the newest mark or update of each kind for each id, its
# `key`, with the `number` of the write that set it. `first` is the number of the write that first updated an item.
_CHANGES = [
    "CREATE TABLE state (id TEXT, marks INTEGER, events INTEGER, stamp TEXT, era INTEGER)",
    "CREATE TABLE stamps (number INTEGER PRIMARY KEY, stamp TEXT)",
    """CREATE TABLE changes (
        kind TEXT, key TEXT, time INTEGER, value TEXT, first INTEGER, number INTEGER, PRIMARY KEY (key, kind)
    ) WITHOUT ROWID""",
    "CREATE INDEX changes_in_order ON changes (kind, number)",
]
# Events are numbered in the order of their arrival. An event's `key` is the digest by which a retry of it is known.
# `keys` has what is needed to judge such a retry, and the time at which the event was `erased`, if it was.
_EVENTS = [
    """CREATE TABLE events (
        number INTEGER PRIMARY KEY, user TEXT, item TEXT, time INTEGER, type TEXT, quantity REAL, key TEXT,
        arrived INTEGER
    )""",
    "CREATE INDEX events_of_user ON events (user)",
    "CREATE TABLE keys (key TEXT PRIMARY KEY, value TEXT, erased INTEGER) WITHOUT ROWID",
    "CREATE INDEX erased_keys ON keys (erased) WHERE erased NOTNULL",
]
_FIRST_STAMP = "INSERT INTO stamps SELECT marks, stamp FROM state"


def create(db: sqlite3.Connection) -> None:
    """Make an empty database an empty store."""
    db.execute(f"PRAGMA application_id = {APPLICATION}")
    db.execute(f"PRAGMA user_version = {FORMAT}")
    for statement in [*_CHANGES, *_EVENTS]:
        db.execute(statement)
    db.execute("INSERT INTO state VALUES (hex(randomblob(8)), 0, 0, hex(randomblob(8)), 0)")
    db.execute(_FIRST_STAMP)
    db.commit()
    db.execute("PRAGMA journal_mode = WAL")


def format_of(db: sqlite3.Connection) -> int:
    """The format that the store is in."""
    return db.execute("PRAGMA user_version").fetchone()[0]


def migrate(db: sqlite3.Connection) -> None:
    """Bring the store to this release's format, within the caller's transaction."""
    if format_of(db) == 1:
        _from_format_1(db)
    if format_of(db) == 2:
        _from_format_2(db)


def _from_format_1(db: sqlite3.Connection) -> None:
    """Turn format 1's tables of withdrawn items and forgotten users into the table `changes` of format 2."""
    withdrawn = [item for (item,) in db.execute("SELECT item FROM withdrawn")]
    marks = plain_marks(withdrawn, db.execute("SELECT user, time FROM forgotten"))
    for statement in _CHANGES:
        db.execute(statement)
    db.execute("INSERT INTO state SELECT id, marks, events, hex(randomblob(8)), 0 FROM versions")
    db.execute(_FIRST_STAMP)
    db.executemany("INSERT INTO changes VALUES (?, ?, ?, ?, ?, 0)", marks)
    for table in ("versions", "withdrawn", "forgotten"):
        db.execute(f"DROP TABLE {table}")
    db.execute("PRAGMA user_version = 2")


def _from_format_2(db: sqlite3.Connection) -> None:
    """Give format 2's events their keys and times of arrival, and each field of an update a time of its own."""
    db.execute("ALTER TABLE events RENAME TO old_events")
    for statement in _EVENTS:
        db.execute(statement)
    forgotten = dict(db.execute("SELECT key, time FROM changes WHERE kind = 'forgotten'"))
    for old_events in _old_events_by_user(db):
        events, keys = upgraded_events(old_events, forgotten)
        db.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?)", events)
        db.executemany("INSERT INTO keys VALUES (?, ?, NULL)", keys.items())
    db.execute("DROP TABLE old_events")

    old_updates = db.execute("SELECT kind, key, time, value, first FROM changes WHERE kind = 'item'").fetchall()
    updates = [upgraded_update(Change._make(row)) for row in old_updates]
    rows = [(update.value, update.key) for update in updates]
    db.executemany("UPDATE changes SET value = ? WHERE kind = 'item' AND key = ?", rows)
    db.execute("INSERT INTO keys VALUES (?, ?, NULL)", (NAMES, names_in(updates)))
    db.execute("PRAGMA user_version = 3")


def _old_events_by_user(db: sqlite3.Connection) -> Iterator[list[OldEvent]]:
    """The events of format 2, one user's at a time. Their `given` is the time as it was sent, or empty."""
    db.create_function("plain", 1, plain_id, deterministic=True)
    rows = db.execute("SELECT number, user, item, time, type, given != '' FROM old_events ORDER BY plain(user)")
    for _, events in groupby(map(OldEvent._make, rows), key=lambda event: plain_id(event.user)):
        yield list(events)
