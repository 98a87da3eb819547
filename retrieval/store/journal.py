"""The `-known` file: this machine's own notes of what a store hides, and of how far the store has come.

Whoever writes to the store or reads it adds a line of JSON. The store is the record, so nothing fails for want of
the journal.

What a store hides is in its marks, and how far it has come in its `Versions`. A reader that finds the store behind the
journal knows that it has lost writes, and goes on hiding what the journal's marks hide.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from retrieval.errors import PolyrecError
from retrieval.store.backend import NEVER, Change, Versions
from retrieval.support.files import open_private, writing


class Position(NamedTuple):
    """How much of which file has been read."""

    inode: int = 0
    """It tells the file from another that has taken its place."""
    length: int = 0
    """In bytes."""


class Notes(NamedTuple):
    """The marks and the versions in some lines of a journal, and the position after those lines."""

    marks: list[Change]
    versions: list[Versions]
    position: Position


class _Line(msgspec.Struct, omit_defaults=True):
    marks: list[Change] = []
    versions: Versions | None = None
    # Format 1 had only ids. They are read as marks that hide, which have the value `1`, with `NEVER` for a time.
    withdrawn: list[str] = []
    forgotten: list[str] = []


_LINE = msgspec.json.Decoder(_Line)


def end_of(journal: Path) -> Position:
    """The position at which nothing is left to read."""
    try:
        status = journal.stat()
    except OSError:
        return Position()
    return Position(status.st_ino, status.st_size)


def read(journal: Path, position: Position) -> Notes:
    """The lines after a position, or all of them if the file has been replaced. A line cut short is skipped."""
    try:
        with journal.open("rb") as file:
            status = os.fstat(file.fileno())
            is_same_file = position.inode == status.st_ino and position.length <= status.st_size
            start = file.seek(position.length if is_same_file else 0)
            text = file.read()
    except OSError:
        return Notes([], [], end_of(journal))
    notes = Notes([], [], Position(status.st_ino, start + len(text)))
    for line_text in filter(None, text.split(b"\n")):
        with suppress(msgspec.DecodeError):
            line = _LINE.decode(line_text)
            notes.marks.extend(line.marks)
            notes.marks.extend(Change("withdrawn", item, NEVER, "1") for item in line.withdrawn)
            notes.marks.extend(Change("forgotten", user, NEVER, "1") for user in line.forgotten)
            if line.versions is not None:
                notes.versions.append(line.versions)
    return notes


def append(journal: Path, marks: Sequence[Change], versions: Versions) -> None:
    """Note that the store had these marks, at these versions."""
    with suppress(OSError):
        journal.parent.mkdir(0o700, parents=True, exist_ok=True)
        with open_private(journal, "ab") as file:
            file.write(_line(marks, versions))


def rewrite(journal: Path, marks: Sequence[Change], versions: Versions) -> None:
    """Put one line in the place of a journal that has grown long."""
    with suppress(OSError, PolyrecError), writing(journal) as draft:
        draft.chmod(journal.stat().st_mode)
        draft.write_bytes(_line(marks, versions))


def _line(marks: Sequence[Change], versions: Versions) -> bytes:
    """One line of a journal. It begins with a line end, in case a crash has cut the previous line short."""
    return b"\n" + msgspec.json.encode(_Line(list(marks), versions)) + b"\n"
