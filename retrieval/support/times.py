"""Reading one time or one duration, as a query, an event or a flag gives it."""

import re
from datetime import UTC, datetime

# Epoch numbers from here up are milliseconds: as seconds they would lie past the year 5000.
FIRST_MILLISECOND = 1e11
# The same moment in milliseconds. No time or duration may be greater.
_LAST_MILLISECOND = 1e14
_SECONDS_IN_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DURATION = re.compile(r"([0-9]{1,12}(?:\.[0-9]+)?) ?(s|seconds?|m|min|minutes?|h|hours?|d|days?|w|weeks?)")
# Any number but one such as 20240301, which is a date.
_EPOCH_NUMBER = re.compile(r"(?!(19|20)\d{6}$)[-+]?[\d.]+([eE][-+]?\d+)?")


def duration(text: str) -> int | None:
    """The milliseconds in a `text` such as `90m` or `7 days`. None if it is no duration."""
    match = _DURATION.fullmatch(text.strip())
    if match is None:
        return None
    count, unit = match.groups()
    seconds = float(count) * _SECONDS_IN_UNIT[unit[0]]
    return round(min(seconds * 1000, _LAST_MILLISECOND))


def milliseconds(time: float | str) -> int | None:
    """Epoch milliseconds from a `time` that is an ISO date, or epoch seconds or milliseconds. None if it is neither."""
    try:
        if isinstance(time, str) and not _EPOCH_NUMBER.fullmatch(time):
            moment = datetime.fromisoformat(time)
            return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)
        number = float(time)
    except (ValueError, OverflowError):
        return None
    if not abs(number) < _LAST_MILLISECOND:  # NaN fails this too.
        return None
    return round(number if abs(number) >= FIRST_MILLISECOND else number * 1000)
