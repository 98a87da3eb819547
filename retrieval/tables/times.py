"""Reading a column of times as epoch milliseconds. A time without a zone is UTC."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import duckdb

from retrieval.errors import DataError
from retrieval.query import FIRST_MILLISECOND
from retrieval.tables.tables import Table, first_line, literal

_UNITS = {"seconds": 1000, "milliseconds": 1, "days": 86_400_000}
_ORDERS = ("day-first", "month-first")
_SPREADSHEET_EPOCH = 25_569

_YEAR_FIRST = r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)"
_YEAR_LAST = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)\b"
_MONTH_NAME = r"(?i)\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\b.*\d\d"
# A weekday, and the colon that a web server puts after the year.
_NOISE = r"^(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)\w* |(/\d{4}):"
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_NAMED_DATES = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d-%b-%y", "%d-%b-%Y", "%d/%b/%Y")
# The date's digits run together, down to the day, the hour, the minute, the second or the millisecond.
_COMPACT = r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d([0-2]\d([0-5]\d([0-5]\d(\d{3})?)?)?)?(\.0)?"
# Hours from UTC. DuckDB knows few of these, and takes BST for Bangladesh's.
_ZONES: dict[str, float] = {
    "Z": 0,
    "UTC": 0,
    "GMT": 0,
    "WET": 0,
    "WEST": 1,
    "CET": 1,
    "CEST": 2,
    "EET": 2,
    "EEST": 3,
    "MSK": 3,
}
_ZONES |= {"SGT": 8, "HKT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "HST": -10}
_ZONES |= {"EDT": -4, "EST": -5, "CDT": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8}
_AMBIGUOUS = {"BST": 1, "CST": -6, "IST": 5.5, "AST": -4}
_ABBREVIATION = r"\d:\d\d(?:\.\d+)?(?: ?[AP]M)? ?([A-Z]{3,4}|Z)$"
_OFFSET = r"(\d:\d\d(?:\.\d+)?(?: ?[AP]M)?) ?(?:UTC|GMT)?([-+]\d\d):?(\d\d)?(?: [-+\w]+| \(.*\))?(?: m=.*)?$"
_EPOCH = re.compile(r"([3-9]\d{8}|[1-3]\d{9})(\d{3}){0,3}(\.\d+)?")


@dataclass(frozen=True)
class TimeReading:
    expression: str
    """SQL for epoch milliseconds, or NULL where the text is no time."""
    form: str
    numeric: bool
    guessed: str = ""
    """A zone of several meanings, and the one that was taken: `BST=+1`."""


def looks_like_times(values: Sequence[str]) -> bool:
    """Whether nearly all are dates, or epoch times from 1980 to 2090."""
    dates = (_YEAR_FIRST, _YEAR_LAST, _MONTH_NAME.replace(r"\b(", r"^(\d\d?[ -])?(", 1))
    times = sum(bool(_EPOCH.fullmatch(text)) or any(re.search(d, text) for d in dates) for text in values)
    return times > 0.9 * len(values)


def read_times(table: Table, text: str, column: str, given: str | None) -> TimeReading:
    """How to read `text`, an expression over `cells`. `given` is the user's --time-format."""
    number = f"try_cast({text} AS DOUBLE)"
    zone = {}
    if given is not None and (meant := re.fullmatch(r"(?:(.+) )?([A-Z]{3,4})=([-+]\d\d?(?:\.\d+)?)", given)):
        given, zone[meant[2]] = meant[1], float(meant[3])
    if given in _UNITS:
        return TimeReading(_bounded(f"{number} * {_UNITS[given]}"), given, True)
    if given is not None and given not in _ORDERS:
        return TimeReading(_by_pattern(table, text, given), given, False)
    count, numbers, low, middle, high, compact = table.row(
        rf"""SELECT count(text), count(number), min(number), approx_quantile(number, 0.5), max(number),
                    bool_and(regexp_full_match(text, '{_COMPACT}'))
                        FILTER (number NOTNULL)
             FROM (SELECT {text} AS text, CASE WHEN isfinite({number}) THEN {number} END AS number FROM cells)"""
    )
    if 2 * numbers < count:
        return _dates(table, text, column, given, zone)
    if compact:
        digits = f"rpad(split_part({text}, '.', 1), 17, '0')"
        return TimeReading(f"epoch_ms(try_strptime({digits}, '%Y%m%d%H%M%S%g'))", "dates", True)
    if low is not None and low > _SPREADSHEET_EPOCH and high < 60_000:
        days = f"round(({number} - {_SPREADSHEET_EPOCH}) * 86400)"
        return TimeReading(_bounded(f"{days} * 1000"), "spreadsheet days", True)
    # Each value's size gives its unit, so a log that changed units on the way is read too.
    limits = {"seconds": FIRST_MILLISECOND, "milliseconds": 1e14, "microseconds": 1e17, "nanoseconds": 1e20}
    cases = " ".join(f"WHEN abs({number}) < {limit} THEN {number} / {limit / 1e14}" for limit in limits.values())
    unit = next((name for name, limit in limits.items() if abs(middle or 0) < limit), "nanoseconds")
    return TimeReading(_bounded(f"CASE {cases} END"), f"epoch {unit}", True)


