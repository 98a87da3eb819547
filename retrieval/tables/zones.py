"""The zones that a column of times is written in, as offsets such as `+02:00` or as names such as `CEST`.

A *loaded* table has its rows in the DuckDB table `cells`, as text.
"""

from typing import NamedTuple

from retrieval.errors import DataError
from retrieval.tables.table import Table

# Each zone's hours from UTC. DuckDB knows few of these, and takes BST for Bangladesh's.
_EUROPE = {"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3}
_PACIFIC = {"SGT": 8, "HKT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "HST": -10}
_AMERICA = {"EDT": -4, "EST": -5, "CDT": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8}
# These names have several meanings. They are taken for British Summer, US Central, India and Atlantic time.
_AMBIGUOUS = {"BST": 1, "CST": -6, "IST": 5.5, "AST": -4}
# The end of a time that is followed by a zone's name, which is the group.
_NAME = r"\d:\d\d(?:\.\d+)?(?: ?[AP]M)? ?([A-Z]{3,4}|Z)$"
# The groups are the time's end, the hours and the minutes. Go and JavaScript write more after those.
_OFFSET = r"(\d:\d\d(?:\.\d+)?(?: ?[AP]M)?) ?(?:UTC|GMT)?([-+]\d\d):?(\d\d)?(?: [-+\w]+| \(.*\))?(?: m=.*)?$"


class Zoned(NamedTuple):
    """A column of times, parted from its zones."""

    local_time: str
    """SQL for the time without its zone."""
    ahead: str
    """SQL for the milliseconds by which the local time is ahead of UTC."""
    guessed: str
    """A zone of several meanings, and the one that was taken: `BST=+1`."""


def split_zones(table: Table, text: str, column: str, user_zones: dict[str, float]) -> Zoned:
    """Part the times of a loaded `table` from their zones.

    `text` is SQL for a time, and `column` what messages call it. `user_zones` has the hours from UTC of any zones
    that the user has explained, by name.
    """
    name = f"regexp_extract({text}, '{_NAME}', 1)"
    names, has_offsets = table.row(
        f"""SELECT list(DISTINCT {name}) FILTER (NOT has_offset), bool_or(has_offset)
            FROM (SELECT *, regexp_matches({text}, '{_OFFSET}') AS has_offset FROM cells)"""
    )
    names = sorted(filter(None, names or []))
    hours = {**_EUROPE, **_PACIFIC, **_AMERICA, **_AMBIGUOUS, **user_zones}
    unknown = [zone for zone in names if zone not in hours]
    if unknown:
        raise DataError(
            f"Column {column} of {table.name} has times in {unknown[0]}, which is no known zone. "
            f"Give its hours from UTC, as in --time-format {unknown[0]}=+2."
        )
    guesses = [f"{zone}={hours[zone]:+g}" for zone in names if zone in _AMBIGUOUS and zone not in user_zones]

    cases = " ".join(f"WHEN '{zone}' THEN {round(hours[zone] * 3_600_000)}" for zone in names if hours[zone])
    ahead = f"(CASE {name} {cases} ELSE 0 END)" if cases else "0"
    if has_offsets:
        ahead = f"coalesce({_offset_milliseconds(text)}, {ahead})"
        text = rf"regexp_replace({text}, '{_OFFSET}', '\1')"
    if names:
        text = f"regexp_replace({text}, ' ?({'|'.join(names)})$', '')"
    return Zoned(text, ahead, guesses[0] if guesses else "")


def _offset_milliseconds(text: str) -> str:
    """SQL for the milliseconds of the offset in a time `text`, such as `+02:00`. It is NULL if there is none."""
    hours = f"regexp_extract({text}, '{_OFFSET}', 2)"
    minutes = f"regexp_extract({text}, '{_OFFSET}', 3)"
    signed = f"try_cast({hours} || rpad({minutes}, 2, '0') AS INT)"  # -330 for -03:30.
    # DuckDB's `//` and `%` both keep the sign, so -330 gives -3 hours and -30 minutes.
    total_minutes = f"({signed} // 100 * 60 + {signed} % 100)"
    return f"{total_minutes} * 60000"
