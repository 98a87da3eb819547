"""What everyone's recorded events do: to the clock, to the trends, and to the vectors of new items.

All of it follows from the events that the store has, and not from when a process read them. So replicas agree.

The *clock* is the latest time that many users have reached. *Active time* follows it, but only as fast as events
arrive, and trends fade by it. A *new* item is one that the store has and the bundle lacks. Its vector depends on its
first users.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from retrieval.kernels import DAY, NO_TIME
from retrieval.kernels.crowd import ACTIVE, CLOCK, admit_events, empty_crowd
from retrieval.live.snapshot import Recent
from retrieval.live.user_events import place
from retrieval.model.bundle import Bundle
from retrieval.signals.protocol import Arrivals
from retrieval.store.backend import Event

# Only the newest events count: at least this many, and fewer than a step more.
_WINDOW = 1_000_000
_WINDOW_STEP = 250_000
# Active time keeps up with the clock while events come at this share of the log's rate.
_SLOWEST_TRAFFIC = 0.25
FIRST_USERS = 32
"""How many of a new item's users are noted."""

_LIKING = np.dtype(
    [(name, np.int64) for name in ("number", "user", "item", "time", "arrived", "counted_at", "arrived_at", "seen_at")]
)
Likings: TypeAlias = np.ndarray
"""An array of `_LIKING`. A *liking* is a recorded event that is not negative, and that the bundle lacks.

- `number` is the event's in the store, `time` when it happened, and `arrived` when the store was sent it.
- `user` is a `code_for` the id. So is `item`, unless the bundle has the item, and then it is the row.
- `counted_at` is the active time at which it counts towards trends, or `NO_TIME` if its user has counted enough.
- `arrived_at` is the active time of its arrival.
- `seen_at` is the time by which its item is known to have been there.

If the bundle has no times, `time` and the last three stay 0.
"""


def code_for(name: str) -> int:
    """A negative number that stands for an id, in every process alike."""
    # The shift leaves 62 bits, so that the code fits an int64. Being negative, it is never taken for a row.
    return -1 - (int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest()) >> 2)


def window_start(last: int) -> int:
    """The number after which events count, in a store whose last event has this number."""
    return max(last - _WINDOW, 0) // _WINDOW_STEP * _WINDOW_STEP


def likings_of(base: Bundle, events: Sequence[Event]) -> Likings:
    """The likings among these events, as a tally for the bundle `base` counts them."""
    if not events:
        return np.empty(0, _LIKING)
    placed = place(base, events)
    likings = np.zeros(len(events), _LIKING)
    likings["number"] = [event.number for event in events]
    likings["arrived"] = [event.arrived for event in events]
    users = {user: code_for(user) for user in {event.user for event in events}}
    likings["user"] = [users[event.user] for event in events]
    likings["item"] = placed.items
    for at in np.flatnonzero(placed.items < 0).tolist():
        likings["item"][at] = code_for(events[at].item)
    wanted = (placed.types < base.histories.first_negative) & ~placed.in_bundle
    if not base.histories.timed:  # There is no clock and there are no trends, so only new items need events.
        return likings[wanted & (placed.items < 0)]
    # A time within a day ahead is likelier in the wrong zone than false, and counts as that of its arrival.
    present = np.maximum(likings["arrived"], base.counts.clock.end)
    likings["time"] = np.minimum(placed.times, present)
    return likings[wanted & (placed.times <= present + DAY)]


def joined(parts: Sequence[Likings]) -> Likings:
    """These arrays of likings as one array, which is a copy."""
    return np.concatenate([np.empty(0, _LIKING), *parts])


