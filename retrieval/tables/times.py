"""Reading a column of times as epoch milliseconds. A time without a zone is UTC.

A *loaded* table has its rows in the DuckDB table `cells`, as text. Throughout, `text` is SQL for a row's time as it was
written, and `column` is what messages call it.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import duckdb

from retrieval.errors import DataError
from retrieval.support.times import FIRST_MILLISECOND
from retrieval.tables.sql import first_line, literal, literals
from retrieval.tables.table import Table
from retrieval.tables.zones import split_zones

# The milliseconds in each unit that --time-format can name.
_UNITS = {"seconds": 1000, "milliseconds": 1, "days": 86_400_000}
_ORDERS = ("day-first", "month-first")
# 1970 and 2064, as a spreadsheet counts days.
_SPREADSHEET_EPOCH = 25_569
_LAST_SPREADSHEET_DAY = 60_000
# A --time-format that ends in the meaning of a zone, such as `day-first CST=+8`.
_FORMAT_WITH_ZONE = re.compile(r"(?:(?P<format>.+) )?(?P<zone>[A-Z]{3,4})=(?P<hours>[-+]\d\d?(?:\.\d+)?)")

# Dates such as 2024-03-14, such as 14/03/2024 or 3/14/24, and from the name of a month on, such as `March 14 2024`.
_YEAR_FIRST = r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)"
_YEAR_LAST = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)\b"
_FROM_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\b.*\d\d"
_MONTH_NAME = rf"(?i)\b{_FROM_MONTH}"
_STARTS_AS_DATE = re.compile(rf"{_YEAR_FIRST}|{_YEAR_LAST}|(\d\d?[ -])?{_FROM_MONTH}", re.IGNORECASE)
# What is dropped from a date in words: a weekday, and the colon that a web server puts after the year.
_NOISE = r"^(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)\w* |(/\d{4}):"
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_NAMED_DATES = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d-%b-%y", "%d-%b-%Y", "%d/%b/%Y")
# A date whose digits run together, down to the day, the hour, the minute, the second or the millisecond.
_COMPACT = r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([0-2]\d([0-5]\d([0-5]\d(\d{3})?)?)?)?(\.0)?"
# Epoch seconds from 3e8 to below 4e9, or the same times in milliseconds, microseconds or nanoseconds.
_EPOCH = re.compile(r"([3-9]\d{8}|[1-3]\d{9})(\d{3}){0,3}(\.\d+)?")


@dataclass(frozen=True)
class TimeReading:
    """How a column of times is read."""

    expression: str
    """SQL for epoch milliseconds, or NULL where the text is no time."""
    form: str
    """The format, in words."""
    numeric: bool
    """Whether the times are written as numbers."""
    guessed: str = ""
    """A zone of several meanings, and the one that was taken: `BST=+1`."""


def looks_like_times(values: Sequence[str]) -> bool:
    """Whether nearly all these `values` are dates, or epoch times from 1980 to 2090."""
    times = sum(bool(_EPOCH.fullmatch(text) or _STARTS_AS_DATE.match(text)) for text in values)
    return times > 0.9 * len(values)


def read_times(table: Table, text: str, column: str, time_format: str | None) -> TimeReading:
    """How to read the times of a loaded `table`.

    Args:
        table: Its `cells` hold the times.
        text: SQL for a row's time as text.
        column: What messages call that column.
        time_format: The user's --time-format, which may end in the meaning of a zone, such as `CST=+8`.
    """
    zones = {}
    with_zone = _FORMAT_WITH_ZONE.fullmatch(time_format or "")
    if with_zone:
        time_format = with_zone["format"]
        zones[with_zone["zone"]] = float(with_zone["hours"])
    number = f"try_cast({text} AS DOUBLE)"
    if time_format in _UNITS:
        return TimeReading(_bounded(f"{number} * {_UNITS[time_format]}"), time_format, numeric=True)
    if time_format is not None and time_format not in _ORDERS:
        return TimeReading(_by_pattern(table, text, time_format), time_format, numeric=False)
    are_mostly_text = table.value(f"SELECT 2 * count(*) FILTER (isfinite({number})) < count({text}) FROM cells")
    if are_mostly_text:
        return _dates(table, text, column, time_format, zones)
    return _numbers(table, text)


def _numbers(table: Table, text: str) -> TimeReading:
    """How to read times that are numbers: dates without their separators, a spreadsheet's days, or epoch times."""
    number = f"try_cast({text} AS DOUBLE)"
    low, middle, high, are_compact = table.row(
        f"""SELECT min({number}), approx_quantile({number}, 0.5), max({number}),
                   bool_and(regexp_full_match({text}, '{_COMPACT}'))
            FROM cells WHERE isfinite({number})"""
    )
    if are_compact:
        # Zeros fill a date up to the 17 digits of one with milliseconds.
        digits = f"rpad(split_part({text}, '.', 1), 17, '0')"
        return TimeReading(f"epoch_ms(try_strptime({digits}, '%Y%m%d%H%M%S%g'))", "dates", numeric=True)
    if low > _SPREADSHEET_EPOCH and high < _LAST_SPREADSHEET_DAY:
        seconds = f"round(({number} - {_SPREADSHEET_EPOCH}) * 86400)"
        return TimeReading(_bounded(f"{seconds} * 1000"), "spreadsheet days", numeric=True)
    # Each value's size gives its unit, so a log that changed units on the way is read too.
    limits = {"seconds": FIRST_MILLISECOND, "milliseconds": 1e14, "microseconds": 1e17, "nanoseconds": 1e20}
    # Each limit is the same moment, 1e14 milliseconds, so `limit / 1e14` is how many of its unit make a millisecond.
    cases = " ".join(f"WHEN abs({number}) < {limit} THEN {number} / {limit / 1e14}" for limit in limits.values())
    unit = next((name for name, limit in limits.items() if abs(middle) < limit), "nanoseconds")
    return TimeReading(_bounded(f"CASE {cases} END"), f"epoch {unit}", numeric=True)


