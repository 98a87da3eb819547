"""What both backends do to the rows of formats 1 and 2, to make those of format 3.

Format 3 gives each event a time of arrival, and a *key*, which is a digest by which a retry of it is known. An id's
*plain* form is the one spelling that is kept of it, such as `53` for `53.0`.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from retrieval.store.backend import NEVER, Change, Event, Field, item_update, wall_clock
from retrieval.store.recording import Judge, Sent, key_of, pair_key
from retrieval.support.plain import plain_id


class OldEvent(NamedTuple):
    """An event as a store of an earlier format holds it."""

    number: int
    user: str
    item: str
    time: int
    type: str
    dated: bool
    """Whether it was sent with a time."""


def upgraded_events(old: Iterable[OldEvent], forgotten: Mapping[str, int]) -> tuple[list[Event], dict[str, str]]:
    """The `old` events in format 3, and the values of their keys.

    `old` has all the events of its users, under every spelling of their ids: format 1 kept 53.0 apart from 53.
    `forgotten` says when users were forgotten, by their plain ids.
    """
    now = wall_clock()
    # The judge gives each event its keys as if it were being recorded now, in a store that has no keys yet.
    judge = Judge({}, forgotten, now)
    events: dict[tuple[str, str], Event] = {}
    for number, user, item, time, kind, dated in sorted(old):
        sent = Sent(plain_id(user), plain_id(item), time if dated else None, kind)
        forgotten_at = forgotten.get(sent.user, NEVER)
        if dated and time < forgotten_at:  # The user was forgotten under another spelling.
            continue
        key = key_of(sent)
        # Old formats kept no time of arrival, so the event's own time stands in. If that is in the future, 0 does.
        arrived = max(time if time <= now else 0, forgotten_at + 1)
        event = judge.take(sent, key, pair_key(sent))
        event = event._replace(number=number, time=time, arrived=arrived)
        # Copies of one event under two spellings have one key and type, and the first is kept.
        events.setdefault((key, kind), event)
    return list(events.values()), judge.keys()


def plain_marks(withdrawn: Iterable[str], forgotten: Iterable[tuple[str, int]]) -> list[Change]:
    """Format 1's withdrawn items, and its forgotten users with their times, as changes."""
    times: dict[str, int] = {}
    for user, time in forgotten:
        times[plain_id(user)] = max(time, times.get(plain_id(user), time))
    # The value `1` hides. Withdrawals had no times, so they get 0, and any later change goes over them.
    marks = [Change("withdrawn", item, 0, "1") for item in set(map(plain_id, withdrawn))]
    return marks + [Change("forgotten", user, time, "1") for user, time in times.items()]


def upgraded_update(old: Change) -> Change:
    """An item's update in format 3. Format 2 had one time for a whole item, which each of its fields now gets."""
    fields = [Field(name, text, old.time) for name, text, *_ in msgspec.json.decode(old.value)]
    return item_update(old.key, fields, old.time)._replace(first=old.first)
