"""What each row of a table of events means: an event of some type, or no event, for some reason."""

from retrieval.errors import DataError
from retrieval.model.catalogue.event_types import DISLIKE, NEUTRAL
from retrieval.query import MAX_QUANTITY
from retrieval.tables.columns import MIDNIGHT, Columns
from retrieval.tables.flags import LogFlags
from retrieval.tables.ids import id_expression, is_value
from retrieval.tables.tables import Table, literal
from retrieval.tables.times import TimeReading, read_times
from retrieval.tables.where import mentioned, passing_rows

FILTERED = "filtered by --where"


def needed_columns(table: Table, columns: Columns, flags: LogFlags) -> list[str]:
    others = filter(None, [columns.title, columns.event, columns.quantity, columns.id])
    return [columns.user, columns.item, *columns.time, *others, *mentioned(table, flags.conditions())]


def judge_rows(table: Table, columns: Columns, flags: LogFlags) -> TimeReading | None:
    """Make the table `judged`, with a row for each of `cells`, in which `fault` says why a row is no event."""
    user, item = id_expression(table, columns.user), id_expression(table, columns.item)
    times = _add_moments(table, columns, flags)
    time = times.expression if times else "NULL::BIGINT"
    ready = {columns.user: user, columns.item: item}
    if times and not times.numeric:
        ready[columns.time[0]] = f"epoch_ms({time})"
    event = f"lower({id_expression(table, columns.event)})" if columns.event else "NULL::TEXT"
    for kind, condition in {NEUTRAL: flags.neutral, DISLIKE: flags.dislike}.items():
        if condition is not None:
            event = (
                f"CASE WHEN rowid IN ({passing_rows(table, kind, [condition], ready)}) THEN '{kind}' ELSE {event} END"
            )
    faults = {
        "blank": f"coalesce({table.key(columns.user)}, {table.key(columns.item)}, moment) ISNULL",
        "repeated header": f'"user" = {literal(columns.user)} AND item = {literal(columns.item)}',
        FILTERED: f"place NOT IN ({passing_rows(table, 'where', flags.where, ready)})" if flags.where else "false",
        "no user": '"user" ISNULL',
        "no item": "item ISNULL",
        "no event type": "type ISNULL" if columns.event else "false",
        "no time": "moment ISNULL" if times else "false",
        "unreadable time": "time ISNULL" if times else "false",
    }
    cases = " ".join(f"WHEN {condition} THEN '{fault}'" for fault, condition in faults.items())
    title = table.key(columns.title) if columns.title else "NULL"
    table.db.execute(
        f"""CREATE TABLE judged AS
            SELECT place, "user", item, time, type, {title} AS title, CASE {cases} END AS fault,
                   NULL::DOUBLE AS quantity, NULL::TEXT AS event_id
            FROM (SELECT rowid AS place, {user} AS "user", {item} AS item, {time} AS time, {event} AS type, *
                  FROM cells)"""
    )
    if columns.id is not None:
        _add_ids(table, columns.id)
    return times


def add_quantities(table: Table, column: str) -> None:
    """Fill the `quantity` of `judged` from this column of `cells`."""
    key = table.key(column)
    rows = f"SELECT rowid AS place, {key} AS text, {as_number(key)} AS units FROM cells WHERE {is_value(key)}"
    events = f"({rows}) AS amounts SEMI JOIN (FROM judged WHERE fault ISNULL) USING (place)"
    word = table.value(f"SELECT min(text) FROM {events} WHERE (abs(units) < {MAX_QUANTITY}) IS NOT TRUE")
    if word is not None:
        raise DataError(f"Column {column} of {table.path} holds {word!r:.40}, which is no quantity. Write it as -1234.")
    if table.separator == ";":
        # Spreadsheets save with semicolons where the comma is decimal, and there a point parts the thousands.
        word = table.value(rf"SELECT min(text) FROM {events} WHERE text ~ '-?[1-9]\d{{0,2}}\.\d{{3}}'")
        if word is not None:
            raise DataError(
                f"Column {column} of {table.path} holds {word!r}, whose point may be decimal or part the thousands. "
                "Write whole numbers without one, and fractions with a comma."
            )
    table.db.execute(f"UPDATE judged SET quantity = units FROM ({rows}) AS amounts WHERE amounts.place = judged.place")


def _add_ids(table: Table, column: str) -> None:
    """Fill the `event_id` of `judged`, unless different users or items share one, as the lines of an order would."""
    key = table.key(column)
    rows = f"SELECT rowid AS place, {key} AS id FROM cells WHERE {is_value(key)}"
    events = f"({rows}) JOIN judged USING (place) WHERE fault ISNULL"
    shared = f"""SELECT id FROM {events} GROUP BY id HAVING min("user") != max("user") OR min(item) != max(item)"""
    if not table.value(f"SELECT count(*) FROM ({shared})"):
        table.db.execute(f"UPDATE judged SET event_id = ids.id FROM ({rows}) AS ids WHERE ids.place = judged.place")


def as_number(text: str) -> str:
    """SQL that also reads a decimal comma. `1,000` could be either, and is no number."""
    comma = r"^(-?0),(\d+)$|^(-?\d+),(\d\d?|\d{4,})$"
    return rf"try_cast(regexp_replace(replace({text}, '−', '-'), '{comma}', '\1\3.\2\4') AS DOUBLE)"


def left_out(table: Table) -> dict[str, int]:
    counts = table.db.execute("SELECT fault, count(*) FROM judged WHERE fault != 'blank' GROUP BY 1 ORDER BY 2 DESC, 1")
    return dict(counts.fetchall()) | ({"malformed line": table.malformed} if table.malformed else {})


def _add_moments(table: Table, columns: Columns, flags: LogFlags) -> TimeReading | None:
    """Give `cells` the column `moment`, of each row's time as text, and say how to read it if any row has one."""
    parts = list(map(table.key, columns.time)) or ["''"]
    if len(parts) > 1:  # A frame or a workbook writes a date as its midnight.
        parts[0] = f"regexp_replace({parts[0]}, '{MIDNIGHT}', '')"
    text = f"concat_ws(' ', {', '.join(parts)})"
    table.db.execute(
        f"""ALTER TABLE cells ADD COLUMN moment VARCHAR;
            UPDATE cells SET moment = {text}
            WHERE {text} != '' AND {is_value(text)}"""
    )
    timed = table.value("SELECT count(moment) FROM cells")
    return read_times(table, "moment", columns.time[0], flags.time_format) if timed else None
