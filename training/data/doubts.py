"""Signs that a column is not what it was taken for. Each is a fact that a real log would hardly show."""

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
_FEWEST = {USER: 10, ITEM: 6}
_RELATED = {
    USER: re.compile(r"user|cust|client|visitor|anonym|pseudo|cookie|device|session|e?mail$|member|account"),
    ITEM: re.compile(r"item|product|sku|article|variant|asin|ean$|upc|gtin"),
}
_LIST = re.compile(r"\[.*\]|\{.*\}|\(.*,.*\)|\w*\d\w*([,;| ] ?\w*\d\w*)+", re.DOTALL)
_YEAR = 31_557_600_000
_EARLIEST = 25 * _YEAR


def column_doubts(table: Table, columns: Columns, times: TimeReading | None, flags: LogFlags) -> Iterator[Advice]:
    """At most one doubt about each of the chosen `columns` of a judged `table`, whose `times` were read so.

    A column that the `flags` name is doubted only for what its cells hold.
    """
    rest = [name for name in table.columns if name not in (columns.user, columns.item, *columns.time, columns.event)]
    doubts = list(filter(None, [_compound(table, USER, columns.user), _compound(table, ITEM, columns.item)]))
    if not doubts:
        doubts = list(_id_doubts(table, columns, flags, rest))
    yield from doubts
    time_doubt = None if times is None else _odd_times(table, columns.time[0], times, flags, rest)
    if time_doubt is not None:
        yield time_doubt


def _id_doubts(table: Table, columns: Columns, flags: LogFlags, rest: Sequence[str]) -> Iterator[Advice]:
    for role, column, flag in ((USER, columns.user, flags.user_column), (ITEM, columns.item, flags.item_column)):
        if flag is not None:
            continue
        doubt = _gaps(table, role, column, rest) or _odd_ids(table, role, columns, rest)
        if doubt is not None:
            yield doubt
            if not table.header:  # The columns were taken in order, so one flag moves both.
                return


def _compound(table: Table, role: Role, column: str) -> Advice | None:
    """Objects, and what may be lists or ids in several parts. Lists that are plainly so have been spread by now."""
    cells = table.sample[column]
    lists = [cell for cell in cells if _LIST.fullmatch(cell)]
    # Ids such as `12 345` all have one length. Lists seldom do, and share their parts.
    parts = Counter(part for cell in set(lists) for part in re.findall(r"\w+", cell))
    bare = not any(cell[0] in "[{(" for cell in lists)
    if 2 * len(lists) <= len(cells) or (bare and 2 * len(parts) > parts.total()):
        return None
    fields = [name for name in table.extras if name.startswith(f"{column}.")]
    text = f"Column {column} holds lists or objects, and each is taken for one {role.name}."
    if fields:
        field = next((name for name in fields if plain(name).endswith("id")), fields[0])
        return Advice("lists in a column", text, flag_with(role.flag, field))
    return Advice("lists in a column", f"{text} Give each {role.name} a row of its own, as pandas' `explode` does.", "")


def _gaps(table: Table, role: Role, column: str, rest: Sequence[str]) -> Advice | None:
    """A column that is often empty, beside another that suits its role and is full."""
    empty = table.value(
        f"""SELECT avg(("{role.name}" ISNULL)::INT) FROM judged WHERE fault ISNULL OR fault LIKE 'no %'"""
    )
    full = [name for name in _rivals(table, role, rest) if _fill(table, name) >= 0.9]
    if not full or (empty or 0) < 1 / 3:
        return None
    text = f"Column {column} has no {role.name} on {empty:.0%} of the rows, which are left out. {full[0]} is full."
    return Advice(f"{role.name} column", text, flag_with(role.flag, full[0]))


