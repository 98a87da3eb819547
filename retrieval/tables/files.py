"""Finding the files that a path names, and opening them as text."""

import glob
import gzip
import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO, TypeAlias

from retrieval.errors import DataError

File: TypeAlias = Path | zipfile.Path

WORKBOOKS = (".xlsx", ".xls", ".ods")
_SUFFIXES = {".csv", ".tsv", ".txt", ".dat", ".data", ".inter", ".json", ".jsonl", ".ndjson", ".parquet"}


def find_files(path: Path) -> list[Path]:
    """One file, the tables under a folder, or the matches of a glob; empty files left out."""
    if path.is_dir():
        files = [file for file in path.rglob("*") if file.is_file() and named_as_table(file.relative_to(path))]
        files = files or [file for file in path.rglob("[!.~_]*") if file.suffix.lower() in (".zip", *WORKBOOKS)]
        if not files:
            raise DataError(f"{path} holds no CSV, TSV, Parquet or JSON Lines file. Name the file itself.")
    elif path.is_file():
        files = [path]
    elif path.exists():
        raise DataError(f"{path} is not a regular file. Save what it holds to one, and name that.")
    else:
        matches = map(Path, glob.glob(str(path.expanduser()), recursive=True))  # noqa: PTH207
        files = [file for file in matches if file.is_file()]
        if not files:
            raise DataError(f"There is no file at {path}. Check the path.")
    files = sorted(file for file in files if file.stat().st_size)
    if not files:
        raise empty(path)
    return files


def empty(path: File | str) -> DataError:
    return DataError(f"{path} is empty: it has no rows. Export it again.")


def starts_with(file: File, signature: bytes) -> bool:
    with file.open("rb") as stream:
        return stream.read(len(signature)) == signature


@contextmanager
def open_text(file: File, encoding: str, name: Path | None = None) -> Iterator[TextIO]:
    """The file's text, gzipped or not, with every kind of line end as a newline."""
    try:
        if starts_with(file, b"PK\x03\x04"):
            raise DataError(f"{file} is a zip archive or a workbook. Unpack it, or save it as text.")
        with file.open("rb") as raw, gzip.open(raw) if starts_with(file, b"\x1f\x8b") else raw as stream:
            try:
                text = io.TextIOWrapper(stream, "utf-8-sig" if encoding.lower() == "utf-8" else encoding)
            except LookupError:
                raise DataError(f"Unknown --encoding {encoding}. Try utf-8, cp1252, latin-1 or utf-16.") from None
            yield text
    except UnicodeError:
        raise DataError(
            f"{name or file} is not {encoding} text. Name its encoding, as in --encoding latin-1, cp1252 or utf-16."
        ) from None
    except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error):
        raise DataError(f"{name or file} is a damaged or unfinished gzip or zip file. Copy it again.") from None


def named_as_table(name: Path) -> bool:
    hidden = any(part.startswith((".", "_")) for part in name.parts) or name.name.lower().startswith("readme")
    return not hidden and Path(name.name.lower().removesuffix(".gz")).suffix in _SUFFIXES
