"""JSON objects as a table, in which each field is a column, however deep it lies.

A nested field gets a dotted name, such as `user.id`. At most `MOST_NESTED` of them become columns, the shallowest
first. In SQL, the columns are `c0`, `c1` and so on, and `_file` is the path of each row's file.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Literal, TypeAlias

import duckdb

from retrieval.errors import DataError
from retrieval.tables.files import TableFile
from retrieval.tables.layout import distinct_names
from retrieval.tables.sql import file_list, literals
from retrieval.tables.table import Table
from retrieval.tables.typed_tables import MOST_NESTED

JsonFormat: TypeAlias = Literal["array", "newline_delimited", "unstructured"]
"""DuckDB's names for one array of objects, an object on each line, and objects of several lines each."""
_Keys: TypeAlias = tuple[str, ...]
"""The keys that lead to a field, from the outermost."""

_SAMPLED_OBJECTS = 3000


def json_format(lines: Sequence[str]) -> JsonFormat | None:
    """The format of a file with these first `lines`, or None if it is not JSON."""
    start = "".join(lines).lstrip()
    if start.startswith("[") and start[1:].lstrip().startswith("{"):
        return "array"
    if start.startswith("{\n"):
        return "unstructured"
    objects = sum(line.startswith('{"') for line in lines)
    return "newline_delimited" if start.startswith("{") or objects > len(lines) / 2 else None


def json_table(name: str, db: duckdb.DuckDBPyConnection, copies: Sequence[TableFile], form: JsonFormat) -> Table:
    """The `copies`, which are UTF-8 files in this `form`, as one table in `db`, which messages call `name`."""
    originals = {str(copy.path): copy.name for copy in copies}
    reader = f"""read_json_objects({file_list(originals)}, format='{form}', ignore_errors={form == "newline_delimited"},
                 hive_partitioning=false, filename='_file')"""
    fields = _fields(db, reader)
    outer = [keys for keys in fields if len(keys) == 1]
    nested = sorted((keys for keys in fields if len(keys) > 1), key=len)
    if len(outer) < 2:
        raise DataError(f"{name} is no table of JSON objects. Save it as one array of them, or with one on each line.")
    fields = outer + nested[:MOST_NESTED]

    pointers = literals(map(_pointer, fields))
    rows = f"SELECT json_extract_string(json, [{pointers}]) AS fields, _file FROM {reader} WHERE json NOTNULL"
    cells = ", ".join(f"fields[{number + 1}] AS c{number}" for number in range(len(fields)))
    columns = distinct_names([".".join(keys) for keys in fields])
    table = Table(
        name,
        db,
        form="a JSON array" if form == "array" else "JSON Lines",
        columns=columns,
        source=f"SELECT {cells}, _file FROM ({rows})",
        originals=originals,
        extras=columns[len(outer) :],
    )
    # With `ignore_errors`, DuckDB gives NULL for a line that is no JSON.
    table.malformed, first_copy = table.row(f"SELECT count(*), min(_file) FROM {reader} WHERE json ISNULL")
    if table.malformed:
        table.first_malformed = f"a line of {originals[first_copy]}"
    return table


def _fields(db: duckdb.DuckDBPyConnection, reader: str) -> list[_Keys]:
    """The fields that the first objects have, at any depth, in the order in which they appear."""
    fields: dict[_Keys, None] = {}
    for (text,) in db.execute(f"SELECT json FROM {reader} WHERE json NOTNULL LIMIT {_SAMPLED_OBJECTS}").fetchall():
        with suppress(ValueError, RecursionError):
            fields |= dict.fromkeys(_fields_within(json.loads(text), above=()))
    return list(fields)


def _fields_within(value: object, above: _Keys) -> Iterator[_Keys]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield (*above, key)
            yield from _fields_within(inner, (*above, key))


def _pointer(keys: _Keys) -> str:
    """The field's JSON Pointer."""
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)
