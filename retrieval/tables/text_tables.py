"""Text files as tables: telling JSON from delimited text, and both from what is neither."""

import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

import duckdb

from retrieval.errors import DataError
from retrieval.tables.archives import SHEET
from retrieval.tables.delimited import delimited_table, first_lines, largest
from retrieval.tables.files import TableFile, open_text, scratch_path
from retrieval.tables.json_tables import json_format, json_table
from retrieval.tables.table import Table


def text_table(
    name: str,
    db: duckdb.DuckDBPyConnection,
    files: Sequence[TableFile],
    scratch: Path,
    encoding: str,
    expected: Collection[str],
) -> Table:
    """Text `files` in an `encoding` as one table in `db`, which messages call `name`.

    Their copies go into the folder `scratch`. `expected` holds column names that the user has given.
    """
    copies = [
        _plain_copy(file, scratch_path(scratch, number, file.name), encoding) for number, file in enumerate(files)
    ]
    example = largest(copies)
    lines = first_lines(example.path)
    _refuse_other_formats(example.name, lines)
    form = json_format(lines)
    table = delimited_table(name, db, copies, expected) if form is None else json_table(name, db, copies, form)
    if any(file.path.suffix == SHEET for file in files):
        table.form = "a workbook"
    return table


def _plain_copy(file: TableFile, copy: Path, encoding: str) -> TableFile:
    """Copy a text `file` to `copy` in UTF-8 with one kind of line end, which is all that DuckDB reads strictly."""
    # A workbook's sheet has been written out as CSV in UTF-8, whatever encoding the user has named.
    if file.path.suffix == SHEET:
        encoding = "utf-8"
    with open_text(file.path, encoding, file.name) as text, copy.open("w", encoding="utf-8", newline="\n") as out:
        shutil.copyfileobj(text, out)
    return TableFile(copy, file.name)


def _refuse_other_formats(name: str, lines: Sequence[str]) -> None:
    start = "".join(lines).lstrip().lower()
    if "\0" in start:
        raise DataError(f"{name} has NUL bytes, so it is not UTF-8 text. If it is UTF-16, add --encoding utf-16.")
    if start.startswith(("<?xml", "<!doctype", "<html", "<table")):
        raise DataError(f"{name} is HTML or XML. Open it in a spreadsheet, and save it as CSV.")
    if start.startswith("%%matrixmarket"):
        raise DataError(f"{name} is a Matrix Market file. Save it as a table with a user and an item in each row.")
