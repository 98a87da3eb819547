"""A table of events to record. Unlike a log, it may have no bad row at all."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from retrieval.catalogue import REJECTIONS, EventTypes
from retrieval.errors import DataError, QueryError
from retrieval.io import Frame, Rows
from retrieval.io.columns import Columns, choose_columns
from retrieval.io.flags import RecordFlags
from retrieval.io.names import EVENT, USER, listed, plain
from retrieval.io.rows import (
    DISLIKE,
    FILTERED,
    LIKE,
    NEUTRAL,
    PARTIAL,
    RETURN,
    judge_rows,
    left_out,
    needed_columns,
    settle_returns,
)
from retrieval.io.tables import Table, literal, open_table
from retrieval.io.where import mentioned
from retrieval.query import MAX_HISTORY

_NOTHING = " Nothing was recorded."
_PASSED_OVER = ("blank", "repeated header", FILTERED, PARTIAL)


@dataclass(frozen=True)
class Events:
    rows: list[tuple[str, str, str | None, str | None]]
    """Each one's user, item, ISO time and type."""
    left_out: dict[str, int]


def read_events(
    rows: Rows, limit: int, flags: RecordFlags, known: EventTypes | None = None, *, one_user: bool = False
) -> Events:
    """Given a model's `known` types, any other is a fault. The rows of `one_user` need no column for them."""
    with open_table(rows, flags.encoding, flags.names()) as table:
        if one_user and not table.header and len(table.columns) < 3:
            raise DataError("The frame's columns have no names. Name them item and, if it has times, time.")
        if one_user and not USER.matches(table.columns):
            table.source = f"SELECT *, 'user' AS c{len(table.columns)} FROM ({table.source})"
            table.columns = [*table.columns, "user_id"]
        flags = flags if known is None else _as_fitted(table, flags, known)
        columns = _with_type(table, choose_columns(table, flags), known)
        if table.load(needed_columns(table, columns, flags), limit + 1) > limit:
            raise DataError(f"{table.path} has over {limit:,} rows, which is the most for one call. Split it.")
        if table.malformed:
            raise DataError(f"The fields of {table.first_malformed} do not match the rest. Nothing was recorded.")
        judge_rows(table, columns, flags)
        if columns.quantity:
            names, liked = (known.names, known.liked) if known else ((), 0)
            targets = names[: known.targets] if known and columns.event else ()
            settle_returns(
                table, columns.quantity, targets, names[liked:], False, RETURN if RETURN in names[liked:] else DISLIKE
            )
        _refuse_faults(
            table,
            columns,
            list(dict.fromkeys([*known.names, *REJECTIONS])) if known else (),
            [*_PASSED_OVER, *["no user"] * flags.skip_guests],
        )
        # As text, since a small number of milliseconds would pass for seconds.
        events = 'SELECT "user", item, epoch_ms(time)::TEXT, type FROM judged WHERE fault ISNULL ORDER BY place'
        return Events(table.db.execute(events).fetchall(), left_out(table))


def read_history(frame: Frame, known: EventTypes | None, typed: bool) -> list[tuple[str, str | None, str | None]]:
    """One user's events. To a model that is not `typed`, only a rejection has a type."""
    if getattr(frame, "shape", [None])[0] == 0:
        return []
    try:
        rows = read_events(frame, MAX_HISTORY, RecordFlags(), known, one_user=True).rows
    except DataError as error:
        raise QueryError(f"Bad query: field `history`: {str(error).removesuffix(_NOTHING)}") from None
    if len(users := {row[0] for row in rows}) > 1:
        raise QueryError(f"A history is one user's events, and the frame has {len(users):,} users. Select one's rows.")
    return [(item, time, kind if typed or kind in REJECTIONS else None) for _, item, time, kind in rows]


def _as_fitted(table: Table, flags: RecordFlags, known: EventTypes) -> RecordFlags:
    """The model's own --neutral, --dislike and --quantity hold for any table that has their columns."""
    if flags.neutral is None and known.neutral and mentioned(table, [known.neutral]):
        flags = replace(flags, neutral=known.neutral)
    if flags.dislike is None and known.dislike and mentioned(table, [known.dislike]):
        flags = replace(flags, dislike=known.dislike)
    if flags.quantity is None and known.quantity and plain(known.quantity) in map(plain, table.columns):
        flags = replace(flags, quantity=known.quantity)
    return flags


def _with_type(table: Table, columns: Columns, known: EventTypes | None) -> Columns:
    """A column of types is taken unasked, or views would be recorded as purchases."""
    if columns.event is not None:
        return columns
    free = [
        name for name in table.by_standing(table.columns)[0] if name not in (columns.user, columns.item, *columns.time)
    ]
    found = EVENT.matches(free) or [name for name in free if plain(name) == "type"] or EVENT.matches(table.extras)
    needed = known is not None and not set(known.names) <= {LIKE, NEUTRAL, DISLIKE, RETURN}
    if len(found) > 1 or (needed and free and not found):
        raise DataError(
            f"Any of {listed(found or free)} could hold the event types. Choose with --event, or give one --type."
        )
    return replace(columns, event=found[0] if found else None)


def _refuse_faults(table: Table, columns: Columns, types: Sequence[str], allowed: Sequence[str]) -> None:
    foreign = f"type NOT IN ({', '.join(map(literal, types))})" if types else "false"
    cells = ", ".join(table.key(name) for name in (columns.user, columns.item, *columns.time, columns.event) if name)
    found = table.db.execute(
        rf"""SELECT place + 1, count(*) OVER (), why, {cells} FROM (
                 SELECT *, CASE WHEN fault = 'unreadable time' THEN 'has a time that cannot be read'
                                WHEN fault NOT IN ({", ".join(map(literal, allowed))}) THEN 'has ' || fault
                                WHEN fault NOTNULL THEN NULL
                                WHEN regexp_full_match(item, '\[.*,.*\]') THEN 'has a list for its item'
                                WHEN {foreign} THEN {literal(f"is of none of the types {', '.join(types)}")} END AS why
                 FROM judged JOIN cells ON place = cells.rowid)
             WHERE why NOTNULL ORDER BY place LIMIT 1"""
    )
    for place, count, fault, *values in found.fetchall():
        row = f"Row {place:,}" + " after the header" * table.form.startswith("fields") * table.header
        others = f", and {count - 1:,} more rows are bad" * (count > 1)
        shown = ", ".join(f"{value or '':.40}" for value in values)
        way_out = " --skip-guests leaves out the rows without one." * (fault == "has no user")
        raise DataError(f"{row} of {table.path} ({shown}) {fault}{others}.{way_out}{_NOTHING}")
