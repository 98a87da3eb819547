"""Warnings that a column is not what it was taken for. Each rests on a fact that a real log would hardly show.

A column's *role* is what it is taken for: the user or the item. A *rival* is an unused column whose name suits that
role too. `table.sample` has each column's first cells that are not empty.

The SQL reads `judged`, which has a row for each of the log's, with its `user`, `item` and `time`. Its `fault` says why
a row is no event, and is NULL for an event.
"""

import re
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from retrieval.support.console import counted
from retrieval.tables.columns import Columns
from retrieval.tables.flags import LogFlags
from retrieval.tables.names import ITEM, TITLE, USER, Role, plain
from retrieval.tables.rows import EVENTS, FILTERED
from retrieval.tables.table import Table
from retrieval.tables.time_columns import NOT_OF_EVENTS
from retrieval.tables.times import TimeReading, looks_like_times
from training.data.conditions import flag_with
from training.data.source import Advice, iso_time

# A smaller log can show any of these by chance.
_FEWEST_EVENTS = 20
_NEARLY_ALL = 0.95
# A column of users, or of items, is expected to have at least this many different values.
_FEWEST = {USER: 10, ITEM: 6}
# Parts of a column's name that suggest each role.
_RELATED = {
    USER: re.compile(r"user|cust|client|visitor|anonym|pseudo|cookie|device|session|e?mail$|member|account"),
    ITEM: re.compile(r"item|product|sku|article|variant|asin|ean$|upc|gtin"),
}
# A cell in brackets, or several ids with digits and a separator between them.
_LIST = re.compile(r"\[.*\]|\{.*\}|\(.*,.*\)|\w*\d\w*([,;| ] ?\w*\d\w*)+", re.DOTALL)
# A number in scientific notation with few digits, such as `1.7E+12`.
_ROUNDED = re.compile(r"\d([.,]\d{1,6})?[eE]\+\d+")
_YEAR = 31_557_600_000  # In milliseconds.
_EARLIEST = 25 * _YEAR  # 1995, in epoch time. Numeric times whose median is earlier may be in another unit.


def column_warnings(table: Table, columns: Columns, times: TimeReading | None, flags: LogFlags) -> list[Advice]:
    """Return at most one warning about each of the user, item and time columns.

    Args:
        table: The log, whose rows have been judged.
        columns: The columns that were chosen.
        times: How the times were read, or None for a log without any.
        flags: The user's flags. A column that they name is questioned only for the form of its cells.
    """
    chosen = (columns.user, columns.item, *columns.time, columns.event)
    unused = [name for name in table.columns if name not in chosen]
    warnings = []
    for role, column in ((USER, columns.user), (ITEM, columns.item)):
        warning = _lists_in_cells(table, role, column)
        if warning is not None:
            warnings.append(warning)
    if not warnings:
        warnings += _id_warnings(table, columns, flags, unused)
    if times is not None:
        warning = _odd_times(table, columns.time[0], times, flags, unused)
        if warning is not None:
            warnings.append(warning)
    return warnings


def _id_warnings(table: Table, columns: Columns, flags: LogFlags, unused: Sequence[str]) -> Iterator[Advice]:
    for role, column, flag in ((USER, columns.user, flags.user_column), (ITEM, columns.item, flags.item_column)):
        if flag is not None:
            continue
        warning = _gaps(table, role, column, unused) or _odd_ids(table, role, columns, unused)
        if warning is not None:
            yield warning
            if not table.header:  # The columns were taken in order, so one flag moves both.
                return


def _lists_in_cells(table: Table, role: Role, column: str) -> Advice | None:
    """Warn of objects, and of what may be lists of ids. Lists that are plainly so have been spread over rows by now."""
    cells = table.sample[column]
    lists = [cell for cell in cells if _LIST.fullmatch(cell)]
    if 2 * len(lists) <= len(cells):
        return None
    has_brackets = any(cell[0] in "[{(" for cell in lists)
    if not has_brackets and not _share_their_parts(lists):
        return None
    fields = [name for name in table.extras if name.startswith(f"{column}.")]
    text = f"Column {column} holds lists or objects, and each is taken for one {role.name}."
    if fields:
        field = next((name for name in fields if plain(name).endswith("id")), fields[0])
        return Advice("lists in a column", text, flag_with(role.flag, field))
    return Advice("lists in a column", f"{text} Give each {role.name} a row of its own, as pandas' `explode` does.", "")


