"""Finding the files that a path names, and opening them as text.

A *partition* is a folder with a name such as `event=buy`, which gives a column's value for all the files within it.
"""

import glob
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO, TextIO, TypeAlias

from retrieval.errors import DataError

File: TypeAlias = Path | zipfile.Path

# The bytes that each kind of file starts with.
ZIP = b"PK\x03\x04"
GZIP = b"\x1f\x8b"
PARQUET = b"PAR1"
OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
SQLITE_DATABASE = b"SQLite format 3\0"

WORKBOOKS = (".xlsx", ".xls", ".ods")
_TABLES = (".csv", ".tsv", ".txt", ".dat", ".data", ".inter", ".json", ".jsonl", ".ndjson", ".parquet")


@dataclass(frozen=True)
class TableFile:
    """A file to read, at a `path` that may be a copy's, with the `name` that the user knows it by."""

    path: Path
    name: str


def find_files(path: Path) -> list[Path]:
    """The file at the `path`, the tables under that folder, or the matches of that glob, by name.

    For a path within a file, such as `book.xlsx/Orders`, it is that file.
    """
    if path.is_file():
        return [path]
    if path.is_dir():
        within = [file.relative_to(path) for file in path.rglob("*") if file.is_file()]
        return [path / name for name in tables_among(within, str(path))]
    if path.exists():
        raise DataError(f"{path} is not a regular file. Save what it holds to one, and name that.")
    holders = [parent for parent in path.parents if parent.is_file()]
    matches = map(Path, glob.glob(str(path.expanduser()), recursive=True))  # noqa: PTH207
    files = holders or sorted(file for file in matches if file.is_file())
    if not files:
        raise DataError(f"There is no file at {path}. Check the path.")
    return files


def tables_among(names: Sequence[PurePath], folder: str) -> list[PurePath]:
    """Which files to read in a `folder`, given their `names` within it: its tables, or else its zips and workbooks."""
    tables = [name for name in names if named_as_table(name)]
    archives = [name for name in names if named_as(name, (".zip", *WORKBOOKS))]
    if not tables and not archives:
        raise DataError(f"{folder} holds no CSV, TSV, Parquet or JSON Lines file. Name the file itself.")
    return sorted(tables or archives)


def named_as(name: PurePath, suffixes: Sequence[str]) -> bool:
    """Whether a file's `name` has one of these `suffixes`, and is not that of a hidden file or of Excel's lock."""
    return name.suffix.lower() in suffixes and name.name[0] not in ".~_"


def named_as_table(name: PurePath) -> bool:
    """Whether a file with this `name` within a folder or a zip is a table, and is neither hidden nor a README."""
    file_name = name.name.lower()
    is_hidden = any(part.startswith((".", "_")) for part in name.parts)
    return file_name.removesuffix(".gz").endswith(_TABLES) and not is_hidden and not file_name.startswith("readme")


def partitions_of(name: str) -> list[str]:
    """The folders such as `event=buy` that the file with this `name` lies in."""
    return [folder for folder in PurePath(name).parent.parts if re.fullmatch(r"\w+=.*", folder)]


def scratch_path(scratch: Path, number: int, name: str) -> Path:
    """A place under `scratch` for a copy of the file with this `number` and `name`, within the same partitions."""
    folder = scratch.joinpath(*partitions_of(name))
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{number:08}"


def empty(name: File | str) -> DataError:
    """The error for a table with this `name` and no rows."""
    return DataError(f"{name} is empty: it has no rows. Export it again.")


def starts_with(file: File, signature: bytes) -> bool:
    """Whether the first bytes of the `file` are the `signature`."""
    with file.open("rb") as stream:
        return stream.read(len(signature)) == signature


@contextmanager
def open_text(file: File, encoding: str, name: str | None = None) -> Iterator[TextIO]:
    """The text of a `file`, gzipped or not, with every kind of line end as a newline. Messages call it `name`."""
    name = name or str(file)
    try:
        if starts_with(file, ZIP):
            raise DataError(f"{name} is a zip archive or a workbook. Unpack it, or save it as text.")
        with ExitStack() as stack:
            stream: IO[bytes] | gzip.GzipFile = stack.enter_context(file.open("rb"))
            if starts_with(file, GZIP):
                stream = stack.enter_context(gzip.GzipFile(fileobj=stream))
            yield _decoded(stream, encoding)
    except UnicodeError:
        raise DataError(
            f"{name} is not {encoding} text. Name its encoding, as in --encoding latin-1, cp1252 or utf-16."
        ) from None
    except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error):
        raise DataError(f"{name} is a damaged or unfinished gzip or zip file. Copy it again.") from None


def _decoded(stream: IO[bytes] | gzip.GzipFile, encoding: str) -> TextIO:
    try:
        return io.TextIOWrapper(stream, "utf-8-sig" if encoding.lower() == "utf-8" else encoding)
    except LookupError:
        raise DataError(f"Unknown --encoding {encoding}. Try utf-8, cp1252, latin-1 or utf-16.") from None
