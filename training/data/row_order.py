"""A log whose rows were sorted by item, or by a count or a rating, and whose times cannot put them back in order.

Where times are missing or equal, the order of the rows stands for time. If it is only the items' order, a model learns
that each item is followed by the next id, and is then validated on that very rule.

The SQL reads `judged`, which has the `user`, `item` and `time` of each row and its `place` in the file, and `cells`,
which has the rows as text. `EVENTS` is the rows of `judged` that are events.
"""

import re

from retrieval.tables.columns import Columns
from retrieval.tables.names import plain
from retrieval.tables.rows import EVENTS
from retrieval.tables.table import Table

# Of the steps from one of a user's events to the next, this share must be left to the order of the rows.
_UNTIMED_SHARE = 0.8
# And this share of those must go the same way. Most do anyway where items are numbered by their first visit.
_SORTED_SHARE = 0.97
# Fewer steps may all go one way by chance.
_FEWEST_STEPS = 20
_SAMPLED_EVENTS = 30_000
# SQL for what ids may have been sorted as.
_ID_ORDERS = ("try_cast(item AS DOUBLE)", "item", "lower(item)", "(length(item), item)")
_STRENGTH = re.compile(r"weight|plays|(play|view|click|listen)?count|rating|stars|score|playtime|hours")


def strength_columns(table: Table) -> list[str]:
    """Return the columns of a `table` that say how strong each liking is. They must be loaded for `sorting_column`."""
    return [name for name in table.columns if _STRENGTH.fullmatch(plain(name))]


def sorting_column(table: Table, columns: Columns) -> str | None:
    """Return the column that each user's events were sorted by, in a judged `table` with these `columns`.

    It is None if they are in the order of time, or may be.
    """
    table.db.execute(
        f"""CREATE TABLE sampled AS
            FROM (FROM {EVENTS} ORDER BY hash("user"), place LIMIT {_SAMPLED_EVENTS})
            JOIN cells ON place = cells.rowid"""
    )
    steps, untimed_steps = table.row(
        """SELECT count(*) - count(DISTINCT "user"), count(*) - count(DISTINCT ("user", time)) FROM sampled"""
    )
    if untimed_steps < max(_FEWEST_STEPS, _UNTIMED_SHARE * steps):
        return None
    if any(_follows(table, order) for order in _ID_ORDERS) or _is_grouped_by_item(table):
        return columns.item
    if columns.title is not None and (_follows(table, "title") or _follows(table, "lower(title)")):
        return columns.title
    for name in strength_columns(table):
        if _follows(table, f"try_cast({table.key(name)} AS DOUBLE)"):
            return name
    return None


def shuffle_rows(table: Table) -> None:
    """Give the rows of a `table`'s `judged` new places, in a random order that is the same at every reading.

    A user's events on one item keep their order, so that a return still follows its purchase.
    """
    order = """length("user"), "user", md5("user" || ' ' || item), place"""
    table.db.execute(
        f"""CREATE OR REPLACE TABLE judged AS
            SELECT * REPLACE (row_number() OVER (ORDER BY {order}) - 1 AS place) FROM judged"""
    )


def _follows(table: Table, key: str) -> bool:
    """Whether the sampled events of one user and one time go up, or go down, by this SQL `key`."""
    has_key, rises, falls = table.row(
        f"""SELECT avg((key NOTNULL)::INT), count(*) FILTER (key > key_before), count(*) FILTER (key < key_before)
            FROM (SELECT {key} AS key, lag({key}) OVER (PARTITION BY "user", time ORDER BY place) AS key_before
                  FROM sampled)
            WHERE key_before NOTNULL OR key ISNULL"""
    )
    changes = rises + falls
    # Most rows must have a key at all. An id that is no number has none when it is read as one.
    return changes >= _FEWEST_STEPS and has_key > 0.5 and max(rises, falls) >= _SORTED_SHARE * changes


def _is_grouped_by_item(table: Table) -> bool:
    """Whether each item's rows stand together, in whatever order the items come."""
    events, items, runs = table.row(
        f"""SELECT count(*), count(DISTINCT item), count(*) FILTER (item IS DISTINCT FROM item_before)
            FROM (SELECT item, lag(item) OVER (ORDER BY place) AS item_before FROM {EVENTS})"""
    )
    # A run is a stretch of rows with one item. Items of one event each would be grouped in any order, so they must have
    # two on average.
    return items > 2 and events >= 2 * items and items >= _SORTED_SHARE * runs
