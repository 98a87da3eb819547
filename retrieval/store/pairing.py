"""What a bundle and its store note of one another, so that neither is used wrongly without the other.

The store gets the bundle's event types, with which a writer that has no bundle reads a table as the fit did.

The bundle gets the store's name, in a file `.store` within its folder, which moves with it. The same goes into a file
beside the path that the bundle was opened by, which stays when the folder is replaced or a link is repointed.

A store *hides* something once it has withdrawn an item, or forgotten or merged a user. Its *journal* is the file beside
it whose name ends in `-known`, where this machine notes those marks.
"""

import logging
import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from retrieval.errors import PolyrecError, StoreError
from retrieval.store.backend import Backend
from retrieval.support.files import STORE_NOTE

if TYPE_CHECKING:
    from retrieval.model.catalogue import EventTypes

STORE_FILE = "store.sqlite"
_LOG = logging.getLogger(__name__)


class _Note(Struct):
    """What a bundle keeps of the store that it has been served with."""

    store: str
    """A file's whole path, or a URL without its password."""
    host: str
    """The machine that wrote the note. Only there does a missing file show that the store was removed."""
    binding: bool
    """Whether the bundle insists on this store. It does if the store hides something, or lies beside the bundle."""


class Pairing:
    """Writes the notes that a store, and a bundle with these event `types`, keep of one another.

    The bundle's `folder` may be unknown. A note that cannot be written is no error.
    """

    def __init__(self, folder: Path | None, store: Backend, types: "EventTypes | None") -> None:
        self._folder = folder
        self._store = store
        self._types = types
        # The last arguments of `note`, so that the same notes are not written again.
        self._noted: tuple[bool, bool] | None = None

    def note(self, *, has_content: bool, hides: bool) -> None:
        """Write the notes that are due, given whether the store has been written to, and whether it hides anything."""
        if (has_content, hides) == self._noted:
            return
        self._noted = has_content, hides
        with suppress(PolyrecError):
            types = msgspec.json.encode(self._types).decode()
            noted = self._store.event_types()
            # A bundle without types leaves nothing beside a store that has yet to be made.
            if types != noted and (has_content or self._types is not None or noted is not None):
                self._store.set_event_types(types)
        if has_content and self._folder is not None:
            note_store(self._folder, self._store, hides=hides)


def note_store(folder: Path, store: Backend, *, hides: bool) -> None:
    """Note that the bundle at `folder` goes with this store, and whether the store `hides` any user or item."""
    name = store.name if "://" in store.name else str(Path(store.name).resolve())
    stores_beside = [str(path.resolve()) for path in _stores_beside(folder)]
    note = _Note(name, socket.gethostname(), binding=hides or name in stores_beside)
    inside, beside = _note_files(folder)
    # A store beside the given path is found even after the folder is replaced, so it needs no second note.
    is_found_by_path = name == stores_beside[0]
    files = [inside] if is_found_by_path else [inside, beside]
    for file in files:
        earlier = _read(file)
        would_unbind = earlier is not None and earlier.binding and not note.binding
        if earlier != note and not would_unbind:
            with suppress(OSError):
                file.write_bytes(msgspec.json.encode(note))


def usual_store(folder: Path) -> str:
    """The store of the bundle at `folder`, where none is named: the one beside it, or else the one it had before."""
    beside = _stores_beside(folder)
    in_use = [path for path in beside if _is_in_use(path)]
    if len({path.resolve() for path in in_use}) > 1:
        raise StoreError(
            f"{folder} is a link, with a store at both {in_use[0]} and {in_use[1]}. Name one with --store."
        )
    if in_use:
        return str(in_use[0])
    notes = [note for note in map(_read, _note_files(folder)) if note is not None and not _was_removed(note)]
    for note in notes:
        if note.binding and "://" not in note.store and _is_in_use(Path(note.store)):
            return note.store
        if note.binding:
            raise StoreError(
                f"{folder} has been served with the store at {note.store}, and would show what that hides. "
                "Name the store with --store or $POLYREC_STORE, or give --store none to do without it."
            )
    if notes:
        _LOG.warning("%s has been served with the store at %s, which is not named now.", folder, notes[0].store)
    return str(beside[-1])


def bundle_beside(location: str) -> Path | None:
    """The bundle that `fit` and export put beside a store at this location, if there is one."""
    folder = Path(location).with_name("bundle") if Path(location).name == STORE_FILE else None
    return folder if folder is not None and folder.is_dir() else None


def _stores_beside(folder: Path) -> list[Path]:
    """Where a bundle's store may be: beside the `folder` as it was given, and beside its target if it is a link."""
    as_written = Path(os.path.normpath(folder / os.pardir / STORE_FILE))
    real = folder.resolve().parent / STORE_FILE
    return [as_written] if as_written.resolve() == real.resolve() else [as_written, real]


def _note_files(folder: Path) -> tuple[Path, Path]:
    """The two files that name a bundle's store: the one within its `folder`, and the one beside that."""
    as_written = Path(os.path.abspath(folder))  # noqa: PTH100  A link must not be followed.
    return folder / STORE_NOTE, as_written.parent / f".{as_written.name}{STORE_NOTE}"


def _read(file: Path) -> _Note | None:
    try:
        return msgspec.json.decode(file.read_bytes(), type=_Note)
    except (OSError, msgspec.DecodeError):
        return None


def _is_in_use(store: Path) -> bool:
    """Whether there is a store at this path. One whose file is missing counts as long as its journal is there."""
    return store.exists() or Path(f"{store.resolve()}-known").exists()


def _was_removed(note: _Note) -> bool:
    """Whether the noted store was a file on this machine that is gone with its journal, to start afresh."""
    return "://" not in note.store and note.host == socket.gethostname() and not _is_in_use(Path(note.store))
