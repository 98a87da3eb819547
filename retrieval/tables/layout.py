"""The separator and the header of a text table, from its first lines.

DuckDB's own sniffer takes one cut line as grounds for another separator, and `#` for a comment.

A name is *known* if it is a usual one for a column, such as `user_id`. Names are compared in their *plain* form,
without case, spaces or punctuation.
"""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import dropwhile
from typing import NamedTuple

from retrieval.tables.names import is_known, plain

# Each separator that is tried, with what messages call it. Of two that do equally well, the earlier is taken.
SEPARATORS = {"\t": "tabs", "::": "::", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
# The separators that are plain text within quotes. Files with other separators often hold stray quotes.
QUOTED = (",", ";", "|")
TITLE_ROWS = 20
"""How many rows may stand above a header."""
# Text is full of spaces, so they must split the rows much more regularly than any other separator does.
_WEIGHT_OF_SPACES = 0.4
# Only this many characters of a line go to Python's CSV reader, which refuses a very long field.
_LONGEST_SAMPLED = 100_000
_NUMBER_OR_DATE = re.compile(r"[-+]?\.?\d[-+\d.,:/ eTZ]*")


@dataclass(frozen=True)
class Layout:
    """How a text table is written: what parts its fields, what its columns are called, and whether it has a header."""

    separator: str
    columns: tuple[str, ...]
    header: bool
    skip: int
    """The lines above the first row of data."""


class _Row(NamedTuple):
    last_line: int
    """The number, from 1, of the line on which the row ends. A field in quotes may span several."""
    cells: list[str]


def find_layout(lines: Sequence[str], expected: Collection[str] = ()) -> Layout | None:
    """The layout of a file with these first `lines`, or None if they hold nothing.

    `expected` holds column names that the user has given.
    """
    separator, rows = _split_best(lines)
    if not rows:
        return None
    width = _commonest_width(rows)
    expected_names = {plain(name) for name in expected if not name.isdecimal()}

    def names_in(row: _Row) -> int:
        return sum(is_known(cell) or plain(cell) in expected_names for cell in row.cells)

    # Skip any title above a header. A spreadsheet pads a title to the table's width, so it is a row with one value.
    untitled = list(dropwhile(lambda row: sum(map(bool, row.cells)) == 1, rows))
    if untitled and names_in(untitled[0]) and len(untitled[0].cells) == width and _is_header(untitled[0], below=[]):
        rows = untitled

    # A row with two known or expected names is the header. Failing that, the first row of the usual width may be one.
    top = max(rows[:TITLE_ROWS], key=names_in)
    if names_in(top) < 2:
        top, *below = [row for row in rows if len(row.cells) == width]
        first_name = next(cell for cell in top.cells if cell)  # A data frame's index has no name.
        if not is_known(first_name) and not _is_header(top, below):
            columns = tuple(f"column{number + 1}" for number in range(width))
            return Layout(separator, columns, header=False, skip=0 if top == rows[0] else top.last_line - 1)
    return Layout(separator, distinct_names(top.cells), header=True, skip=top.last_line)


def distinct_names(cells: Sequence[str]) -> tuple[str, ...]:
    """Names for columns whose header has these `cells`, none of them empty or alike."""
    names: list[str] = []
    for number, cell in enumerate(cells, 1):
        if not cell:
            names.append(f"column{number}")
        elif cell.casefold() in map(str.casefold, names):
            # `plain` ignores underscores, so a repeated name suits the same role, and the user is asked to choose.
            names.append(cell + "_" * number)
        else:
            names.append(cell)
    return tuple(names)


def _split_best(lines: Sequence[str]) -> tuple[str, list[_Row]]:
    """The separator that splits the lines most regularly, and the rows that it gives."""
    splits = {separator: _split(lines, separator) for separator in SEPARATORS}
    scores = {separator: _regularity(rows) for separator, rows in splits.items()}
    scores[" "] *= _WEIGHT_OF_SPACES
    best = max(scores, key=scores.__getitem__)
    # Commas are the default: where no separator splits a row, or where reading with commas gives no row at all.
    separator = best if scores[best] and splits[","] else ","
    return separator, splits[separator]


def _split(lines: Sequence[str], separator: str) -> list[_Row]:
    """The rows that are not blank."""
    if separator in QUOTED:
        reader = csv.reader((line[:_LONGEST_SAMPLED] for line in lines), delimiter=separator, skipinitialspace=True)
        try:
            rows = [_Row(reader.line_num, cells) for cells in reader]
        except csv.Error:
            return []
    else:
        rows = [_Row(number, line.rstrip("\n ").split(separator)) for number, line in enumerate(lines, 1)]
    rows = [_Row(row.last_line, [cell.strip().strip('"') for cell in row.cells]) for row in rows]
    return [row for row in rows if any(row.cells)]


def _commonest_width(rows: Sequence[_Row]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width))


def _regularity(rows: Sequence[_Row]) -> float:
    """The share of the rows that have the commonest number of fields, among the numbers above one."""
    counts = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(counts.values()) / len(rows) if counts else 0


def _is_header(top: _Row, below: Sequence[_Row]) -> bool:
    """Whether a row looks like names, for the rows `below` it: words over numbers, or words that never recur."""
    if any(_NUMBER_OR_DATE.fullmatch(cell) for cell in top.cells):
        return False
    columns = list(zip(top.cells, *(row.cells for row in below), strict=True))
    if below and any(name and all(map(_NUMBER_OR_DATE.fullmatch, cells)) for name, *cells in columns):
        return True
    return not any(re.search(r"\d", name) or name in cells for name, *cells in columns)
