"""Rows that hold a list of items, and perhaps lists of their times and ratings beside it, as one row for each event.

A column's *style* is how it writes its lists: in `BRACKETS`, or bare with one of the `_BARE_STYLES`' separators. The
*leader* is the column whose lists are spread, and another is *in step* with it if its lists are as long. A table's
`first_rows` has the cells of its first rows by column, and its `sample` those that are not empty. The shares that they
are compared with are rules of thumb.
"""

import re
from collections.abc import Sequence

from retrieval.errors import DataError
from retrieval.model.catalogue.columns import is_missing
from retrieval.tables.list_cells import BRACKETS, free_share, holds_objects, is_bracketed, share_alone, values_in
from retrieval.tables.names import listed
from retrieval.tables.sql import literal
from retrieval.tables.table import Table
from retrieval.tables.times import looks_like_times

_BARE_STYLES = {"bars": "|", "semicolons": ";", "commas": ",", "spaces": " "}
# A list's values go to DuckDB joined by this character, which no id holds. It takes text much faster than a list.
_BETWEEN = "\x1f"


def spread_lists(table: Table, user: str, item: str) -> None:
    """If the column `item` of a `table` holds lists, or else the column `user` does, give each value a row of its own.

    Columns whose lists are as long as those are spread in step with them. Any other cell is repeated.
    """
    column = item
    style = _list_style(table, item)
    if style is None and _is_mostly_bracketed(table.sample[user]):
        column = user
        style = _list_style(table, user)
    if style is None:
        return
    in_step = _columns_in_step(table, column, style)
    table.db.create_function("joined_values", _joined_values, ["VARCHAR", "VARCHAR"], "VARCHAR")
    table.set_source(_spread_query(table, column, {column: style} | in_step))
    beside = f", in step with those in {listed(list(in_step))}" if in_step else ""
    table.notes.append(f"Column {column} holds lists, and each of their values is read as a row{beside}.")


def holds_lists(table: Table, column: str) -> bool:
    """Whether a `column` of a `table` holds lists of ids."""
    return _list_style(table, column) is not None


def _list_style(table: Table, column: str) -> str | None:
    """How a column of ids writes its lists, or None if each cell is one id."""
    cells = [cell for cell in table.sample[column] if not is_missing(cell)]
    if not _is_mostly_bracketed(cells):
        return next((style for style in _BARE_STYLES if _are_bare_lists(table, column, style)), None)
    # A tuple that recurs, such as `(12, 3)`, is one id.
    if cells[0].startswith("(") and _are_ids_in_parts(cells, BRACKETS):
        return None
    where = f"Column {column} of {table.name}"
    if any(map(holds_objects, cells)):
        raise DataError(f"{where} holds lists of objects. Give each object a row of its own, as SQL's `unnest` does.")
    if any(re.match(r".\s*[\[({]", cell) for cell in cells):
        raise DataError(f"{where} holds lists within lists. Give each event a row of its own.")
    if any(re.search(r"[\s,]\.\.\.[\s,]", cell) for cell in cells):
        raise DataError(f"{where} holds lists that NumPy has cut short with `...`. Export them in full, as Parquet.")
    return BRACKETS


def _is_mostly_bracketed(cells: Sequence[str]) -> bool:
    """Whether most of these cells are lists in brackets. Ids such as `{6F96-19FF}`, with no comma, are not."""
    bracketed = [cell for cell in cells if is_bracketed(cell)]
    are_lists = any(cell.startswith("[") or "," in cell for cell in bracketed)
    return are_lists and 2 * len(bracketed) > len(cells)


