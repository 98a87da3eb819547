"""From a log's rows to histories. Events pass from DuckDB to arrays, never through Python objects.

The work is done on these tables in DuckDB:

`cells` has the log's rows as text, and in `moment` each one's time as it was written. `judged` has a row for each of
those, with its `place` in the file, its `user`, `item`, `time` and `type`, and a `fault` that says why it is no event.
To *rule out* a row is to give it a fault, and `EVENTS` is SQL for the rows without one. `users` and `items` give each
`id` its `number`.
"""

from dataclasses import replace

import numpy as np
from msgspec import structs

from retrieval.errors import DataError
from retrieval.kernels import NO_TIME
from retrieval.model.catalogue import MAX_EVENT_TYPES, REJECTIONS, UNTYPED, Catalogue, EventTypes, Histories, Ids, Texts
from retrieval.model.catalogue.event_types import DISLIKE, LIKE, NEUTRAL, RETURN
from retrieval.support.console import split_list
from retrieval.tables.columns import Columns, choose_columns
from retrieval.tables.numbers import number_expression
from retrieval.tables.rows import EVENTS, add_quantities, judge_rows, left_out, needed_columns
from retrieval.tables.sql import literals
from retrieval.tables.table import Table
from retrieval.tables.tables import open_table
from retrieval.tables.times import TimeReading
from training.data.column_warnings import column_warnings
from training.data.event_types import choose_event_types
from training.data.likings import false_likings, quantity_columns, suspect_columns
from training.data.returns import purchases_of, settle_returns, type_returns
from training.data.row_order import shuffle_rows, sorting_column, strength_columns
from training.data.source import Advice, Reading, Source
from training.data.stored import Stored, guests_of, take_back_rejected
from training.data.warnings import row_warnings

# Past this share of unreadable times, it is the format that is wrong and not the rows.
_MOST_UNREADABLE = 0.02


def read_log(source: Source, stored: Stored | None = None) -> tuple[Catalogue, Histories, Reading]:
    """Read a log of events.

    Items are numbered in the order of their ids, and so are users where the log has times. Events with one time keep
    the file's order.

    Args:
        source: The log, and how to read it.
        stored: A store, whose events are added where the log lacks them.

    Returns:
        The log's items with any titles that it has, the users' histories, and the account of what was read.
    """
    if source.event is None and (source.target or source.negative):
        raise DataError("--target and --negative name event types. Say which column holds those, with --event.")
    with open_table(source.log, source.encoding, source.names()) as table:
        columns = choose_columns(table, source, title=source.title_column if source.items is None else None)
        table.load(
            [*needed_columns(table, columns, source), *suspect_columns(table, columns), *strength_columns(table)]
        )

        # Decide which rows are events, and look for signs that they were misread. This needs the raw cells.
        times = judge_rows(table, columns, source)
        _check_times(table, columns)
        warnings = column_warnings(table, columns, times, source)
        _check_some_events(table, warnings)
        if columns.id is not None:
            _rule_out_repeated_ids(table)
        columns = _with_returns(table, columns, source)
        warnings += false_likings(table, columns, source)
        warnings += row_warnings(table, columns, times)
        sorted_by = sorting_column(table, columns)
        table.db.execute("DROP TABLE cells")

        if table.malformed:
            table.notes.append(f"One malformed line is {table.first_malformed}.")
        if sorted_by is not None:
            _undo_sorting(table, sorted_by)
        types = _event_types(table, columns, source)
        _settle_events(table, stored, timed=times is not None, types=types or UNTYPED)

        # Without times, the order in which users came is all that tells the log's end from its start.
        users = _number(table, "user", order="id" if times is not None else "max(place), id")
        items = _number(table, "item", order="id")
        histories = _histories(table, users, types)
        if stored is not None:
            histories = replace(histories, guests=guests_of(table))
        titles = _titles(table) if columns.title else None
        if titles is None:
            columns = replace(columns, title=None)
            titles = Texts.of([None] * len(items))
        catalogue = Catalogue(items, titles)
        reading = _account(table, columns, times, catalogue, histories)
    reading.warnings = warnings
    return catalogue, histories, reading


def _undo_sorting(table: Table, sorted_by: str) -> None:
    """Shuffle a log whose rows were `sorted_by` some column, so that their order is not taken for that of time."""
    shuffle_rows(table)
    table.notes.append(
        f"The rows are sorted by {sorted_by}, so their order is not that of time. "
        "Events that no time tells apart are read in a random order."
    )


def _settle_events(table: Table, stored: Stored | None, timed: bool, types: EventTypes) -> None:
    """Add the store's events to `judged`, and rule out the rows that returns and rejections make void."""
    if stored is not None:
        stored.merge_into(table, timed, types)
    settle_returns(table, types)
    if stored is not None:
        take_back_rejected(table, types)


def _histories(table: Table, users: Ids, types: EventTypes | None) -> Histories:
    """The events of `judged`, by the numbers in the tables `users` and `items`."""
    code = f"list_position([{literals(types.names)}], type) - 1" if types else "0"
    events = table.db.execute(
        f"""SELECT users.number AS owner, items.number AS item, coalesce(time, ({NO_TIME})::BIGINT) AS time,
                   ({code})::TINYINT AS code
            FROM judged JOIN users ON users.id = "user" JOIN items ON items.id = item
            WHERE fault ISNULL ORDER BY owner, time, place"""
    ).fetchnumpy()
    owners, items, times, codes = (np.asarray(events[name]) for name in ("owner", "item", "time", "code"))
    histories = Histories.of(users, owners, items, times, codes, types)
    return replace(histories, purchases=purchases_of(table))


