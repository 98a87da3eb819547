"""A table of events to record. Unlike a log, it may have no bad row at all.

The rows are read into the DuckDB table `cells`, as text. `judge_rows` then makes the table `judged`, which has each
row's `place` in `cells`, its event, and a `fault` that says why it is no event, if it is none.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from retrieval.errors import DataError, QueryError
from retrieval.model.catalogue import EventTypes
from retrieval.query import MAX_HISTORY
from retrieval.tables import Frame, Rows
from retrieval.tables.columns import Columns, choose_columns
from retrieval.tables.flags import RecordFlags
from retrieval.tables.names import QUANTITY, USER, listed, plain
from retrieval.tables.rows import FILTERED, add_quantities, judge_rows, left_out, needed_columns
from retrieval.tables.sql import literals
from retrieval.tables.table import Table
from retrieval.tables.tables import open_table
from retrieval.tables.type_columns import likeliest_type_columns
from retrieval.tables.where import mentioned

# A row with one of these faults is left out, and is no error.
_PASSED_OVER = ("blank", "repeated header", FILTERED)
# Of the usual names for quantities, only those with one of these words count unasked. `amount` may be money.
_SURE_QUANTITY = re.compile("quantity|qty")


class EventRow(NamedTuple):
    """The arguments of `Store.record`."""

    user: str
    item: str
    time: str | None
    """An ISO date, since a small number of milliseconds would pass for seconds."""
    type: str | None
    quantity: float | None
    id: str | None


@dataclass(frozen=True)
class Events:
    """The events that `read_events` has read from a table."""

    rows: list[EventRow]
    left_out: dict[str, int]
    """How many rows are no event, for each reason."""


def read_events(rows: Rows, limit: int, flags: RecordFlags, known: EventTypes | None = None) -> Events:
    """Up to `limit` events from a table, read by these `flags` and as the log of a model with the `known` types was."""
    with open_table(rows, flags.encoding, flags.names()) as table:
        return _read(table, limit, flags, known, consequence=" Nothing was recorded.")


def read_history(frame: Frame, known: EventTypes | None) -> list[tuple]:
    """One user's events in a `frame`, as the `history` of a query to a model with the `known` types.

    The frame needs no column for the user.
    """
    if getattr(frame, "shape", [None])[0] == 0:
        return []
    try:
        with open_table(frame) as table:
            if not table.header and len(table.columns) < 3:
                raise DataError("The frame's columns have no names. Name them item and, if it has times, time.")
            if not USER.matches(table.columns):
                # Every row gets one made-up user. The second argument is SQL.
                table.add_column("user_id", "'user'")
            rows = _read(table, MAX_HISTORY, RecordFlags(), known, consequence="").rows
    except DataError as error:
        raise QueryError(f"Bad query: field `history`: {error}", field="history") from None
    users = {row.user for row in rows}
    if len(users) > 1:
        problem = f"A history is one user's events, and the frame has {len(users):,} users. Select one's rows."
        raise QueryError(problem, field="history")
    return [row[1:] for row in rows]  # Each event without its first field, the user.


def _read(table: Table, limit: int, flags: RecordFlags, known: EventTypes | None, consequence: str) -> Events:
    """The events of an open table. Any bad row is an error, whose message ends with the `consequence`."""
    if known is not None:
        flags = _as_fitted(table, flags, known)
    columns = choose_columns(table, flags)
    columns = _with_quantity(table, columns)
    columns = _with_type(table, columns, known)
    # One row more than the limit is enough to show that there are too many.
    if table.load(needed_columns(table, columns, flags), limit + 1) > limit:
        raise DataError(f"{table.name} has over {limit:,} rows, which is the most for one call. Split it.")
    if table.malformed:
        raise DataError(f"The fields of {table.first_malformed} do not match the rest.{consequence}")
    judge_rows(table, columns, flags)
    allowed_faults = [*_PASSED_OVER, "no user"] if flags.skip_guests else _PASSED_OVER
    _refuse_faults(table, columns, allowed_faults, consequence)
    if columns.quantity is not None:
        add_quantities(table, columns.quantity)
    events = table.db.execute(
        """SELECT "user", item, epoch_ms(time)::TEXT, type, quantity, event_id
           FROM judged WHERE fault ISNULL ORDER BY place"""
    )
    return Events(list(map(EventRow._make, events.fetchall())), left_out(table))


def _as_fitted(table: Table, flags: RecordFlags, known: EventTypes) -> RecordFlags:
    """The `flags`, with the fit's own --neutral, --dislike and --quantity where the table has their columns."""
    if flags.neutral is None and known.neutral and mentioned(table, [known.neutral]):
        flags = replace(flags, neutral=known.neutral)
    if flags.dislike is None and known.dislike and mentioned(table, [known.dislike]):
        flags = replace(flags, dislike=known.dislike)
    if flags.quantity is None and known.quantity and plain(known.quantity) in map(plain, table.columns):
        flags = replace(flags, quantity=known.quantity)
    return flags


