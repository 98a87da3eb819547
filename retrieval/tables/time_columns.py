"""Finding the column, or the several columns, that say when each event happened.

The *free* columns are those that have no other role. A *clock* is a time of day without a date. The *parts* of a date
are its year, month and so on, each in a column of its own. A table's `sample` has the filled cells of its first rows,
and a *plain* name has no case, spaces or punctuation.
"""

import re
from collections.abc import Sequence

from retrieval.errors import DataError
from retrieval.tables.names import TIME, listed, plain
from retrieval.tables.table import Table
from retrieval.tables.times import looks_like_times

MIDNIGHT = r"[ T](0?0:00(:00(\.0+)?)?(Z|\+00(:00)?)?|12:00(:00)? AM)$"
"""A pattern for what a frame or a workbook writes after a date that has no time of day."""
NOT_OF_EVENTS = re.compile(r"sign|regist|join|birth|dob|since|release|launch|publish|expir")
"""A pattern found in the plain name of a column whose dates are a user's or an item's, and not the events'."""

_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( [AP]M)?", re.IGNORECASE)
_HINT_OF_TIME = re.compile(r"time|date|stamp|when|ed(at|on)$")
# What each part of a date is called, beside any word that they share, as in `order_year` or `year_viewed`.
_PART_NAMES = {
    "year": "year|yr|yyyy|jahr",
    "month": "month|monthofyear|monthname|mon|mo|mm|monat",
    "day": "dayofmonth|day|date|dd|dom|tag",
    "hour": "hourofday|hour|hr|hh|stunde",
    "minute": "minute|min",
    "second": "second|sec|ss",
    "week": "weekofyear|week|weekno",
    "day of the year": "dayofyear|doy",
}
_CLOCK_PARTS = ("hour", "minute", "second")
_WAYS_OUT = f"Join them into one column of dates, or choose with {TIME.flag}, which may be `none`."


def find_time_columns(table: Table, free: Sequence[str]) -> tuple[str, ...]:
    """Which of these `free` columns of a `table` hold the time: none, one, or a date and a time of day.

    A date or a time of day that is spread over several columns is added to the table as one.
    """
    clocks = [name for name in free if table.sample[name] and all(map(_CLOCK.fullmatch, table.sample[name]))]
    others = [name for name in free if name not in clocks]
    groups = _group_parts(table, others)
    days = [parts.get("day") for parts in groups.values() if "month" in parts]  # Such a column may be named `date`.
    others = [name for name in others if name not in days]
    date = _whole_date(table, others) or _spread_date(table, list(groups.values()), others)
    if date is None:
        return ()
    if _has_time_of_day(table.sample[date]):
        return (date,)
    if len(clocks) == 1:
        return date, clocks[0]
    for word, parts in groups.items():
        # `hour` and `order_hour` go with `order_date`, and `watched_hour` does not.
        if "hour" in parts and word in plain(date) and _are_between(table.sample[parts["hour"]], 0, 23):
            return date, _add_clock(table, parts)
    return (date,)


def _whole_date(table: Table, columns: Sequence[str]) -> str | None:
    """The column that holds whole dates or times, if any does. It is chosen by its name, or else by its values."""
    for group in table.in_search_order(columns):
        columns_of_times = TIME.matches(group) or _by_values(table, group)
        if len(columns_of_times) > 1:
            raise DataError(f"Any of {listed(columns_of_times)} could be the time column. Choose with {TIME.flag}.")
        if columns_of_times:
            return columns_of_times[0]
    return None


def _by_values(table: Table, columns: Sequence[str]) -> list[str]:
    """The `columns` that are likeliest to hold the events' times, by their values and by hints in their names."""
    likely = [name for name in columns if looks_like_times(table.sample[name])]
    if not table.header:
        return likely
    # Under a header, ten digits may as well be an order number, and a date someone's birthday.
    hinted = [name for name in columns if _HINT_OF_TIME.search(plain(name))]
    likely = [name for name in likely if name in hinted or not table.sample[name][0].isdecimal()]
    likely = [name for name in likely if "birth" not in plain(name)]
    likely = likely or [name for name in hinted if plain(name).endswith(("date", "timestamp"))]
    timestamps = [name for name in likely if plain(name).endswith("timestamp")]
    return timestamps or likely


def _has_time_of_day(cells: Sequence[str]) -> bool:
    """Whether a column of times has a time of day as well as a date. Numbers are taken to have one."""
    days = [re.sub(MIDNIGHT, "", cell) for cell in cells]
    return not looks_like_times(days) or any(re.search(r":|^\d+$", day) for day in days)


