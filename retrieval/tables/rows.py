"""What each row of a table of events means: an event of some type, or no event, for some reason.

A *loaded* table has its rows in the DuckDB table `cells`, as text, where `table.key` gives a column's name. A row's
*moment* is its time as it was written, and its `time` is that in epoch milliseconds.
"""

from retrieval.errors import DataError
from retrieval.model.catalogue.event_types import DISLIKE, NEUTRAL
from retrieval.query import MAX_QUANTITY
from retrieval.tables.columns import Columns
from retrieval.tables.flags import LogFlags
from retrieval.tables.ids import id_expression, is_value
from retrieval.tables.numbers import number_expression
from retrieval.tables.sql import literal
from retrieval.tables.table import Table
from retrieval.tables.time_columns import MIDNIGHT
from retrieval.tables.times import TimeReading, read_times
from retrieval.tables.where import mentioned, passing_rows

FILTERED = "filtered by --where"
EVENTS = "(FROM judged WHERE fault ISNULL)"
"""SQL for the rows that are events, once `judge_rows` has been called."""


def needed_columns(table: Table, columns: Columns, flags: LogFlags) -> list[str]:
    """What to load of a `table` with these `columns`, for `judge_rows` with these `flags`."""
    optional = filter(None, [columns.title, columns.event, columns.quantity, columns.id])
    return [columns.user, columns.item, *columns.time, *optional, *mentioned(table, flags.conditions())]


def judge_rows(table: Table, columns: Columns, flags: LogFlags) -> TimeReading | None:
    """Make the table `judged` from a loaded `table` with these `columns`, as the `flags` say.

    It has a row for each of `cells`: its `place` there, `user`, `item`, `time`, `type`, `title`, `quantity` and
    `event_id`, and a `fault` that says why the row is no event. Returns how the times were read, if there are any.
    """
    user = id_expression(table, columns.user)
    item = id_expression(table, columns.item)
    times = _add_moments(table, columns, flags)
    time = times.expression if times else "NULL::BIGINT"
    # SQL for the columns that the user's conditions get as ids or as a timestamp, whatever their cells look like.
    known_types = {columns.user: user, columns.item: item}
    if times and not times.numeric:
        known_types[columns.time[0]] = f"epoch_ms({time})"
    event_type = _type_expression(table, columns, flags, known_types)
    title = table.key(columns.title) if columns.title else "NULL"

    # The first of these that holds is the row's fault.
    faults = {
        "blank": f"coalesce({table.key(columns.user)}, {table.key(columns.item)}, moment) ISNULL",
        "repeated header": f'"user" = {literal(columns.user)} AND item = {literal(columns.item)}',
    }
    if flags.where:
        faults[FILTERED] = f"place NOT IN ({passing_rows(table, 'where', flags.where, known_types)})"
    faults |= {"no user": '"user" ISNULL', "no item": "item ISNULL"}
    if columns.event:
        faults["no event type"] = "type ISNULL"
    if times:
        faults |= {"no time": "moment ISNULL", "unreadable time": "time ISNULL"}
    cases = " ".join(f"WHEN {condition} THEN '{fault}'" for fault, condition in faults.items())

    table.db.execute(
        f"""CREATE TABLE judged AS
            SELECT place, "user", item, time, type, {title} AS title, CASE {cases} END AS fault,
                   NULL::DOUBLE AS quantity, NULL::TEXT AS event_id
            FROM (SELECT rowid AS place, {user} AS "user", {item} AS item, {time} AS time, {event_type} AS type, *
                  FROM cells)"""
    )
    if columns.id is not None:
        _add_ids(table, columns.id)
    return times


def add_quantities(table: Table, column: str) -> None:
    """Fill the `quantity` of the `table`'s `judged` from this `column` of its `cells`."""
    key = table.key(column)
    units = number_expression(table, column)
    amounts = f"(SELECT rowid AS place, {key} AS text, {units} AS units FROM cells WHERE {is_value(key)}) AS amounts"
    cell = table.value(
        f"""SELECT min(text) FROM {amounts} SEMI JOIN {EVENTS} USING (place)
            WHERE (abs(units) < {MAX_QUANTITY}) IS NOT TRUE"""
    )
    if cell is not None:
        raise DataError(f"Column {column} of {table.name} holds {cell!r:.40}, which is no quantity. Write it as -1234.")
    table.db.execute(f"UPDATE judged SET quantity = units FROM {amounts} WHERE amounts.place = judged.place")


def left_out(table: Table) -> dict[str, int]:
    """How many rows of a judged `table` are no event, for each reason, the commonest first."""
    faults = table.db.execute("SELECT fault, count(*) FROM judged WHERE fault != 'blank' GROUP BY 1 ORDER BY 2 DESC, 1")
    counts = dict(faults.fetchall())
    if table.malformed:
        counts["malformed line"] = table.malformed
    return counts


def _type_expression(table: Table, columns: Columns, flags: LogFlags, known_types: dict[str, str]) -> str:
    """SQL for a row's type. --dislike goes over --neutral, and both over the column of types."""
    expression = f"lower({id_expression(table, columns.event)})" if columns.event else "NULL::TEXT"
    for name, condition in {NEUTRAL: flags.neutral, DISLIKE: flags.dislike}.items():
        if condition is not None:
            rows = passing_rows(table, name, [condition], known_types)
            expression = f"CASE WHEN rowid IN ({rows}) THEN '{name}' ELSE {expression} END"
    return expression


def _add_ids(table: Table, column: str) -> None:
    """Fill the `event_id` of `judged`, unless different users or items share one, as the lines of an order would."""
    key = table.key(column)
    ids = f"(SELECT rowid AS place, {key} AS id FROM cells WHERE {is_value(key)}) AS ids"
    shared = f"""SELECT id FROM {ids} JOIN {EVENTS} USING (place)
                 GROUP BY id HAVING min("user") != max("user") OR min(item) != max(item)"""
    if not table.value(f"SELECT count(*) FROM ({shared})"):
        table.db.execute(f"UPDATE judged SET event_id = ids.id FROM {ids} WHERE ids.place = judged.place")


def _add_moments(table: Table, columns: Columns, flags: LogFlags) -> TimeReading | None:
    """Give `cells` the column `moment`, of each row's time as text, and say how to read it if any row has one."""
    table.db.execute("ALTER TABLE cells ADD COLUMN moment VARCHAR")
    if not columns.time:
        return None
    text = table.key(columns.time[0])
    # Two columns are a date and a time of day.
    if len(columns.time) > 1:
        date = f"regexp_replace({text}, '{MIDNIGHT}', '')"  # A frame or a workbook writes a date as its midnight.
        text = f"concat_ws(' ', {date}, {table.key(columns.time[1])})"
    table.db.execute(f"UPDATE cells SET moment = {text} WHERE {text} != '' AND {is_value(text)}")
    if not table.value("SELECT count(moment) FROM cells"):
        return None
    return read_times(table, "moment", columns.time[0], flags.time_format)
