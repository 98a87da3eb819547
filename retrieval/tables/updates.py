"""A table of changes to items. Unlike an items file, it may have no bad row at all.

MIND is Microsoft's data set of news, whose file of articles has a reader of its own.
"""

from collections.abc import Sequence
from typing import TypeAlias

from retrieval.errors import DataError
from retrieval.tables import Rows
from retrieval.tables.attribute_cells import read_attribute
from retrieval.tables.files import File
from retrieval.tables.ids import NEVER_A_VALUE, id_expression
from retrieval.tables.items import id_column
from retrieval.tables.mind import find_news, read_news
from retrieval.tables.names import named, plain
from retrieval.tables.table import Table
from retrieval.tables.tables import open_table

_Columns: TypeAlias = dict[str, list[str | None]]
"""Cells by column, with the ids under `item`."""
_Row: TypeAlias = tuple[str | None, ...]


def read_updates(
    rows: Rows,
    limit: int,
    encoding: str = "utf-8",
    *,
    column: str | None = None,
    hint: str | None = None,
    clear: bool = False,
) -> list[dict[str, str | None]]:
    """Read a table of changes as the rows that `Store.update_items` takes.

    Args:
        rows: The table, or MIND's news.
        limit: The most rows that it may have.
        encoding: The encoding of text files.
        column: The column of ids, if the user has named it.
        hint: What that column is likely to be called otherwise.
        clear: Whether an empty cell takes a value away. Otherwise it is left out of its row.
    """
    news = find_news(rows, encoding)
    if news is not None:
        columns = _news_columns(news, encoding)
    else:
        with open_table(rows, encoding, list(filter(None, [column or hint]))) as table:
            columns = _table_columns(table, limit, column, hint)
    updates = []
    for cells in zip(*columns.values(), strict=True):
        updates.append({name: cell for name, cell in zip(columns, cells, strict=True) if clear or cell})
    return updates


def _news_columns(news: File, encoding: str) -> _Columns:
    catalogue, _ = read_news(news, encoding)
    attributes = {name: texts.take() for name, texts in catalogue.attributes.items()}
    return {"item": list(catalogue.ids.take()), "title": catalogue.titles.take(), **attributes}


def _table_columns(table: Table, limit: int, column: str | None, hint: str | None) -> _Columns:
    """The cells of a `table` of at most `limit` rows, by column, with numbers and lists as a catalogue keeps them.

    The ids are in the `column` that the user has named, or else in one that is chosen with the `hint` of a name.
    """
    if not table.header:
        raise DataError(f"{table.name} has no header. Add a line that names its columns, such as item,title,price.")
    item = named(table.columns, column, "--item-column") if column else id_column(table, hint)
    others = [name for name in table.columns if name != item and name not in table.nested]
    clashing = [name for name in others if plain(name) == "item"]
    if clashing:
        raise DataError(f"The ids of {table.name} are in {item}, so no other column may be named {clashing[0]}.")
    if table.load(table.columns, limit + 1) > limit:
        raise DataError(f"{table.name} has over {limit:,} rows, which is the most for one call. Split it.")
    if table.malformed:
        raise DataError(f"The fields of {table.first_malformed} do not match the rest. Nothing was changed.")

    selected = [id_expression(table, item)]
    # A text that marks a gap, such as `#N/A`, counts as an empty cell.
    selected += [f"if({key} IN {NEVER_A_VALUE}, NULL, {key})" for key in map(table.key, others)]
    rows = table.db.execute(f"SELECT {', '.join(selected)} FROM cells ORDER BY rowid").fetchall()
    rows = _one_row_for_each_item(rows, others, table.name)
    columns = {"item": [row[0] for row in rows]}
    for place, name in enumerate(others, 1):
        columns[name] = read_attribute(table, name, [row[place] for row in rows]).cells
    return columns


def _one_row_for_each_item(rows: Sequence[_Row], other_columns: list[str], name: str) -> list[_Row]:
    """The `rows` without blank ones, repeated headers and exact repeats. Raises if two rows of an item differ.

    Each row is an id and the cells of the `other_columns`. `name` is what messages call the table.
    """
    by_item: dict[str, _Row] = {}
    for number, row in enumerate(rows, 1):
        item, *cells = row
        is_header_again = bool(cells) and cells == other_columns
        if is_header_again or not any(row):
            continue
        where = f"Row {number:,} after the header of {name}"
        if item is None:
            raise DataError(f"{where} has no id. Nothing was changed.")
        if number == len(rows) and plain(item) in ("total", "totals", "grandtotal", "sum"):
            raise DataError(f"The last row of {name} is a total, and no item. Remove it. Nothing was changed.")
        if by_item.setdefault(item, row) != row:
            raise DataError(f"{where} differs from an earlier row of item {item!r:.40}. Nothing was changed.")
    return list(by_item.values())
