"""Opening any table that a user brings."""

import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb

from retrieval.errors import DataError
from retrieval.tables import Rows, is_frame, name_of
from retrieval.tables.databases import DATABASE_NAMES
from retrieval.tables.fetching import fetch_tables
from retrieval.tables.files import PARQUET, SQLITE_DATABASE, TableFile, partitions_of, starts_with
from retrieval.tables.locations import Url, parse_location
from retrieval.tables.names import plain
from retrieval.tables.shapes import refuse_mind
from retrieval.tables.sql import first_line, literal
from retrieval.tables.table import Table
from retrieval.tables.text_tables import text_table
from retrieval.tables.typed_tables import frame_table, parquet_table


@contextmanager
def open_table(rows: Rows, encoding: str = "utf-8", expected: Collection[str] = ()) -> Iterator[Table]:
    """Open a table for as long as the block lasts. DuckDB's errors on reading it become a `DataError`.

    Args:
        rows: A frame, a file, a folder or a glob, the URL of a database or a bucket, or `-` for standard input.
        encoding: The encoding of text files.
        expected: Column names that the user has given, which help to tell a header from a row.
    """
    name = name_of(rows)
    with tempfile.TemporaryDirectory(prefix="polyrec-") as scratch, _connect(Path(scratch)) as db:
        try:
            if is_frame(rows):
                yield frame_table(name, db, rows)
            else:
                yield _stored_table(rows, db, Path(scratch), encoding, expected)
        except (duckdb.InvalidInputException, duckdb.IOException, duckdb.ConversionException) as error:
            cause = re.sub(f' in file "{re.escape(scratch)}[^"]*"', "", first_line(error)).rstrip(". ")
            raise DataError(f"Cannot read {name}: {cause}. Export it again.") from None


def _connect(scratch: Path) -> duckdb.DuckDBPyConnection:
    settings: dict[str, Any] = {"temp_directory": str(scratch / "spill"), "autoinstall_known_extensions": False}
    db = duckdb.connect(config=settings)
    db.execute("SET TimeZone = 'UTC'")
    db.execute(f"SET pandas_analyze_sample = {2**62}")  # From a sample of whole numbers, 2.5 would become 2.
    with suppress(duckdb.InvalidInputException):  # A notebook without ipywidgets has no bar, and refuses this.
        db.execute("SET enable_progress_bar = false")
    return db


def _stored_table(
    rows: Rows, db: duckdb.DuckDBPyConnection, scratch: Path, encoding: str, expected: Collection[str]
) -> Table:
    """Open a table that is no frame, with any copies of its files in the folder `scratch`."""
    location = parse_location(rows)
    name = str(location)
    files = fetch_tables(location, scratch)
    if isinstance(location, Url) and location.scheme in DATABASE_NAMES:  # Its rows were fetched as Parquet.
        return parquet_table(name, db, files, form=DATABASE_NAMES[location.scheme])
    if starts_with(files[0].path, SQLITE_DATABASE):
        raise DataError(f"{name} is a SQLite database. Name one of its tables, as in 'sqlite:///shop.db?table=events'.")
    if any(starts_with(file.path, PARQUET) for file in files):
        table = parquet_table(name, db, files)
    else:
        table = text_table(name, db, files, scratch / "copies", encoding, expected)
    if not isinstance(location, Path):  # The MIND data set has its own reader, which takes only local files.
        refuse_mind(table)
    _add_partitions(table, files)
    return table


def _add_partitions(table: Table, files: Sequence[TableFile]) -> None:
    """Add a column for each kind of folder such as `event=buy`, unless the files have their own of that name."""
    folders = [folder for file in files for folder in partitions_of(file.name)]
    for column in dict.fromkeys(folder.partition("=")[0] for folder in folders):
        if plain(column) in map(plain, table.columns):
            continue
        # `_file` is the path of each row's file. Hive and Spark write the name below where the value is missing.
        pattern = literal(f".*/{re.escape(column)}=([^/]*)/")
        value = f"url_decode(regexp_extract(_file, {pattern}, 1))"
        table.add_column(column, f"nullif({value}, '__HIVE_DEFAULT_PARTITION__')")
        table.extras = [*table.extras, column]
