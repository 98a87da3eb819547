"""Finding a store.

A *location* is the path of a SQLite file, a Redis URL, or `none` to do without a store. A bundle's *usual* store is the
one beside it, or else the one that it was served with before.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from retrieval.errors import StoreError
from retrieval.store.backend import Backend
from retrieval.store.hidden import read_hidden
from retrieval.store.pairing import STORE_FILE, note_store, usual_store

Location: TypeAlias = str | os.PathLike[str]

VARIABLE = "POLYREC_STORE"
NO_STORE = "none"
USUAL_STORE = f"${VARIABLE}, or {STORE_FILE} beside the bundle"


def locate(named: Location | None, bundle: Path) -> str:
    """The store that was named, or else the environment's, or else the usual one of the bundle at this path."""
    if named is not None:
        return os.fspath(named)
    return os.environ.get(VARIABLE) or usual_store(bundle)


def open_backend(location: str) -> Backend:
    """The store at a path or a Redis URL. It connects when it is first used."""
    if location in ("", NO_STORE):
        raise StoreError("There is no store to write to. Name a file or a Redis URL.")
    if "://" in location:
        from retrieval.store.in_redis import RedisBackend

        return RedisBackend(location)
    if location.startswith(("redis:/", "rediss:/")) or location.endswith(":6379"):
        raise StoreError("A store in Redis is named by a whole URL, such as redis://localhost:6379.")
    from retrieval.store.in_sqlite import SqliteBackend

    return SqliteBackend(Path(location))


def describe(location: str) -> str:
    """Which store is in use at this location, if any, in words that follow `with`."""
    if location == NO_STORE:
        return "no store, so no one is forgotten and nothing withdrawn"
    backend = open_backend(location)
    try:
        versions, _ = backend.look()
    except StoreError:
        return f"the store at {backend.name}, which is out of reach"
    # A store gets its id with the first write. The journal, this machine's notes of it, would show an earlier store.
    if not versions.id and not backend.journal.exists():
        return f"the bundle alone, as there is no store yet at {backend.name}"
    return f"the store at {backend.name}"


def note_store_of(bundle: Path, location: str) -> None:
    """For a server that works from a copy: note in the folder `bundle` that it is served with this store."""
    if location == NO_STORE:
        return
    with suppress(StoreError):
        backend = open_backend(location)
        hidden = read_hidden(backend, insist=False)
        if hidden.versions.id:
            note_store(bundle, backend, hides=hidden.hides_anything)


def absolute(location: str) -> str:
    """The same location, for a process in another folder."""
    return location if location == NO_STORE or "://" in location else str(Path(location).absolute())
