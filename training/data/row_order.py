"""A log whose rows were sorted by item, and whose times cannot put them back in order.

Where times are missing or equal, the order of the rows stands for time. If it is only the items' order, a model learns
that each item is followed by the next id, and is then validated on that very rule.
"""

from retrieval.tables.rows import EVENTS
from retrieval.tables.table import Table

# Of the steps from one of a user's events to the next, this share must be left to the order of the rows.
_UNTIMED_SHARE = 0.8
# And this share of those must go the same way. Real visits to items that are numbered by their first visit have 80%.
_SORTED_SHARE = 0.97
# Fewer steps may all go one way by chance.
_FEWEST_STEPS = 20
# SQL for what items may have been sorted by.
_SORT_KEYS = ("try_cast(item AS DOUBLE)", "item", "lower(item)", "lpad(item, 256, '0')", "lower(title)")
_SAMPLED_USERS = 5000


def is_sorted_by_item(table: Table) -> bool:
    """Whether the order of each user's events in a judged `table` is mostly that of the items, and not of time."""
    table.db.execute(
        f"""CREATE TABLE sampled AS FROM {EVENTS}
            WHERE "user" IN (SELECT "user" FROM {EVENTS} GROUP BY 1 ORDER BY md5("user") LIMIT {_SAMPLED_USERS})"""
    )
    steps, untimed = table.row(
        """SELECT count(*) - count(DISTINCT "user"), count(*) - count(DISTINCT ("user", time)) FROM sampled"""
    )
    if untimed < max(_FEWEST_STEPS, _UNTIMED_SHARE * steps):
        return False
    return any(_follows(table, key) for key in _SORT_KEYS) or _is_grouped_by_item(table)


def shuffle_rows(table: Table) -> None:
    """Give the rows of a `table`'s `judged` new places, in a random order that is the same at every reading.

    A user's events on one item keep their order, so that a return still follows its purchase.
    """
    table.db.execute(
        """CREATE OR REPLACE TABLE judged AS
           SELECT * REPLACE (
               row_number() OVER (ORDER BY length("user"), "user", md5("user" || ' ' || item), place) - 1 AS place)
           FROM judged"""
    )


def _follows(table: Table, key: str) -> bool:
    """Whether events of one user and one time go up, or down, by this SQL `key`."""
    changes, rises, falls = table.row(
        f"""SELECT count(*), count(*) FILTER (key > key_before), count(*) FILTER (key < key_before)
            FROM (SELECT item, {key} AS key, lag(item) OVER run AS item_before, lag({key}) OVER run AS key_before
                  FROM sampled WINDOW run AS (PARTITION BY "user", time ORDER BY place))
            WHERE item != item_before"""
    )
    return changes >= _FEWEST_STEPS and max(rises, falls) >= _SORTED_SHARE * changes


def _is_grouped_by_item(table: Table) -> bool:
    """Whether each item's rows stand together, in whatever order the items come."""
    events, items, runs = table.row(
        f"""SELECT count(*), count(DISTINCT item), count(*) FILTER (item IS DISTINCT FROM item_before)
            FROM (SELECT item, lag(item) OVER (ORDER BY place) AS item_before FROM {EVENTS})"""
    )
    return items > 2 and events >= 2 * items and items >= _SORTED_SHARE * runs