class Tally:
    """Counts likings for a `bundle`, which has a row for each new item. One thread may use it at a time."""

    def __init__(self, bundle: Bundle) -> None:
        self.parts: tuple[Likings, ...] = ()
        """All the likings that have been counted. These arrays never change."""
        self.latest = NO_TIME
        """The time of the latest of those likings."""
        self.recent: Recent | None = None
        """The clock and the live signals after those likings. None before the first, or if the bundle has no times."""
        self.first_users: dict[int, dict[int, int]] = {}
        """For the row of each new item, its first users, each with the number of their first event on it."""
        self._bundle = bundle
        self._new_rows: dict[int, int] = {}
        """The row of each new item, by the `code_for` its id."""

    def add(self, likings: Likings) -> set[int]:
        """Count likings that have just arrived, and keep the array. Returns the new items that have gained a user."""
        if not len(likings):
            return set()
        if self._bundle.histories.timed:
            self._admit(likings)
        parts = [*self.parts, likings]
        # Each array is kept over twice as long as the next, so there are only ever a few.
        while len(parts) > 1 and len(parts[-2]) <= 2 * len(parts[-1]):
            parts[-2:] = [joined(parts[-2:])]
        self.parts = tuple(parts)
        self.latest = max(self.latest, int(likings["time"].max()))
        return self._count(likings)

    def add_items(self, rows: Mapping[str, int]) -> None:
        """Take note of new items, by id, and count the likings that came before them."""
        codes = {code_for(item): row for item, row in rows.items()}
        new = {code: row for code, row in codes.items() if code not in self._new_rows}
        self._new_rows |= new
        if new:
            self._count(joined([part[np.isin(part["item"], list(new))] for part in self.parts]))

    def rows_of_new_items(self, likings: Likings) -> list[int]:
        """The rows of the new items that these likings are on."""
        return [self._new_rows[code] for code in np.unique(likings["item"]).tolist() if code in self._new_rows]

    def has_any_of(self, users: Iterable[int]) -> bool:
        """Whether the tally has a liking of any of these users, each given as the `code_for` their id."""
        codes = list(users)
        return any(np.isin(part["user"], codes).any() for part in self.parts)

    def _admit(self, likings: Likings) -> None:
        """Move the clock by these likings, and fill in their `counted_at`, `arrived_at` and `seen_at`."""
        if self.recent is None:
            counts = self._bundle.counts
            plan = self._bundle.plan
            forecast = plan.counting.forecast
            # In each period, a user counts once for an item, and for a limited number of items.
            period = int(max(forecast.half_life, 1)) if plan.trending and forecast else DAY
            # The milliseconds by which one event lets active time move. `usual_gap` is the log's time between events.
            step = int(counts.usual_gap / _SLOWEST_TRAFFIC) + 1
            # The crowd holds the two times, and remembers who has counted. It exists whenever `recent` does.
            self._crowd = empty_crowd(counts.clock.end, period, step)
            live_signals = {name: signal for name, signal in self._bundle.signals.items() if signal.is_live}
            self.recent = Recent(counts.clock, counts.clock, live_signals)
        # The copies are contiguous arrays, which the fields of `likings` are not.
        users, items, times = (likings[name].copy() for name in ("user", "item", "time"))
        likings["counted_at"], likings["arrived_at"], likings["seen_at"] = admit_events(
            self._crowd, users, items, times
        )

    def _count(self, likings: Likings) -> set[int]:
        """Count likings towards `recent`, and note new items' first users. Returns the rows that gained a user."""
        rows = likings["item"].copy()
        gained = set()
        for at in np.flatnonzero(rows < 0).tolist():
            item_code = rows.item(at)
            row = self._new_rows.get(item_code, -1)
            rows[at] = row
            if row < 0:
                continue
            users = self.first_users.setdefault(row, {})
            user = likings["user"].item(at)
            if len(users) < FIRST_USERS and user not in users:
                users[user] = likings["number"].item(at)
                gained.add(row)
        if self.recent is not None:
            counted = (rows >= 0) & (likings["counted_at"] != NO_TIME)
            self.recent = self._later(self.recent, rows[counted], likings[counted])
        return gained

    def _later(self, recent: Recent, rows: np.ndarray, likings: Likings) -> Recent:
        """The clock and the live signals of `recent`, after these likings of the items at these rows."""
        clock = recent.clock.later(rows, likings["seen_at"], int(self._crowd.times[CLOCK]))
        active_time = int(self._crowd.times[ACTIVE])
        active_clock = recent.active_clock.later(rows, likings["arrived_at"], active_time)
        arrivals = Arrivals(rows, likings["counted_at"], likings["arrived_at"], active_time)
        return Recent(clock, active_clock, {name: signal.update(arrivals) for name, signal in recent.signals.items()})