def _are_bare_lists(table: Table, column: str, style: str) -> bool:
    """Whether a `column` of ids holds lists without brackets, parted by the separator of this `style`.

    Unlike the parts of ids such as `12 345` or `shirt|red`, a list's values turn up in any place, and in any number.
    """
    cells = list(dict.fromkeys(table.sample[column]))
    if not any(_BARE_STYLES[style] in cell for cell in cells):
        return False
    lists = [values_in(cell, style) for cell in cells]
    values = [value for cell_values in lists if len(cell_values) > 1 for value in cell_values]
    # A code has a digit in it, and no space.
    are_codes = all(re.fullmatch(r"[\w.:-]*\d[\w.:-]*", value) for value in values)
    if not values or (style == "spaces" and not are_codes):  # Names share their words.
        return False
    in_step = _columns_in_step(table, column, style)
    if any(_holds_times(table, other, its_style) for other, its_style in in_step.items()):
        return True
    # Most of the values also fill a cell by themselves.
    if share_alone(lists) > 0.8:
        return True
    if all(re.fullmatch(r"\w+:[\d.]+", value) for value in values):
        raise DataError(
            f"Column {column} of {table.name} holds lists of pairs, such as {values[0]:.40}. "
            "Give each event a row of its own."
        )
    if _are_ids_in_parts(table.sample[column], style):
        return False
    lengths = set(map(len, lists))
    # Either most values turn up in several places (alone, first or later), or they are codes in lists of many lengths.
    return free_share(lists) > 0.6 or (are_codes and len(lengths) > 3)


def _are_ids_in_parts(cells: Sequence[str], style: str) -> bool:
    """Whether these cells are single ids with several parts, such as `shirt|red`, and no lists.

    Such an id recurs, with a row for each of its events. Lists seldom come twice, or else they come in many lengths.
    """
    distinct = set(cells)
    lengths = {len(values_in(cell, style)) for cell in distinct}
    # Each cell comes at least twice on average, and they have one or two lengths.
    return 2 * len(distinct) <= len(cells) and len(lengths) < 3


def _holds_times(table: Table, column: str, style: str) -> bool:
    return looks_like_times([value for cell in table.sample[column] for value in values_in(cell, style)])


def _columns_in_step(table: Table, leader: str, leaders_style: str) -> dict[str, str]:
    """The other columns whose lists are as long as the `leader`'s on most rows, each with its style."""
    lengths = [len(values_in(cell, leaders_style)) if cell else 0 for cell in table.first_rows[leader]]
    # A list of one is as long as any single value, so it shows nothing unless it is in brackets.
    telling = [row for row, length in enumerate(lengths) if length > 1]
    in_step: dict[str, str] = {}
    for column, cells in table.first_rows.items():
        is_in_brackets = _is_mostly_bracketed(table.sample[column])
        rows = telling or (range(len(cells)) if is_in_brackets else [])
        styles = [BRACKETS] if is_in_brackets else list(_BARE_STYLES)
        for style in styles:
            matching = sum(len(values_in(cells[row], style)) == lengths[row] for row in rows)
            if column != leader and matching > 0.9 * len(rows) and not _is_one_value(cells, style):
                in_step.setdefault(column, style)
    return in_step


def _is_one_value(cells: Sequence[str], style: str) -> bool:
    """Whether the `style` is spaces, and those lie within single values, such as `2024-03-14 09:00` or a name."""
    # Spaces part values only in a column of numbers, of lower-case words, or of ISO times with their `T`.
    return style == "spaces" and not all(re.fullmatch(r"[\d.\s]*|[a-z_\s]*|(\S+T\S+\s*)*", cell) for cell in cells)


def _joined_values(cell: str, style: str) -> str:
    return _BETWEEN.join(values_in(cell.strip(), style))


def _spread_query(table: Table, leader: str, styles: dict[str, str]) -> str:
    """SQL for the table's rows, with the columns that have these `styles` unnested side by side."""
    # A key is a column's name in SQL.
    leaders_key = table.key(leader)
    as_lists = []
    spread = []
    for column in table.columns:
        key = table.key(column)
        if column not in styles:
            as_lists.append(key)
            spread.append(key)
            continue
        # An empty list leaves one row, which is counted as having no item.
        as_lists.append(f"string_split(joined_values(coalesce({key}, ''), '{styles[column]}'), '{_BETWEEN}') AS {key}")
        uneven = literal(f"a row's lists in {leader} and {column} differ in length")
        checked = f"CASE WHEN len({key}) = len({leaders_key}) OR {key} = [''] THEN {key} ELSE error({uneven}) END"
        spread.append(f"unnest({checked}) AS {key}")
    return f"SELECT {', '.join(spread)} FROM (SELECT {', '.join(as_lists)} FROM ({table.source}))"
