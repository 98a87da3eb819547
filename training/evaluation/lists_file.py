"""Reading another system's recommendations from a table."""

import numpy as np

from retrieval.errors import DataError
from retrieval.model.catalogue import Ids
from retrieval.tables import Rows
from retrieval.tables.columns import choose_columns
from retrieval.tables.flags import LogFlags
from retrieval.tables.ids import id_expression
from retrieval.tables.names import plain
from retrieval.tables.numbers import number_expression
from retrieval.tables.table import Table
from retrieval.tables.tables import open_table

# The names of the columns that may order a list, the preferred one first, and the direction of each.
_DIRECTIONS = {"rank": "ASC", "position": "ASC", "score": "DESC", "prediction": "DESC"}


def read_lists(rows: Rows, encoding: str, users: list[str], items: Ids, k: int) -> tuple[np.ndarray, Ids]:
    """Read some users' lists, in the order of a column of ranks or scores, or else in that of the rows.

    Args:
        rows: The table, with a row for each user and item.
        encoding: Its encoding, if it is text.
        users: The ids of the users whose lists are wanted.
        items: The items that are known so far.
        k: How many of each list's items to keep.

    Returns:
        The lists `[users, k]`, padded with -1, and the ids that they are rows of: `items`, and then the table's others.
    """
    with open_table(rows, encoding) as table:
        entries = _ranked_entries(table, k)
    # Each entry's place in `users`, or -1 for a user who is not wanted.
    owners = Ids.of(users).find(list(entries["user"]))
    item_ids = list(entries["item"])
    is_wanted = owners >= 0
    if not is_wanted.any():
        raise DataError(f"No user of {table.name} is in the log. Write ids the same way in both.")
    if not (items.find(item_ids) >= 0).any():
        raise DataError(f"No item of {table.name} is in the log. Write ids the same way in both.")

    all_items = Ids.of(list(dict.fromkeys([*items.take(), *item_ids])))
    lists = np.full((len(users), k), -1)
    lists[owners[is_wanted], entries["rank"][is_wanted]] = all_items.find(item_ids)[is_wanted]
    return lists, all_items


def _ranked_entries(table: Table, k: int) -> dict[str, np.ndarray]:
    """Return the columns `user`, `item` and `rank`, from 0, of each user's first `k` different items."""
    columns = choose_columns(table, LogFlags(time_column="none"))
    order_column = _order_column(table)
    needed = [columns.user, columns.item]
    if order_column is not None:
        needed.append(order_column)
    # This makes the table `cells`, which has those columns as text.
    table.load(needed)
    if table.malformed:
        raise DataError(f"The fields of {table.first_malformed} do not match the rest. Export the file again.")

    user = id_expression(table, columns.user)
    item = id_expression(table, columns.item)
    stray_item = table.value(f"SELECT min({item}) FROM cells WHERE {user} ISNULL")
    if stray_item:
        raise DataError(f"A row of {table.name} has the item {stray_item!r:.40} and no user. Give every row its user.")
    order = "rowid" if order_column is None else f"{_order_by(table, order_column)}, rowid"
    return table.db.execute(
        f"""WITH ordered AS (SELECT {user} AS "user", {item} AS item, row_number() OVER (ORDER BY {order}) AS place
                             FROM cells),
                 firsts AS (SELECT "user", item, min(place) AS place FROM ordered
                            WHERE "user" NOTNULL AND item NOTNULL GROUP BY ALL)
            SELECT "user", item, row_number() OVER (PARTITION BY "user" ORDER BY place) - 1 AS rank
            FROM firsts QUALIFY rank < {k}"""
    ).fetchnumpy()


def _order_column(table: Table) -> str | None:
    for wanted_name in _DIRECTIONS:
        for column in table.columns:
            if plain(column) == wanted_name:
                return column
    return None


def _order_by(table: Table, column: str) -> str:
    """Return SQL that puts the best rows first by this `column`, which must hold only numbers."""
    number = number_expression(table, column)
    text_cell = table.value(f"SELECT min({table.key(column)}) FROM cells WHERE coalesce(isnan({number}), true)")
    if text_cell:
        raise DataError(f"Column {column} of {table.name} holds {text_cell!r:.40}. Write its numbers as 1234.5.")
    return f"{number} {_DIRECTIONS[plain(column)]}"