def _with_quantity(table: Table, columns: Columns) -> Columns:
    """The `columns`, with one of quantities found by its name. Otherwise returns would be recorded as purchases."""
    usual = [name for name in _free(table, columns) if QUANTITY.fullmatch(plain(name))]
    named = [name for name in usual if _SURE_QUANTITY.search(plain(name))]
    return replace(columns, quantity=named[0]) if named and columns.quantity is None else columns


def _with_type(table: Table, columns: Columns, known: EventTypes | None) -> Columns:
    """The `columns`, with the likeliest one of event types. Otherwise views would be recorded as purchases."""
    if columns.event is not None:
        return columns
    free = _free(table, columns)
    extras = [name for name in table.extras if name != columns.id]
    likeliest = likeliest_type_columns(table, [*free, *extras], known.names if known else ())
    # The fit read its types from a column, so these events should have one too.
    is_needed = known is not None and known.from_column
    if len(likeliest) > 1 or (is_needed and free and not likeliest):
        raise DataError(
            f"Any of {listed(likeliest or free)} could hold the event types. Choose with --event, or give one --type."
        )
    return replace(columns, event=likeliest[0] if likeliest else None)


def _free(table: Table, columns: Columns) -> list[str]:
    """The table's columns that have no role yet, but for objects, their nested fields and those from folders' names."""
    taken = columns.user, columns.item, *columns.time, columns.event, columns.quantity, columns.id
    plain_columns, _, _ = table.in_search_order(table.columns)
    return [name for name in plain_columns if name not in taken]


def _refuse_faults(table: Table, columns: Columns, allowed: Sequence[str], consequence: str) -> None:
    """Raise for the first row that has a fault other than the `allowed` ones, or has a list for its item."""
    cells = ", ".join(table.key(name) for name in (columns.user, columns.item, *columns.time, columns.event) if name)
    first_bad = table.db.execute(
        rf"""SELECT place + 1, count(*) OVER (), why, {cells} FROM (
                 SELECT *, CASE WHEN fault = 'unreadable time' THEN 'has a time that cannot be read'
                                WHEN fault NOT IN ({literals(allowed)}) THEN 'has ' || fault
                                WHEN fault NOTNULL THEN NULL
                                WHEN regexp_full_match(item, '\[.*,.*\]') THEN 'has a list for its item' END AS why
                 FROM judged JOIN cells ON place = cells.rowid)
             WHERE why NOTNULL ORDER BY place LIMIT 1"""
    ).fetchone()
    if first_bad is None:
        return
    number, count, fault, *values = first_bad
    row = f"Row {number:,}"
    is_delimited_text = table.form.startswith("fields")
    if table.header and is_delimited_text:
        row += " after the header"
    shown = ", ".join(f"{value or '':.40}" for value in values)
    others = f", and {count - 1:,} more rows are bad" if count > 1 else ""
    way_out = " --skip-guests leaves out the rows without one." if fault == "has no user" else ""
    raise DataError(f"{row} of {table.name} ({shown}) {fault}{others}.{way_out}{consequence}", row=number)
