"""From a column of attributes as a shop wrote it to one as a catalogue keeps it: plain numbers, and lists as `a|b`.

A column's *style* is how it writes its lists, such as `brackets` or `commas`. A *plain* number has no currency and no
marks between its thousands, so `$1,299.50` becomes `1299.50`.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from retrieval.errors import DataError
from retrieval.model.catalogue.columns import is_missing
from retrieval.model.catalogue.written_numbers import PLAIN_NUMBER, AmbiguousNumbers, parse_number, plain_numbers
from retrieval.tables.list_cells import find_style, free_values, names_a_list, values_in, with_bars
from retrieval.tables.names import TITLE, plain
from retrieval.tables.table import Table

# Up to this share of a column of prices may be words, such as `on request`.
_MOST_WORDS = 0.2
_FREE = re.compile(r"free( to play)?|gratis|gratuit|kostenlos", re.IGNORECASE)


class Attribute(NamedTuple):
    """One column of attributes, as a catalogue keeps it."""

    cells: list[str | None]
    list_style: str | None
    """How the column wrote its lists, if it has any."""


def read_attribute(table: Table, column: str, cells: Sequence[str | None]) -> Attribute:
    """The `cells` of a `column` of a `table`, in a catalogue's form. Any doubt goes into the table's notes."""
    if TITLE.fits(column) or plain(column) == "vector":
        return Attribute(list(cells), None)
    counts = Counter(cell for cell in cells if cell is not None)
    counts = Counter({cell: count for cell, count in counts.items() if not is_missing(cell)})
    style = None
    rewritten = None if names_a_list(column) else _as_numbers(table, column, counts)
    if rewritten is None:
        style = find_style(column, list(counts))
        rewritten = {} if style is None else _as_lists(column, list(counts), style)
    # A cell that is rewritten as nothing becomes a missing one.
    replacements = {cell: text or None for cell, text in rewritten.items()}
    return Attribute([replacements.get(cell, cell) if cell else cell for cell in cells], style)


def _as_lists(column: str, cells: Sequence[str], style: str) -> dict[str, str]:
    """Each of these distinct `cells`, which are lists in this `style`, with its text as `a|b`."""
    # Values that turn up in several places of a list are no halves of a name such as `Smith, John`.
    known_values = free_values(values_in(cell, style) for cell in cells) if style == "commas" else set()
    return {cell: with_bars(cell, column, style, known_values) for cell in cells}


def _as_numbers(table: Table, column: str, counts: Counter[str]) -> dict[str, str] | None:
    """The plain number for each cell that needs another text, or None if these are not numbers.

    `counts` says how often each cell occurs. Numbers that cannot be read safely stay as they are, with a note.
    """
    points_may_group = table.separator == ";"  # Semicolons suggest a locale in which 1.299 may be 1299.
    if not points_may_group and all(map(PLAIN_NUMBER.fullmatch, counts)):
        return {}
    numbers = {}
    words = []
    for cell in counts:
        number = parse_number(cell)
        if number is not None:
            numbers[cell] = number
        elif re.search(r"\d", cell):
            return None
        else:
            words.append(cell)

    where = f"Column {column} of {table.name}"
    units = sorted({number.unit for number in numbers.values()} - {""})
    has_formatting = not all(map(PLAIN_NUMBER.fullmatch, numbers))
    zeros = {word: "0" for word in words if _FREE.fullmatch(word)}
    others = [word for word in words if word not in zeros]
    # Words may stand only among numbers that are written like prices, and only a few of them.
    if words and (not has_formatting or sum(counts[word] for word in others) > _MOST_WORDS * counts.total()):
        return None
    if not units and any(re.search(r"\w", word) for word in words):  # They may be sizes, such as 10,5 and XL.
        return None
    if len(units) > 1:
        table.notes.append(f"{where} is read as text, since it mixes the currencies {units[0]} and {units[1]}.")
        return {}
    try:
        plain_cells = plain_numbers(numbers, points_may_group=points_may_group)
    except AmbiguousNumbers as error:
        if not has_formatting:  # As text, `1.299` would still pass for a number.
            raise DataError(f"{where} holds {error}") from None
        table.notes.append(f"{where} is read as text, since it holds {error}")
        return {}
    if others:
        table.notes.append(f"{where} is read as numbers, so cells such as {others[0]!r:.40} count as empty.")
    return plain_cells | zeros | dict.fromkeys(others, "")
