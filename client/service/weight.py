"""How much work a request will be, judged without parsing it.

A weight counts the work beyond that of the smallest query, in such queries: a request of weight 2 takes about three
times as long. The rates were measured on catalogues of 10,000 and 100,000 items.
"""

import time

import msgspec
from msgspec import Raw, Struct

from retrieval.support.times import milliseconds

HEAVY = 2.0
"""From this weight on, a request would hold up a worker's other callers, and so its helper runs it."""

# How many of each thing add 1 to a request's weight.
_BYTES = 2500  # Bytes of the body.
_RANKS = 130  # Places in the list, with those that an offset skips.
_RANKS_OF_INTERESTS = 3000  # Those places and 100 more, times the interests that are asked for.
_CELLS_SHOWN = 4000  # Those places, times the attributes in `show`.
_ITEMS_ABOUT = 35  # Items in `about`.
_CONDITIONS = 10  # Attributes in `filter`.
_BOOSTS = 3
_CAPS = 2  # Attributes in `max_per`.
# A `now` further back than this makes a request heavy, since that time's trends must be counted from the whole log.
_PRESENT_SECONDS = 60


class _Sizes(Struct):
    """The fields that make a short body costly. The others are skipped, and `Raw` values are only counted."""

    k: int = 10
    rows: int = 4
    per_row: int = 10
    offset: int | None = None
    interests: int | None = None
    clustering: str = "ward"
    now: float | str | None = None
    filter: dict[str, Raw] | None = None
    boost: list[Raw] = []
    max_per: dict[str, Raw] = {}
    about: list[Raw] = []
    show: list[Raw] = []


_DECODER = msgspec.json.Decoder(_Sizes)


def weigh(path: str, body: bytes | bytearray) -> float:
    """The weight of a request on this `path` with this JSON `body`, which need not be valid."""
    weight = len(body) / _BYTES
    if weight >= HEAVY:
        return weight
    if path in ("/v1/search", "/v1/attributes", "/v1/audience"):  # They may read every item, or every event.
        return HEAVY
    try:
        sizes = _DECODER.decode(body)
        if path == "/v1/rows":  # A page costs up to twice as much as a list of as many items.
            sizes.k = 2 * sizes.rows * sizes.per_row
        weight += _weight_of_options(sizes)
    except (msgspec.DecodeError, OverflowError, RecursionError, UnicodeError):
        return HEAVY
    # Only Ward's clustering is compiled, and the other methods are far slower.
    if sizes.clustering != "ward" or _is_past(sizes.now):
        weight += HEAVY
    return weight


def _weight_of_options(sizes: _Sizes) -> float:
    # The body has not been checked yet, and a negative number must not make it light.
    ranks = abs(sizes.k) + abs(sizes.offset or 0)
    return (
        ranks / _RANKS
        + abs(sizes.interests or 0) * (ranks + 100) / _RANKS_OF_INTERESTS
        + len(sizes.show) * ranks / _CELLS_SHOWN
        + len(sizes.about) / _ITEMS_ABOUT
        + len(sizes.filter or {}) / _CONDITIONS
        + len(sizes.boost) / _BOOSTS
        + len(sizes.max_per) / _CAPS
    )


def _is_past(now: float | str | None) -> bool:
    if now is None:
        return False
    moment = milliseconds(now)
    return moment is not None and moment / 1000 < time.time() - _PRESENT_SECONDS
