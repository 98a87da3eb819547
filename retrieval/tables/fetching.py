"""From wherever a table is to plain files on this machine, which are all that the readers know."""

import shutil
import sys
from pathlib import Path

from retrieval.errors import DataError
from retrieval.tables import buckets, databases
from retrieval.tables.archives import unpacked
from retrieval.tables.files import TableFile, empty, find_files
from retrieval.tables.locations import S3, Pipe, Url
from retrieval.tables.names import listed


def fetch(location: Path | Pipe | Url, scratch: Path) -> list[TableFile]:
    """The files at a `location`, as they are. What is not a file here is copied whole into the folder `scratch`."""
    if isinstance(location, Path):
        files = [TableFile(path, str(path)) for path in find_files(location)]
    elif isinstance(location, Pipe):
        files = [_drain(location, scratch / "piped")]
    elif location.scheme == S3:
        files = buckets.download(location, scratch / "downloads")
    else:
        databases.copy_rows(location, scratch / "rows.parquet")
        files = [TableFile(scratch / "rows.parquet", str(location))]
    files = [file for file in files if file.path.stat().st_size]
    if not files:
        raise empty(str(location))
    return files


def fetch_tables(location: Path | Pipe | Url, scratch: Path) -> list[TableFile]:
    """The local files for a `location`, with each zip or workbook replaced by copies of its tables in `scratch`.

    A location within an archive, such as `book.xlsx/Orders`, gives only the tables that it names.
    """
    files = fetch(location, scratch)
    tables = unpacked(files, scratch)
    name = str(location)
    chosen = tables
    is_within_archive = Path(files[0].name) in Path(name).parents
    if is_within_archive:
        chosen = [table for table in tables if Path(table.name).is_relative_to(name)]
    if not chosen:
        others = f" It has {listed([table.name for table in tables])}." if tables else ""
        raise DataError(f"There is no table at {name}.{others}")
    return chosen


def _drain(pipe: Pipe, copy: Path) -> TableFile:
    """Write all that comes through a `pipe` to the file `copy`. A pipe without a path is standard input."""
    if pipe.path is None and (sys.stdin is None or sys.stdin.isatty()):
        raise DataError("`-` reads a table from standard input, and nothing is piped in. Pipe one, or name a file.")
    with copy.open("wb") as out:
        if pipe.path is None:
            shutil.copyfileobj(sys.stdin.buffer, out)
        else:
            with pipe.path.open("rb") as stream:
                shutil.copyfileobj(stream, out)
    return TableFile(copy, str(pipe))
