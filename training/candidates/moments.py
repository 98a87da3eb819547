"""When a table's lists are made, and how far its labels look.

A *moment* is a past time at which users' lists are made. A candidate gets the label 1 if its user chose it within the
*horizon* after that moment.
"""

from typing import NamedTuple

from retrieval.errors import DataError
from retrieval.model.catalogue import Histories
from retrieval.model.clock import end_of
from retrieval.support.times import duration, milliseconds
from training.candidates.flags import Sampling
from training.data.source import in_words, iso_time
from training.data.splits import last_stretch

# Without --active, a user gets a list if they had an event within this many horizons before the moment.
_HORIZONS_ACTIVE = 4
# A log seldom ends on the stroke of a horizon, so this share of the last one may be missing.
_MISSING_SHARE = 0.1


class Moments(NamedTuple):
    """The times at which lists are made, and the spans of `--horizon` and `--active`, all in milliseconds."""

    times: list[int]
    """In ascending order. An event at one of these times is part of its past."""
    horizon: int
    active: int
    """A user gets a list if they had an event within this long before the moment."""


def moments_of(histories: Histories, sampling: Sampling) -> Moments:
    """Return the moments that the flags of `sampling` give on these `histories`.

    Raises a `DataError` if the log does not cover a moment and its horizon.
    """
    # This is when the last tenth of the events begins.
    stretch_start = last_stretch(histories.times) if histories.timed else None
    if stretch_start is None:
        raise DataError("Candidates are made at a moment in time, and the log's events have no times that differ.")
    end = end_of(histories.times)
    times = sorted(set(map(_time, sampling.at or [])))
    horizon = _duration("--horizon", sampling.horizon)
    if not times:
        # An event at a moment is part of its past, so the moment lies a millisecond before the stretch.
        times = [stretch_start - 1 if horizon is None else end - horizon]
    if horizon is None:
        horizon = end - times[-1]

    if times[0] < histories.times.min():
        raise DataError(f"The log begins at {iso_time(histories.times.min())}, after the moment {iso_time(times[0])}.")
    if times[-1] >= end:
        raise DataError(f"The log ends at {iso_time(end)}, so no label can follow --at {iso_time(times[-1])}.")
    if end - times[-1] < (1 - _MISSING_SHARE) * horizon:
        raise DataError(
            f"The log ends {in_words(end - times[-1])} after {iso_time(times[-1])}, so its labels would miss what "
            "came later. Give an earlier --at or a shorter --horizon."
        )
    active = _duration("--active", sampling.active) or _HORIZONS_ACTIVE * horizon
    return Moments(times, horizon, active)


def _time(text: str) -> int:
    time = milliseconds(text)
    if time is None:
        raise DataError(f"--at {text!r:.40} is not a time. Use an ISO date such as 2024-03-01T10:00.")
    return time


def _duration(flag: str, text: str | None) -> int | None:
    if text is None:
        return None
    length = duration(text)
    if not length:
        raise DataError(f"{flag} {text!r:.40} is not a duration such as 6h or 7d.")
    return length