def _bounded(milliseconds: str) -> str:
    return f"CASE WHEN abs({milliseconds}) < 1e14 THEN round({milliseconds})::BIGINT END"


def _by_pattern(table: Table, text: str, pattern: str) -> str:
    choices = f"Give one of {', '.join([*_ORDERS, *_UNITS])}, or a pattern such as '%d/%m/%Y %H:%M'."
    if "%" not in pattern:
        raise DataError(f"Unknown --time-format {pattern}. {choices}")
    try:
        table.value(f"SELECT try_strptime('', {literal(pattern)})")
    except duckdb.Error as error:
        raise DataError(f"Bad --time-format: {first_line(error)}. {choices}") from None
    return f"epoch_ms(try_strptime({text}, {literal(pattern)}))"


def _dates(table: Table, text: str, column: str, order: str | None, zones: dict[str, float]) -> TimeReading:
    text, ahead, guessed = _without_zones(table, rf"regexp_replace({text}, '\[.*\]$', '')", column, zones)
    order = order or _day_or_month(table, text, column)
    day, month = (r"\1", r"\2") if order == "day-first" else (r"\2", r"\1")
    iso = rf"regexp_replace(regexp_replace({text}, '{_YEAR_FIRST}', '\1-\2-\3'), '{_YEAR_LAST},?', '\3-{month}-{day}')"
    # Two-digit years turn at 1969, as strptime's do.
    iso = rf"regexp_replace(regexp_replace({iso}, '^([0-5]\d|6[0-8])-', '20\1-'), '^(\d\d)-', '19\1-')"
    worded = f"trim(regexp_replace(replace({text}, ',', ''), '{_NOISE}', '\\1 '))"
    named = ", ".join(literal(date + clock) for date, clock in product(_NAMED_DATES, _CLOCKS))
    expression = f"""CASE
        WHEN regexp_matches({text}, '{_MONTH_NAME}') THEN epoch_ms(try_strptime({worded}, [{named}]))
        WHEN NOT regexp_matches({text}, '{_YEAR_FIRST}|{_YEAR_LAST}') THEN NULL
        WHEN {text} ILIKE '%_M' THEN epoch_ms(try_strptime({iso}, ['%Y-%m-%d %I:%M %p', '%Y-%m-%d %I:%M:%S %p']))
        ELSE epoch_ms(try_cast(regexp_replace({iso}, '([ T]\\d\\d?:\\d\\d)(Z|[-+]|$)', '\\1:00\\2') AS TIMESTAMPTZ))
    END"""
    return TimeReading(f"({expression} - {ahead})", f"dates, {order}" if order else "dates", False, guessed)


def _without_zones(table: Table, text: str, column: str, given: dict[str, float]) -> tuple[str, str, str]:
    """SQL for the local time, SQL for the milliseconds that it is ahead of UTC, and any zone that was guessed."""
    name = f"regexp_extract({text}, '{_ABBREVIATION}', 1)"
    names, offsets = table.row(
        f"""SELECT list(DISTINCT {name}) FILTER (NOT shifted), bool_or(shifted)
            FROM (SELECT *, regexp_matches({text}, '{_OFFSET}') AS shifted FROM cells)"""
    )
    names, zones = sorted(filter(None, names or [])), _ZONES | _AMBIGUOUS | given
    if unknown := [own for own in names if own not in zones]:
        raise DataError(
            f"Column {column} of {table.path} has times in {unknown[0]}, which is no known zone. "
            f"Give its hours from UTC, as in --time-format {unknown[0]}=+2."
        )
    guessed = next((f"{own}={zones[own]:+g}" for own in names if own in _AMBIGUOUS.keys() - given.keys()), "")
    ahead = "".join(f"({name} = '{own}')::INT * {round(zones[own] * 3_600_000)} + " for own in names if zones[own])
    if offsets:
        hours, minutes = (f"regexp_extract({text}, '{_OFFSET}', {group})" for group in (2, 3))
        both = f"try_cast({hours} || rpad({minutes}, 2, '0') AS INT)"
        ahead = f"coalesce(({both} // 100 * 60 + {both} % 100) * 60000, {ahead}0) + "
        text = rf"regexp_replace({text}, '{_OFFSET}', '\1')"
    return f"regexp_replace({text}, ' ?({'|'.join(names)})$', '')" if names else text, f"({ahead}0)", guessed


def _day_or_month(table: Table, text: str, column: str) -> str | None:
    """The order that the column's own dates prove. Dates with dots are day-first wherever they are written."""
    day_first, month_first, either, short = table.row(
        rf"""SELECT min(text) FILTER (first > 12 AND second <= 12), min(text) FILTER (second > 12 AND first <= 12),
                    min(text) FILTER (first != second AND NOT regexp_matches(text, '^\d+\.')),
                    min(text) FILTER (regexp_matches(text, '^\d+-\d+-\d\d\b'))
             FROM (SELECT text, regexp_extract(text, '{_YEAR_LAST}', 1)::INT AS first,
                          regexp_extract(text, '{_YEAR_LAST}', 2)::INT AS second
                   FROM (SELECT DISTINCT {text} AS text FROM cells) WHERE regexp_matches(text, '{_YEAR_LAST}'))"""
    )
    where = f"Column {column} of {table.path}"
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