def _odd_ids(table: Table, role: Role, columns: Columns, rest: Sequence[str]) -> Advice | None:
    """A column with too many different values for its role, or too few."""
    column = getattr(columns, role.name)
    events, distinct = table.row(
        f"""SELECT count(*), count(DISTINCT "{role.name}") FROM judged WHERE fault ISNULL OR fault = '{FILTERED}'"""
    )
    if events < _FEWEST_EVENTS:
        return None
    rivals = [name for name in _rivals(table, role, rest) if _plausible(table.sample[name], role)]
    if distinct >= _NEARLY_ALL * events:
        sign = f"a different value on nearly every row, as a row number does, so each {role.name} has one event"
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
    others = [
        name
        for name in (columns.user, columns.item, *rest)
        if name != column and not looks_like_times(table.sample[name])
    ]
    others = sorted(others, key=lambda name: not _plausible(table.sample[name], ITEM))
    numbers = [name.removeprefix("column") for name in others[:2]] if len(others) > 1 else ["COLUMN"] * 2
    return Advice(f"{role.name} column", text, f"{USER.flag} {numbers[0]} {ITEM.flag} {numbers[1]}")


def _odd_times(table: Table, column: str, times: TimeReading, flags: LogFlags, rest: Sequence[str]) -> Advice | None:
    """Times that are rounded, in a doubtful zone or unit, or not the events' own."""
    events, middle, distinct = table.row(
        f"SELECT count(*), approx_quantile(time, 0.5), count(DISTINCT time) FROM {EVENTS}"
    )
    if not events:
        return None
    others = [name for name in rest if looks_like_times(table.sample[name]) and not NOT_OF_EVENTS.search(plain(name))]
    others.sort(key=lambda name: -len(set(table.sample[name])))
    instead = flag_with("--time-column", others[0] if others else "none")
    rounded = [cell for cell in table.sample[column] if re.fullmatch(r"\d([.,]\d{1,6})?[eE]\+\d+", cell)]
    if 2 * len(rounded) > len(table.sample[column]):
        text = f"Column {column} holds times that were rounded, such as {rounded[0]}. Export them again in full."
        return Advice("time column", text, instead)
    if times.guessed:
        text = f"Column {column} has times in {times.guessed[:3]}, which names several zones. It is read as:"
        return Advice(
            "time zone", text, flag_with("--time-format", f"{flags.time_format or ''} {times.guessed}".strip())
        )
    if times.numeric and flags.time_format is None and not _EARLIEST < middle < 1000 * time.time() + _YEAR:
        text = (
            f"Column {column} is read as {times.form}, which puts the events near {iso_time(middle)[:10]}. "
            "Their order holds. For true times, give a unit (days, seconds, milliseconds) or a pattern."
        )
        return Advice("time column", text, _likely_format(table.sample[column]))
    if flags.time_column is not None or events < _FEWEST_EVENTS:
        return None
    if distinct == 1:
        return Advice("time column", f"Column {column} gives every event the same time.", instead)
    for role in (USER, ITEM):
        several, fixed = table.row(
            f"""SELECT count(*), avg(fixed::INT) FROM (
                    SELECT min(time) = max(time) AS fixed FROM {EVENTS} GROUP BY "{role.name}" HAVING count(*) > 1)"""
        )
        if several >= 5 and fixed >= _NEARLY_ALL:
            text = f"Column {column} is taken for the time, but has one value for each {role.name}, not for each event."
            return Advice("time column", text, instead)
    return None


def _likely_format(cells: Sequence[str]) -> str:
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


def _rivals(table: Table, role: Role, rest: Sequence[str]) -> list[str]:
    """The other columns whose names suit the role, likeliest first."""
    found = [name for name in rest if role.fits(name) or _RELATED[role].search(plain(name))]
    keys = [name for name in found if role.fits(name) or re.search(r"(id|sku|code|key|mail)$", plain(name))]
    titles = [name for name in found if role == ITEM and TITLE.fits(name)]
    return sorted(keys, key=lambda name: not role.fits(name)) + titles


def _fill(table: Table, column: str) -> float:
    return len(table.sample[column]) / len(table.first_rows[column])


def _plausible(cells: Sequence[str], role: Role) -> bool:
    return _FEWEST[role] <= len(set(cells)) < len(cells)


def _unrelated(table: Table, column: str, rival: str) -> bool:
    """Of a product and its variant, or an id and its name, one settles the other."""
    pairs = {pair for pair in zip(table.first_rows[column], table.first_rows[rival], strict=True) if all(pair)}
    counts = [len({pair[side] for pair in pairs}) for side in (0, 1)]
    return len(pairs) > 1.2 * max(counts) and counts[0] < counts[1]
