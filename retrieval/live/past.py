"""A snapshot as it was at an earlier time, for a query whose `now` lies within the log.

A log ends at `counts.clock.end`, which passes over a few events that are dated far after all the others.
"""

from dataclasses import replace

from retrieval.kernels.basics import NOT_YET
from retrieval.model.bundle import Bundle
from retrieval.model.catalogue import ItemSet

# The note that goes into the answer to such a query.
LATER_FIT = (
    "`now` is before the end of the log. Later events are left out, but the networks have learned from them, "
    "so use `retrieval-train evaluate` for a backtest."
)


def is_within_log(bundle: Bundle, now: int | None) -> bool:
    """Whether the bundle has events after this time, other than a few with wild times."""
    return now is not None and bundle.histories.timed and now < bundle.counts.clock.end


def bundle_until(bundle: Bundle, now: int) -> Bundle:
    """The bundle with only its events up to the time `now`, and with popularity counted from those.

    If `now` is before the log, the very first events stay. The stored signals, such as which items go together, cannot
    be counted again here, so they are left out.
    """
    times = bundle.histories.times
    histories = bundle.histories.select(times <= max(now, times.min()))
    popularity = histories.popularity(len(bundle.popularity))
    return replace(bundle, histories=histories, popularity=popularity, stored={})


def present_at(bundle: Bundle, present: ItemSet, now: int) -> ItemSet:
    """`present`, without the items whose first event in the bundle came after this time."""
    first_seen = bundle.counts.clock.first_seen
    cutoff = max(now, first_seen.min())  # As in `bundle_until`, the very first events always stay.
    came_later = (first_seen > cutoff) & (first_seen != NOT_YET)
    return present - ItemSet.of_mask(came_later)