def _share_their_parts(cells: Sequence[str]) -> bool:
    """Whether different cells are made of the same parts, as lists are. Ids such as `12 345` are not."""
    part_counts: Counter[str] = Counter()
    for cell in set(cells):
        part_counts.update(re.findall(r"\w+", cell))
    return 2 * len(part_counts) <= part_counts.total()


def _gaps(table: Table, role: Role, column: str, unused: Sequence[str]) -> Advice | None:
    """Warn of a column that is empty on a third of the rows or more, beside a rival that is at least 90% full."""
    empty_share = table.value(
        f"""SELECT avg(("{role.name}" ISNULL)::INT) FROM judged WHERE fault ISNULL OR fault LIKE 'no %'"""
    )
    full = [name for name in _rivals(table, role, unused) if _fill(table, name) >= 0.9]
    if not full or (empty_share or 0) < 1 / 3:
        return None
    rival = full[0]
    text = f"Column {column} has no {role.name} on {empty_share:.0%} of the rows, which are left out. {rival} is full."
    return Advice(f"{role.name} column", text, flag_with(role.flag, rival))


def _odd_ids(table: Table, role: Role, columns: Columns, unused: Sequence[str]) -> Advice | None:
    """Warn of a column with too many different values for its role, or too few."""
    column = getattr(columns, role.name)
    events, distinct = table.row(
        f"""SELECT count(*), count(DISTINCT "{role.name}") FROM judged WHERE fault ISNULL OR fault = '{FILTERED}'"""
    )
    if events < _FEWEST_EVENTS:
        return None
    rivals = [name for name in _rivals(table, role, unused) if _plausible(table.sample[name], role)]
    if distinct >= _NEARLY_ALL * events:
        sign = f"a different value on nearly every row, as a row number does, so each {role.name} has one event"
    # The values are few although each has more than four events on average, so the log is not merely small.
    elif distinct < _FEWEST[role] and events > 4 * distinct:
        sign = f"only {counted(distinct, 'different value')}, as a type or a rating does"
    else:
        rivals = [name for name in rivals if role == ITEM and _unrelated(table, column, name)]
        if not rivals:
            return None
        sign = f"values that each stand beside many of {rivals[0]}, as the numbers of an order's lines do"
    text = f"Column {column} is taken for the {role.name}, but holds {sign}."
    if table.header:
        return Advice(f"{role.name} column", text, flag_with(role.flag, rivals[0] if rivals else "COLUMN"))
    others = [name for name in (columns.user, columns.item, *unused) if name != column]
    return Advice(f"{role.name} column", text, _flags_by_number(table, others))


def _flags_by_number(table: Table, columns: Sequence[str]) -> str:
    """Return the flags that take the user and the item from these `columns` of a table without a header."""
    id_columns = [name for name in columns if not looks_like_times(table.sample[name])]
    if len(id_columns) < 2:
        return f"{USER.flag} COLUMN {ITEM.flag} COLUMN"
    id_columns.sort(key=lambda name: not _plausible(table.sample[name], ITEM))
    user_number, item_number = (name.removeprefix("column") for name in id_columns[:2])
    return f"{USER.flag} {user_number} {ITEM.flag} {item_number}"


def _odd_times(table: Table, column: str, times: TimeReading, flags: LogFlags, unused: Sequence[str]) -> Advice | None:
    """Warn of times that are rounded, in a doubtful zone or unit, or not the events' own."""
    events, median_time, distinct = table.row(
        f"SELECT count(*), approx_quantile(time, 0.5), count(DISTINCT time) FROM {EVENTS}"
    )
    if not events:
        return None
    cells = table.sample[column]
    other_column = flag_with("--time-column", _other_time_column(table, unused))

    rounded = [cell for cell in cells if _ROUNDED.fullmatch(cell)]
    if 2 * len(rounded) > len(cells):
        text = f"Column {column} holds times that were rounded, such as {rounded[0]}. Export them again in full."
        return Advice("time column", text, other_column)
    if times.guessed:
        text = f"Column {column} has times in {times.guessed[:3]}, which names several zones. It is read as:"
        time_format = f"{flags.time_format or ''} {times.guessed}".strip()
        return Advice("time zone", text, flag_with("--time-format", time_format))
    next_year = 1000 * time.time() + _YEAR
    if times.numeric and flags.time_format is None and not _EARLIEST < median_time < next_year:
        text = (
            f"Column {column} is read as {times.form}, which puts the events near {iso_time(median_time)[:10]}. "
            "Their order holds. For true times, give a unit (days, seconds, milliseconds) or a pattern."
        )
        return Advice("time column", text, _likely_format(cells))

    if flags.time_column is not None or events < _FEWEST_EVENTS:
        return None
    if distinct == 1:
        return Advice("time column", f"Column {column} gives every event the same time.", other_column)
    for role in (USER, ITEM):
        if _has_one_time_each(table, role):
            text = f"Column {column} is taken for the time, but has one value for each {role.name}, not for each event."
            return Advice("time column", text, other_column)
    return None