def _account(
    table: Table, columns: Columns, times: TimeReading | None, catalogue: Catalogue, histories: Histories
) -> Reading:
    """Return the account of what was read, which `inspect` prints."""
    names = {
        "user": columns.user,
        "item": columns.item,
        "time": " + ".join(columns.time) if times else None,
        "title": columns.title,
        "event": columns.event,
    }
    if columns.quantity:
        names["quantity"] = columns.quantity
    skipped = left_out(table)
    return Reading(
        users=len(histories.users),
        items=len(catalogue),
        events=len(histories.items),
        rows=len(histories.items) + sum(skipped.values()),
        left_out=skipped,
        format=table.form,
        files=len(table.originals),
        columns=names,
        time_format=times.form if times else None,
        notes=table.notes,
    )


def _check_times(table: Table, columns: Columns) -> None:
    """Refuse a time column of which more than a few values cannot be read."""
    unreadable, first_place, readable = table.row(
        "SELECT count(*), min(place), (SELECT count(*) FROM judged WHERE fault ISNULL) "
        "FROM judged WHERE fault = 'unreadable time'"
    )
    are_too_many = unreadable > max(1, _MOST_UNREADABLE * readable)
    if are_too_many or (unreadable and not readable):
        example = table.value("SELECT moment FROM cells WHERE rowid = ?", first_place)
        raise DataError(
            f"Column {columns.time[0]} of {table.name} has {unreadable:,} values that are no times, such as "
            f"{example!r:.40}. Give a pattern with --time-format, or another --time-column (or none)."
        )


def _check_some_events(table: Table, warnings: list[Advice]) -> None:
    """Refuse a log in which no row is an event. The message offers the flags of the first of the `warnings`."""
    if not table.value(f"SELECT count(*) FROM {EVENTS}"):
        reasons = ", ".join(f"{fault}: {count:,}" for fault, count in left_out(table).items()) or "all are blank"
        way_out = f"Try {warnings[0].flags}" if warnings and warnings[0].flags else "Check the columns and any --where."
        raise DataError(f"No row of {table.name} is an event ({reasons}). {way_out}")


def _rule_out_repeated_ids(table: Table) -> None:
    """Of the events that share an event id, keep only the first."""
    table.db.execute(
        """UPDATE judged SET fault = 'repeated id' WHERE place IN (
               SELECT place FROM judged WHERE fault ISNULL AND event_id NOTNULL
               QUALIFY row_number() OVER (PARTITION BY event_id ORDER BY place) > 1)"""
    )


def _with_returns(table: Table, columns: Columns, source: Source) -> Columns:
    """Give the rows their quantities and mark the returns. Returns the `columns` with that of the quantities.

    Without --quantity, a likely column is taken if all of its negative numbers are on --negative events.
    """
    negatives = [name.lower() for name in split_list(source.negative)]
    likely = quantity_columns(table, columns)
    if negatives and likely and columns.quantity is None:
        units = number_expression(table, likely[0], insist=False)
        are_typed_returns = table.value(
            f"""SELECT bool_and(list_contains(?, type)) FILTER ({units} < 0)
                       AND count({table.key(likely[0])}) = count({units})
                FROM {EVENTS} JOIN cells ON place = cells.rowid""",
            negatives,
        )
        if are_typed_returns:
            columns = replace(columns, quantity=likely[0])
    if columns.quantity is not None:
        add_quantities(table, columns.quantity)
        type_returns(table, [*negatives, *REJECTIONS])
    return columns


def _event_types(table: Table, columns: Columns, source: Source) -> EventTypes | None:
    """Return the log's event types, or None if it has none.

    A type that a flag adds is known even if no row has it, so that a later log gives the same types.
    """
    added_negatives = set()
    if source.dislike is not None:
        added_negatives.add(DISLIKE)
    if source.quantity is not None:
        added_negatives.add(RETURN)
    added = set(added_negatives)
    if source.neutral is not None:
        added.add(NEUTRAL)

    if columns.event is None:
        if not added:
            return None
        table.db.execute(f"UPDATE judged SET type = '{LIKE}' WHERE type ISNULL")
    in_log = table.db.execute(f"SELECT DISTINCT type FROM {EVENTS} LIMIT {MAX_EVENT_TYPES + 1}").fetchall()
    names = {name for (name,) in in_log} | added
    types = choose_event_types(sorted(names), columns.event, source, added_negatives)
    return structs.replace(types, neutral=source.neutral, dislike=source.dislike, quantity=columns.quantity)


def _number(table: Table, role: str, order: str) -> Ids:
    """Number the users or the items from 0, in an `order` that SQL gives for each one's rows."""
    table.db.execute(
        f"""CREATE TABLE {role}s AS SELECT id, (row_number() OVER (ORDER BY {order}) - 1)::INT AS number
            FROM (SELECT "{role}" AS id, place FROM judged WHERE fault ISNULL) GROUP BY id"""
    )
    return Ids.of(table.db.execute(f"SELECT id FROM {role}s ORDER BY number").fetchnumpy()["id"])


def _titles(table: Table) -> Texts | None:
    """Each item's commonest title, unless titles change with every row, as those of reviews do."""
    table.db.execute(
        """CREATE TABLE titles AS
           SELECT item, first(title ORDER BY uses DESC, title) AS title, max(uses) AS agreeing, sum(uses) AS uses
           FROM (SELECT item, title, count(*) AS uses FROM judged WHERE title NOTNULL GROUP BY ALL) GROUP BY item"""
    )
    # Leaving aside one row of each item, at least half of the rows must have their item's commonest title.
    if not table.value("SELECT 2 * sum(agreeing - 1) >= sum(uses - 1) FROM titles"):
        return None
    rows = table.db.execute("SELECT title FROM items LEFT JOIN titles ON item = id ORDER BY number").fetchall()
    return Texts.of(title for (title,) in rows)
