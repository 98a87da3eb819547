"""The separator and the header of a text table, from its first lines.

DuckDB's own sniffer takes one cut line as grounds for another separator, and `#` for a comment.
"""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import dropwhile

from retrieval.tables.names import is_known, plain

SEPARATORS = {"\t": "tabs", "::": "::", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
# Files with other separators often hold stray quotes, so there a quote never hides a separator.
QUOTED = (",", ";", "|")
TITLE_ROWS = 20
_NUMBER_OR_DATE = re.compile(r"[-+]?\.?\d[-+\d.,:/ eTZ]*")

_Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Layout:
    separator: str
    columns: tuple[str, ...]
    header: bool
    skip: int
    """The lines above the first row of data."""


def find_layout(lines: Sequence[str], expected: Collection[str] = ()) -> Layout | None:
    """None if the lines hold nothing. `expected` holds column names that the user has given."""
    readings = {separator: _rows(lines, separator) for separator in SEPARATORS}
    if not readings[","]:
        return None
    separator = max(readings, key=lambda s: _regularity(readings[s]) * (0.4 if s == " " else 1))
    if not _regularity(readings[separator]):
        separator = ","
    rows = readings[separator]
    if not rows:
        return None
    width = _width(rows)
    given = {plain(name) for name in expected if not name.isdecimal()}

    def names_in(row: _Row) -> int:
        return sum(is_known(cell) or plain(cell) in given for cell in row[1])

    # A spreadsheet pads a title to the table's width.
    untitled = list(dropwhile(lambda row: sum(map(bool, row[1])) == 1, rows))
    if untitled and names_in(untitled[0]) and len(untitled[0][1]) == width and _looks_like_header(untitled[0][1], []):
        rows = untitled
    top = max(rows[:TITLE_ROWS], key=names_in)
    if names_in(top) < 2:
        top, *below = [row for row in rows if len(row[1]) == width]
        first = next(cell for cell in top[1] if cell)  # A data frame's index has no name.
        if not is_known(first) and not _looks_like_header(top[1], [cells for _, cells in below]):
            skip = 0 if top == rows[0] else top[0] - 1
            return Layout(separator, tuple(f"column{n + 1}" for n in range(width)), False, skip)
    return Layout(separator, distinct_names(top[1]), True, top[0])


def distinct_names(cells: Sequence[str]) -> tuple[str, ...]:
    names: list[str] = []
    for number, cell in enumerate(cells, 1):
        repeated = cell.casefold() in map(str.casefold, names)
        # A repeat keeps its plain name, so that choosing between the two is left to the user.
        names.append(f"column{number}" if not cell else cell + "_" * number if repeated else cell)
    return tuple(names)


def _rows(lines: Sequence[str], separator: str) -> list[_Row]:
    """The rows that are not blank, each with the number of its last line."""
    if separator in QUOTED:
        reader = csv.reader((line[:100_000] for line in lines), delimiter=separator, skipinitialspace=True)
        try:
            rows = [(reader.line_num, cells) for cells in reader]
        except csv.Error:
            return []
    else:
        rows = [(number, line.rstrip("\n ").split(separator)) for number, line in enumerate(lines, 1)]
    rows = [(number, [cell.strip().strip('"') for cell in cells]) for number, cells in rows]
    return [row for row in rows if any(row[1])]


def _width(rows: list[_Row]) -> int:
    counts = Counter(len(cells) for _, cells in rows)
    return max(counts, key=lambda width: (counts[width], width))


def _regularity(rows: list[_Row]) -> float:
    """The share of rows that have the commonest number of fields, among rows with several."""
    split = [row for row in rows if len(row[1]) > 1]
    return [len(cells) for _, cells in split].count(_width(split)) / len(rows) if split else 0


def _looks_like_header(first: list[str], below: list[list[str]]) -> bool:
    if any(_NUMBER_OR_DATE.fullmatch(cell) for cell in first):
        return False
    columns = list(zip(first, *below, strict=True))
    if below and any(name and all(map(_NUMBER_OR_DATE.fullmatch, rest)) for name, *rest in columns):
        return True
    return not any(re.search(r"\d", name) or name in rest for name, *rest in columns)