def _other_time_column(table: Table, unused: Sequence[str]) -> str:
    """Return the unused column that is likeliest to hold the events' times, or `none`."""
    others = [name for name in unused if looks_like_times(table.sample[name]) and not NOT_OF_EVENTS.search(plain(name))]
    return max(others, key=lambda name: len(set(table.sample[name])), default="none")


def _has_one_time_each(table: Table, role: Role) -> bool:
    """Whether nearly every user or item with several events has them all at one time, as with a sign-up date."""
    count, share_with_one_time = table.row(
        f"""SELECT count(*), avg(fixed::INT) FROM (
                SELECT min(time) = max(time) AS fixed FROM {EVENTS} GROUP BY "{role.name}" HAVING count(*) > 1)"""
    )
    # Fewer than five such users or items are too few to go by.
    return count >= 5 and share_with_one_time >= _NEARLY_ALL


def _likely_format(cells: Sequence[str]) -> str:
    """Return the --time-format flag that fits all of these numeric `cells`, or an empty text."""
    patterns = {
        r"(19|20)\d\d": "%Y",
        r"(19|20)\d\d(0[1-9]|1[0-2])": "%Y%m",
        r"\d\d(0[1-9]|1[0-2])[0-3]\d": "%y%m%d",
        r"[0-3]\d(0[1-9]|1[0-2])(19|20)\d\d": "%d%m%Y",
        r"(0[1-9]|1[0-2])[0-3]\d(19|20)\d\d": "%m%d%Y",
        r"\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d[0-5]\d[0-5]\d": "%y%m%d%H%M%S",
        r"\d{1,5}(\.\d+)?": "days",
        r"\d{1,10}(\.\d+)?": "seconds",
    }
    for pattern, time_format in patterns.items():
        if all(re.fullmatch(pattern, cell) for cell in cells):
            return f"--time-format {time_format}"
    return ""


def _rivals(table: Table, role: Role, unused: Sequence[str]) -> list[str]:
    """The other columns whose names suit the role, likeliest first."""
    related = [name for name in unused if role.fits(name) or _RELATED[role].search(plain(name))]
    keys = [name for name in related if role.fits(name) or re.search(r"(id|sku|code|key|mail)$", plain(name))]
    titles = [name for name in related if role == ITEM and TITLE.fits(name)]
    return sorted(keys, key=lambda name: not role.fits(name)) + titles


def _fill(table: Table, column: str) -> float:
    """Return the share of the sampled rows that have a value in the `column`."""
    return len(table.sample[column]) / len(table.first_rows[column])


def _plausible(cells: Sequence[str], role: Role) -> bool:
    """Whether the `cells` could be ids of this role: enough of them differ, and some recur."""
    return _FEWEST[role] <= len(set(cells)) < len(cells)


def _unrelated(table: Table, column: str, rival: str) -> bool:
    """Whether `column` has fewer values than `rival`, but does not follow from it as a product does from its SKU."""
    rows = zip(table.first_rows[column], table.first_rows[rival], strict=True)
    pairs = {(value, rival_value) for value, rival_value in rows if value and rival_value}
    value_count = len({value for value, _ in pairs})
    rival_count = len({rival_value for _, rival_value in pairs})
    # If each rival value had one value of the column, the pairs would number `rival_count`. A fifth more is let pass.
    return value_count < rival_count and len(pairs) > 1.2 * rival_count