def _bounded(milliseconds: str) -> str:
    """SQL for whole milliseconds, or NULL for a number too large to be a time."""
    return f"CASE WHEN abs({milliseconds}) < 1e14 THEN round({milliseconds})::BIGINT END"


def _by_pattern(table: Table, text: str, pattern: str) -> str:
    """SQL for the epoch milliseconds of times in the user's strptime `pattern`. Raises if that is no pattern."""
    choices = f"Give one of {', '.join([*_ORDERS, *_UNITS])}, or a pattern such as '%d/%m/%Y %H:%M'."
    if "%" not in pattern:
        raise DataError(f"Unknown --time-format {pattern}. {choices}")
    try:
        table.value(f"SELECT try_strptime('', {literal(pattern)})")
    except duckdb.Error as error:
        raise DataError(f"Bad --time-format: {first_line(error)}. {choices}") from None
    return f"epoch_ms(try_strptime({text}, {literal(pattern)}))"


def _dates(table: Table, text: str, column: str, order: str | None, zones: dict[str, float]) -> TimeReading:
    """How to read times that are written as dates.

    `order` is one of `_ORDERS` if the user has given it. `zones` has the hours from UTC of any zone that they have
    explained.
    """
    text = rf"regexp_replace({text}, '\[.*\]$', '')"  # Java names the zone again, in brackets.
    # `zoned` has SQL for each time without its zone, and for the milliseconds by which that is `ahead` of UTC.
    zoned = split_zones(table, text, column, zones)
    local = zoned.local_time
    order = order or _day_or_month(table, local, column)

    iso = _year_first(local, order)
    with_seconds = rf"regexp_replace({iso}, '([ T]\d\d?:\d\d)(Z|[-+]|$)', '\1:00\2')"
    worded = rf"trim(regexp_replace(replace({local}, ',', ''), '{_NOISE}', '\1 '))"
    worded_patterns = literals(date + clock for date, clock in product(_NAMED_DATES, _CLOCKS))
    # The cases are a date with a month's name, no date, a time that ends in AM or PM, and any other date.
    milliseconds = f"""CASE
        WHEN regexp_matches({local}, '{_MONTH_NAME}') THEN epoch_ms(try_strptime({worded}, [{worded_patterns}]))
        WHEN NOT regexp_matches({local}, '{_YEAR_FIRST}|{_YEAR_LAST}') THEN NULL
        WHEN {local} ILIKE '%_M' THEN epoch_ms(try_strptime({iso}, ['%Y-%m-%d %I:%M %p', '%Y-%m-%d %I:%M:%S %p']))
        ELSE epoch_ms(try_cast({with_seconds} AS TIMESTAMPTZ))
    END"""
    form = f"dates, {order}" if order else "dates"
    return TimeReading(f"({milliseconds} - {zoned.ahead})", form, numeric=False, guessed=zoned.guessed)


def _year_first(text: str, order: str | None) -> str:
    """SQL for the same time with its date as `2024-03-14`."""
    month_and_day = r"\2-\1" if order == "day-first" else r"\1-\2"
    text = rf"regexp_replace({text}, '{_YEAR_FIRST}', '\1-\2-\3')"
    text = rf"regexp_replace({text}, '{_YEAR_LAST},?', '\3-{month_and_day}')"
    # Two-digit years turn at 1969, as strptime's do.
    text = rf"regexp_replace({text}, '^([0-5]\d|6[0-8])-', '20\1-')"
    return rf"regexp_replace({text}, '^(\d\d)-', '19\1-')"


def _day_or_month(table: Table, text: str, column: str) -> str | None:
    """Whether a column's dates are `day-first` or `month-first`, or None if none of them has its year last.

    Raises if the dates do not prove one order. Dates with dots that prove none are taken as day-first.
    """
    # Each is an example or None: a date that can only be day-first, one that can only be month-first, one without dots
    # that the order matters to, and one such as 03-04-05.
    day_first, month_first, either, short = table.row(
        rf"""SELECT min(text) FILTER (first > 12 AND second <= 12), min(text) FILTER (second > 12 AND first <= 12),
                    min(text) FILTER (first != second AND NOT regexp_matches(text, '^\d+\.')),
                    min(text) FILTER (regexp_matches(text, '^\d+-\d+-\d\d\b'))
             FROM (SELECT text, regexp_extract(text, '{_YEAR_LAST}', 1)::INT AS first,
                          regexp_extract(text, '{_YEAR_LAST}', 2)::INT AS second
                   FROM (SELECT DISTINCT {text} AS text FROM cells) WHERE regexp_matches(text, '{_YEAR_LAST}'))"""
    )
    where = f"Column {column} of {table.name}"
    if short:
        raise DataError(
            f"{where} holds {short}, whose year could be first or last. Add --time-format '%y-%m-%d' or so."
        )
    if day_first and month_first:
        raise DataError(f"{where} mixes day-first ({day_first}) and month-first ({month_first}) dates. Use one order.")
    if day_first or month_first:
        return "day-first" if day_first else "month-first"
    if either:
        raise DataError(
            f"{where} holds dates such as {either}, which could be day-first or month-first. "
            "Add --time-format day-first or --time-format month-first."
        )
    dotted = table.value(f"SELECT bool_or(regexp_matches({text}, '{_YEAR_LAST}')) FROM cells")
    return "day-first" if dotted else None
