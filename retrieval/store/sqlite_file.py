"""The file of a store in SQLite: making it, connecting to it, and taking turns to write to it.

Beside the file lie SQLite's own `-wal` and `-shm`, the writers' `-lock`, and the *journal*, `-known`, in which this
machine notes the store's marks. A journal without its store shows that a store has gone missing. SQLite's *log* is the
`-wal` file, and a *checkpoint* moves its pages into the database.
"""

import os
import secrets
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from retrieval.errors import StoreError
from retrieval.store import sqlite_schema
from retrieval.store.backend import FORMAT, check_format
from retrieval.store.connections import Pool
from retrieval.support.files import open_private, sync_folder

# In seconds. A reader never waits for a writer, only for recovery after a crash.
_READER_WAITS = 0.25
_WRITER_WAITS = 60
_TRY_LOCK_EVERY = 0.002
# The files that SQLite keeps a database in.
_ENDINGS = ("-wal", "-shm", "")
# The bytes of SQLite's header that hold the application id.
_APPLICATION_ID = slice(68, 72)


class SqliteFile:
    """The SQLite file of a store, with its connections.

    Reading makes no file: until the first write, the store is empty. Only its owner may read what is made.
    """

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self.path = path.resolve()
        self.journal = self.beside("-known")
        # Two pools, since a reader's connection gives up on a locked file much sooner than a writer's.
        self._readers = Pool()
        self._writers = Pool()

    def beside(self, ending: str) -> Path:
        """The file whose name is the store's with this ending."""
        return self.path.with_name(self.path.name + ending)

    def read(self, *queries: tuple[str, tuple[Any, ...]]) -> list[list[Any]]:
        """The rows of each query, which is some SQL and its parameters."""
        try:
            inode = self._inode()
            if inode is None:
                return [[] for _ in queries]
            with self._readers.borrowed(inode, self._connect_reader) as db:
                return [db.execute(sql, parameters).fetchall() for sql, parameters in queries]
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"Cannot read the store at {self.name}: {_cause(error)}.") from None

    @contextmanager
    def writing(self, *, overwrite_erased: bool = False) -> Iterator[sqlite3.Connection]:
        """One transaction. With `overwrite_erased`, what it deletes is gone from the disk when the block ends."""
        with self._explaining_write(), self._writer() as db, self._turn():
            open_private(self.journal, "ab").close()  # Every write makes sure that the journal exists.
            db.execute("BEGIN IMMEDIATE")
            with db:
                yield db
            if overwrite_erased:
                with suppress(sqlite3.Error):  # The old pages then stay until a later checkpoint.
                    db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def prepare_restore(self) -> str | None:
        """Make a new store if there is none, or a damaged one. Returns where a damaged one was put."""
        aside = None
        with self._explaining_write():
            # Without its journal, a file that cannot be read may never have been a store.
            if self.path.exists() and self.journal.exists() and self.is_damaged():
                aside = f"{self.path}.damaged-{secrets.token_hex(4)}"
            elif self.path.exists():
                return None
            self.close()
            for ending in _ENDINGS:
                with suppress(FileNotFoundError):
                    if aside is None:
                        self.beside(ending).unlink()
                    else:
                        self.beside(ending).rename(aside + ending).chmod(0o600)
            self._create()
        return aside

    def is_store(self) -> bool:
        """Whether the file is there, and has the header of a store."""
        if not self.path.is_file():
            return False
        with self.path.open("rb") as file:
            header = file.read(_APPLICATION_ID.stop)
        return int.from_bytes(header[_APPLICATION_ID]) == sqlite_schema.APPLICATION

    def is_damaged(self) -> bool:
        """Whether SQLite's own check finds fault with the file."""
        try:
            with closing(self._open(_WRITER_WAITS)) as db:
                return not self.path.stat().st_size or db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",)
        except sqlite3.OperationalError as error:  # Locked, or not allowed.
            raise StoreError(f"Cannot read the store at {self.name}: {error}.") from None
        except sqlite3.DatabaseError:
            return True

    def seal(self) -> None:
        """Leave the store as one file, which can be moved, and read where nothing can be written."""
        self._readers.close()
        with self._explaining_write(), self._writer() as db:
            db.execute("PRAGMA journal_mode = DELETE")
        self.close()

    def close(self) -> None:
        """Close the connections. The next use opens new ones."""
        self._readers.close()
        self._writers.close()

    @contextmanager
    def _writer(self) -> Iterator[sqlite3.Connection]:
        inode = self._inode()
        while inode is None:
            self._create()
            inode = self._inode()
        with self._writers.borrowed(inode, self._connect_writer) as db:
            yield db

    def _turn(self) -> FileLock:
        """The lock that a writer holds until its checkpoint has ended, which is longer than it holds SQLite's own.

        Up to 3.51.2, SQLite can lose a transaction that resets the log just as another connection starts a checkpoint
        (sqlite.org/wal.html#walresetbug). Only a writer does either, so under this lock the two never meet.
        """
        mode = stat.S_IMODE(self.path.stat().st_mode)
        return FileLock(self.beside("-lock"), _WRITER_WAITS, mode, poll_interval=_TRY_LOCK_EVERY)

    @contextmanager
    def _explaining_write(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"Cannot write to the store at {self.name}: {_cause(error)}. Nothing changed.") from None

    def _inode(self) -> int | None:
        """The file's inode, which tells it from another in its place. None if the file has yet to be made."""
        try:
            return self.path.stat().st_ino
        except FileNotFoundError:  # Every query comes by here until the first write, so these are the cheap calls.
            if not os.access(self.path.parent, os.F_OK):
                raise StoreError(f"There is no folder for the store at {self.name}. Check the path.") from None
            if os.access(self.journal, os.F_OK) and not self.path.exists():
                way_out = f"Put it back, run `retrieval-client store restore`, or remove {self.journal} to start anew."
                raise StoreError(f"{self.name} is missing. {way_out}") from None
            return None

    def _open(self, waits: float) -> sqlite3.Connection:
        uri = f"{self.path.as_uri()}?mode=rw"
        return sqlite3.connect(uri, waits, isolation_level=None, check_same_thread=False, uri=True)

    def _connect_reader(self) -> sqlite3.Connection:
        return self._connect(_READER_WAITS)

    def _connect_writer(self) -> sqlite3.Connection:
        return self._connect(_WRITER_WAITS)

    def _connect(self, waits: float) -> sqlite3.Connection:
        """Connect to the store, which is checked and, if need be, migrated. The connection `waits` so many seconds."""
        db = self._open(waits)
        try:
            if db.execute("PRAGMA application_id").fetchone()[0] != sqlite_schema.APPLICATION:
                raise StoreError(f"{self.name} is not a Polyrec store. Name another file.")
            check_format(self.name, sqlite_schema.format_of(db))
            db.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON")
            if sqlite_schema.format_of(db) < FORMAT:
                self._migrate()
        except BaseException:
            db.close()
            raise
        return db

    def _migrate(self) -> None:
        """Bring the file to this release's format in one transaction, unless another process has done so first.

        The store's files also become private, since earlier releases left them open to all.
        """
        for ending in (*_ENDINGS, "-known"):
            with suppress(OSError):
                self.beside(ending).chmod(0o600)
        with self._turn(), closing(self._open(_WRITER_WAITS)) as db, db:
            db.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; BEGIN IMMEDIATE")
            sqlite_schema.migrate(db)

    def _create(self) -> None:
        """Make an empty store. It appears whole or not at all, and only once, however many writers try."""
        draft = self.path.with_name(f".{self.path.name}-{secrets.token_hex(4)}")
        try:
            open_private(draft, "xb").close()  # SQLite gives its other files the same rights.
            with closing(sqlite3.connect(draft)) as db:
                sqlite_schema.create(db)
            with suppress(FileExistsError):
                self.path.hardlink_to(draft)  # Unlike a rename, this never replaces another writer's new store.
            sync_folder(self.path.parent)
        finally:
            draft.unlink(missing_ok=True)


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error).rstrip(".")
