"""CSV and its like as a table.

A file's *layout* is its separator, its columns' names, whether it has a header, and how many lines to skip. In SQL, a
file's fields are `f0`, `f1` and so on, and the table's columns are `c0`, `c1` and so on. `QUOTED` has the separators
that quotes can protect.
"""

import os
from collections.abc import Collection, Sequence
from itertools import groupby, islice
from pathlib import Path

import duckdb

from retrieval.errors import DataError
from retrieval.tables.backslashes import escapes_with_backslashes, rewrite_without_backslashes
from retrieval.tables.files import TableFile, empty
from retrieval.tables.layout import QUOTED, SEPARATORS, Layout, find_layout
from retrieval.tables.names import listed, plain
from retrieval.tables.sql import file_list, literal
from retrieval.tables.table import Table

_FIRST_LINES = 300
# The longest line that is read, in bytes.
_LONGEST_LINE = 16_000_000
# This much of a file's end is read, to tell whether its last line was cut short.
_LAST_BYTES = 20_000
# A field this wide is likelier a time or an id than a word.
_FIXED_WIDTH = 10
# SQL that takes the quotes off a field `{0}`, in a file whose separator is not one of `QUOTED`. Quotes within the field
# may be doubled, or escaped with a backslash.
_UNWRAPPED = r"""CASE WHEN {0} NOT LIKE '"%"' THEN {0}
                      WHEN contains({0}, '\"') AND regexp_full_match({0}, '"([^"\\]|\\.)*"')
                          THEN regexp_replace({0}[2:-2], '\\(["\\])', '\1', 'g')
                      ELSE replace({0}[2:-2], '""', '"') END"""


def first_lines(copy: Path) -> list[str]:
    """Enough lines of a UTF-8 `copy` to tell its format by."""
    with copy.open(encoding="utf-8", newline="\n") as text:
        lines = iter(lambda: text.readline(_LONGEST_LINE), "")
        return list(islice(lines, _FIRST_LINES))


def largest(files: Sequence[TableFile]) -> TableFile:
    """The largest of these `files`, which best shows what they are all like."""
    return max(files, key=lambda file: file.path.stat().st_size)


def delimited_table(
    name: str, db: duckdb.DuckDBPyConnection, copies: Sequence[TableFile], expected: Collection[str]
) -> Table:
    """The `copies`, which are UTF-8 files that may be changed, as one table in `db`, which messages call `name`.

    `expected` holds column names that the user has given.
    """
    example = largest(copies)
    layout = find_layout(first_lines(example.path), expected)
    if layout is None:
        raise empty(name)

    layouts = {}
    cut_files = []
    for copy in copies:
        # Under a header, each file may have the columns in an order of its own.
        copy_layout = find_layout(first_lines(copy.path), expected) if layout.header else layout
        if copy_layout is None:
            continue
        if sorted(map(plain, copy_layout.columns)) != sorted(map(plain, layout.columns)):
            raise DataError(
                f"{copy.name} has the columns {listed(copy_layout.columns)}, but {example.name} has "
                f"{listed(layout.columns)}. Name one, such as {example.name}, or files of one kind with a glob."
            )
        layouts[str(copy.path)] = copy_layout
        if _drop_cut_line(copy.path, copy_layout.separator):
            cut_files.append(copy.name)
        if escapes_with_backslashes(copy.path, copy_layout):
            rewrite_without_backslashes(copy, copy_layout)

    # Neighbouring files with one layout are read in one call, which keeps the rows in the order of the files.
    runs_of_one_layout = groupby(layouts, key=layouts.__getitem__)
    queries = [_query(list(paths), run_layout, layout.columns) for run_layout, paths in runs_of_one_layout]
    return Table(
        name,
        db,
        form=f"fields separated by {SEPARATORS[layout.separator]}" + ("" if layout.header else ", no header"),
        columns=layout.columns,
        source=" UNION ALL ".join(queries),
        header=layout.header,
        originals={str(copy.path): copy.name for copy in copies},
        malformed=len(cut_files),
        first_malformed=f"the last line of {cut_files[0]}" if cut_files else "",
        separator=layout.separator,
    )


def _query(paths: Sequence[str], layout: Layout, columns: Sequence[str]) -> str:
    """SQL for the rows of the files at these `paths`, which have one `layout`, in the order of these `columns`."""
    plain_names = [plain(column) for column in layout.columns]
    is_quoted = layout.separator in QUOTED
    cells = []
    for number, column in enumerate(columns):
        place = number if layout.columns == columns else plain_names.index(plain(column))
        text = f"f{place}" if is_quoted else _UNWRAPPED.format(f"f{place}")
        cells.append(f"{text} AS c{number}")
    fields = ", ".join(f"f{place}: 'VARCHAR'" for place in range(len(columns)))
    quote = literal('"' if is_quoted else "")
    return f"""SELECT {", ".join(cells)}, _file FROM read_csv(
        {file_list(paths)}, auto_detect=false, header=false, skip={layout.skip}, delim={literal(layout.separator)},
        quote={quote}, escape={quote}, new_line='\\n', columns={{{fields}}}, hive_partitioning=false,
        max_line_size={_LONGEST_LINE}, buffer_size={2 * _LONGEST_LINE}, filename='_file', store_rejects=true)"""


def _drop_cut_line(copy: Path, separator: str) -> bool:
    """Remove a last line that stops inside a field of fixed width, and return whether there was one.

    Half a timestamp would otherwise pass for a time in 1970.
    """
    size = copy.stat().st_size
    with copy.open("rb") as file:
        file.seek(max(size - _LAST_BYTES, 0))
        *earlier_lines, last_line = file.read().split(b"\n")

    def last_field_width(line: bytes) -> int:
        return len(line.rpartition(separator.encode())[2])

    whole_lines = earlier_lines[1:]  # The first may be a header, or have been read from its middle.
    widths = [width for width in map(last_field_width, whole_lines) if width]
    is_fixed = len(widths) > 2 and len(set(widths)) == 1 and widths[0] >= _FIXED_WIDTH
    # An empty last field is a missing value, as it would be in any other line.
    has_last_field = bool(last_line.rpartition(separator.encode())[2].strip())
    is_cut = is_fixed and has_last_field and last_field_width(last_line) < widths[0]
    if is_cut:
        os.truncate(copy, size - len(last_line))
    return is_cut
