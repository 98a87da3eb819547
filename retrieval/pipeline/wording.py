"""The words for what users do with a catalogue's items: buy them, watch them, read them."""

import re
from datetime import date, timedelta
from functools import lru_cache
from typing import NamedTuple

from retrieval.kernels import DAY
from retrieval.model.bundle import Bundle


class Verb(NamedTuple):
    """The words for what users do with an item, such as `bought` and `Buy again`."""

    past: str
    again: str
    """The heading of the user's own items."""


VIEW = Verb("viewed", "View again")
_BUY = Verb("bought", "Buy again")
_WATCH = Verb("watched", "Watch again")
_READ = Verb("read", "Read again")
_PLAY = Verb("played", "Play again")
_CHOOSE = Verb("chose", "Choose again")
# Patterns for the name of an event's type, and then for that of the log's column of items. The first match decides.
_BY_TYPE = {
    "buy|bought|purchas|order|transaction|checkout|sale": _BUY,
    "watch(?!list)": _WATCH,
    "^read": _READ,
    "^play(?!list)|listen|stream": _PLAY,
    "cart|basket|wish|fav|save|list": Verb("saved", "Saved for later"),
    "^like": Verb("liked", "You liked these"),
    "(?<!re)view|click|visit|open|^pv$": VIEW,
}
_BY_ITEM_COLUMN = {
    "movie|film|video|episode": _WATCH,
    "product|sku|stock|asin": _BUY,
    "article|news|book(?!ing)|isbn|(?<!hi)story": _READ,
    "song|track(?!ing)|album|game": _PLAY,
}
# The module `calendar` would follow the process's locale, and the rest of a phrase would not.
_MONTHS = (
    "January", "February", "March", "April", "May", "June", "July", "August", "September", "October", "November",
    "December",
)  # fmt: skip
_EPOCH = date(1970, 1, 1)
# Further back than this, a month without its year could be taken for this year's.
_DAYS_WITHOUT_YEAR = 300


def verb_for(bundle: Bundle, event_type: int = 0) -> Verb:
    """The verb for events with the code `event_type`: by the type's name, or else by what the log calls its items.

    The default, 0, is the first type of target.
    """
    types = bundle.histories.meanings
    if types.from_column and event_type < len(types.names):
        verb = _by_type(types.names[event_type])
        if verb is not None:
            return verb
    if types.is_prospect(event_type):  # It is no target, and the user may still choose the item.
        return VIEW
    is_shop = bundle.plan.repeats or types.quantity is not None
    return _by_item_column(bundle.catalogue.columns.item or "") or (_BUY if is_shop else _CHOOSE)


def how_often(verb: Verb, count: int, last_time: int | None, now: int) -> str:
    """A phrase such as `bought 4 times, last in May`. Times are in epoch milliseconds, and `last_time` may be None."""
    if last_time is None:
        return _how_often(verb.past, count, "")
    return _how_often(verb.past, count, _month(last_time // DAY, now // DAY))


def called(item: str, title: str | None) -> str:
    """What an item is called in a phrase: its `title`, or else its id."""
    return title or f"item {item}"


@lru_cache(4096)
def _how_often(past: str, count: int, month: str) -> str:
    done = "chosen" if past == _CHOOSE.past else past
    times = {1: "once", 2: "twice"}.get(count, f"{count:,} times")
    if not month:
        return f"{done} {times}"
    return f"{done} once, in {month}" if count == 1 else f"{done} {times}, last in {month}"


@lru_cache(4096)
def _month(day: int, today: int) -> str:
    """The name of the month of a `day`, with its year if that day is far from `today`.

    Both count days from the epoch. The name is empty for a day that no calendar has.
    """
    try:
        then = _EPOCH + timedelta(days=day)
    except OverflowError:
        return ""
    month = _MONTHS[then.month - 1]
    return month if abs(today - day) <= _DAYS_WITHOUT_YEAR else f"{month} {then.year}"


@lru_cache(256)
def _by_type(name: str) -> Verb | None:
    return next((verb for pattern, verb in _BY_TYPE.items() if re.search(pattern, name)), None)


@lru_cache(256)
def _by_item_column(name: str) -> Verb | None:
    return next((verb for pattern, verb in _BY_ITEM_COLUMN.items() if re.search(pattern, name.lower())), None)