def _group_parts(table: Table, columns: Sequence[str]) -> dict[str, dict[str, str]]:
    """For each word that their names share, such as `order` or none, the column of each part of a date."""
    groups: dict[str, dict[str, str]] = {}
    for column in columns:
        name = plain(column)
        if NOT_OF_EVENTS.search(name):
            continue
        for part, names in _PART_NAMES.items():
            word_before = re.fullmatch(f"(.*?)(?:{names})", name)
            # The word may not begin with `s`, so that a plural such as `days` or `hours_played` is no part of a date.
            word_after = re.fullmatch(f"(?:{names})([^s].*)", name)
            match = word_before or word_after
            if match and (part != "day" or _are_days(table.sample[column])):
                groups.setdefault(match[1], {}).setdefault(part, column)
    return groups


def _spread_date(table: Table, groups: Sequence[dict[str, str]], columns: Sequence[str]) -> str | None:
    """Add a column that joins a year, a month and any day, if the table has those, and return its name."""
    if not table.header:
        _refuse_unnamed_parts(table, columns)
        return None
    dates = [parts for parts in groups if {"year", "month"} <= parts.keys()]
    if len(dates) == 1:
        return _add_date(table, dates[0])
    for parts in dates or groups:
        has_year = "year" in parts and ("week" in parts or "day of the year" in parts)
        if dates or has_year or {"month", "day"} <= parts.keys():
            raise DataError(f"{table.name} has a date in the columns {listed(list(parts.values()))}. {_WAYS_OUT}")
    return None


def _refuse_unnamed_parts(table: Table, columns: Sequence[str]) -> None:
    """Raise if a table without a header seems to have a date spread over three columns.

    Without names, nothing says which of the two small numbers beside a year is the month.
    """
    for start in range(len(columns) - 2):
        three = columns[start : start + 3]
        first, middle, last = (table.sample[name] for name in three)
        for year, day_or_month in ((first, last), (last, first)):
            if _are_between(year, 1970, 2100) and _are_between([*middle, *day_or_month], 1, 31):
                raise DataError(
                    f"{table.name} has no header, and seems to have a date in the columns {listed(three)}. "
                    f"Add a header that names them year, month and day, or give {TIME.flag} none."
                )


def _add_date(table: Table, parts: dict[str, str]) -> str:
    """Add a column of dates made from the columns in `parts`, and return its name."""
    year = _whole_number(table, parts["year"])
    # Two-digit years turn at 1969, as strptime's do.
    year = f"if({year} < 100, {year} + if({year} < 69, 2000, 1900), {year})"
    month_by_name = f"month(try_strptime(left(trim({table.key(parts['month'])}), 3), '%b'))"
    month = f"coalesce({_whole_number(table, parts['month'])}, {month_by_name})"
    day = _whole_number(table, parts["day"]) if "day" in parts else "1"
    columns = [parts[part] for part in ("year", "month", "day") if part in parts]
    # What is no date stays as it was written, so that it is counted and shown as an unreadable time.
    as_written = f"concat_ws(' ', {', '.join(map(table.key, columns))})"
    name = " + ".join(columns)
    table.add_column(name, f"coalesce(printf('%04d-%02d-%02d', {year}, {month}, {day}), {as_written})")
    return name


def _add_clock(table: Table, parts: dict[str, str]) -> str:
    """Add a column of times of day made from the columns in `parts`, and return its name."""
    numbers = [f"coalesce({_whole_number(table, parts[part])}, 0)" if part in parts else "0" for part in _CLOCK_PARTS]
    name = " + ".join(parts[part] for part in _CLOCK_PARTS if part in parts)
    # With only an hour, the name would be that column's own.
    if name in table.columns:
        name += ":00"
    table.add_column(name, f"printf('%02d:%02d:%02d', {', '.join(numbers)})")
    return name


def _whole_number(table: Table, column: str) -> str:
    """SQL for a column's cells as whole numbers, with NULL for a cell that is no number."""
    return f"try_cast(floor(try_cast({table.key(column)} AS DOUBLE)) AS INT)"


def _are_days(cells: Sequence[str]) -> bool:
    """Whether most cells are the numbers of days in a month, and not whole dates or the names of weekdays."""
    return 2 * sum(_are_between([cell], 1, 31) for cell in cells) > len(cells)


def _are_between(cells: Sequence[str], low: int, high: int) -> bool:
    wholes = [cell.removesuffix(".0") for cell in cells]
    return bool(wholes) and all(whole.isdecimal() and low <= int(whole) <= high for whole in wholes)
