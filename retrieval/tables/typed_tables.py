"""Frames and Parquet files, whose columns have names and types, as tables of text.

In SQL, a table's columns are `c0`, `c1` and so on, and `_file` is the path of each row's file.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import duckdb

from retrieval.errors import DataError
from retrieval.tables.files import TableFile
from retrieval.tables.frames import readable
from retrieval.tables.layout import distinct_names
from retrieval.tables.sql import file_list, first_line, identifier
from retrieval.tables.table import Table

MOST_NESTED = 200
"""How many fields of objects become columns."""
# By DuckDB's name for a type, SQL for the text of a column `{0}`, where a plain cast would not do.
_AS_TEXT = {
    # Past 2^24 a float32 has lost digits, and is written as a spreadsheet writes such a number.
    "float": "CASE WHEN abs({0}) >= 16777216 THEN printf('%.9e', {0}) ELSE {0}::VARCHAR END",
    # Hive and TensorFlow keep text as bytes. Other bytes, such as a hash, stay escaped.
    "blob": "coalesce(CASE WHEN NOT contains({0}::VARCHAR, '\\x00') THEN try(decode({0})) END, {0}::VARCHAR)",
}


class _Field(NamedTuple):
    """A column, or a field within one."""

    name: str
    expression: str
    type: Any


def frame_table(name: str, db: duckdb.DuckDBPyConnection, frame: Any) -> Table:
    """A pandas, Polars or Arrow `frame` as a table in `db`, which messages call `name`."""
    try:
        db.register("frame", readable(frame))
    except duckdb.Error as error:
        raise DataError(f"Cannot read the frame: {first_line(error)}.") from None
    table = _as_text(name, db, "a frame", "frame", originals={})
    numbers = [str(number) for number in range(len(table.columns))]
    # pandas numbers the columns of a frame that was given no names.
    table.header = list(table.columns) != numbers
    return table


def parquet_table(name: str, db: duckdb.DuckDBPyConnection, files: Sequence[TableFile], form: str = "Parquet") -> Table:
    """Parquet `files` as one table in `db`, which messages call `name`. `form` says what they came from."""
    originals = {str(file.path.absolute()): file.name for file in files}
    reader = f"read_parquet({file_list(originals)}, union_by_name=true, hive_partitioning=false, filename='_file')"
    return _as_text(name, db, form, reader, originals)


def _as_text(name: str, db: duckdb.DuckDBPyConnection, form: str, relation: str, originals: dict[str, str]) -> Table:
    """A `Table` with the columns of a `relation` as text, and a further column for each field of an object.

    `relation` is SQL for the rows with their own names and types. `originals` has the user's name for each file by its
    path, and is empty for a frame. Messages call the table `name`, and its format `form`.
    """
    typed = db.sql(f"FROM {relation}")
    types = dict(zip(typed.columns, typed.types, strict=True))
    fields = [_Field(column, identifier(column), types[column]) for column in types if column != "_file"]
    own_count = len(fields)
    for field in fields:  # This reaches the fields that it adds, too.
        if field.type.id == "struct" and len(fields) < own_count + MOST_NESTED:
            for key, child_type in field.type.children:
                fields.append(_Field(f"{field.name}.{key}", f"({field.expression}).{identifier(key)}", child_type))

    cells = []
    for number, field in enumerate(fields):
        text = _AS_TEXT.get(field.type.id, "{0}::VARCHAR").format(field.expression)
        cells.append(f"{text} AS c{number}")
    is_from_files = bool(originals)
    if is_from_files:
        cells.append("_file")
    columns = distinct_names([field.name for field in fields])
    source = f"SELECT {', '.join(cells)} FROM {relation}"
    return Table(name, db, form, columns, source, originals=originals, extras=columns[own_count:])
