"""Which recorded events count towards trends, and how far they move the clock.

There are two times. The *clock* is the latest time that many users have reached. *Active time* follows it, but only
as fast as events arrive, so it leaves out a stretch in which hardly anything was recorded. Trends fade by active time.
Otherwise a few events on a log that ended years ago would outweigh the whole log.

A *period* is a fixed stretch of the clock, within which each user's part is limited. The *witnesses* are the users who
have reached the latest times. The clock stands at the earliest of their times, so no one user can move it.
"""

from typing import NamedTuple

import numpy as np

from retrieval.kernels.basics import EMPTY, NO_TIME, Array, kernel

# The clock stands at the time that this many users have reached.
_WITNESSES = 20
# In each period, a user counts once for an item, and for this many items.
_MOST_ITEMS = 200
# `Crowd.pairs` and `Crowd.users` each have 2 to this power of slots.
_SLOT_BITS = 17
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D
# The places in `Crowd.times`.
CLOCK, ACTIVE, _CREDIT = range(3)


class Crowd(NamedTuple):
    """The two times, and what is remembered of recent events in order to limit each user's part in a trend.

    `pairs` and `users` remember a hash in the slot that it picks, until another takes the slot. So their size is fixed,
    and a user is counted anew only after a great many events of others.
    """

    times: Array
    """The `CLOCK`, the `ACTIVE` time, and the `_CREDIT`: how far the events so far still let active time move."""
    witnesses: Array
    """`[2, _WITNESSES]`: users and their latest times. A place whose time is not after the clock is free."""
    pairs: Array
    """`[slots]`: the hash of a user, a period and an item that has been counted."""
    users: Array
    """`[slots, 2]`: the hash of a user and a period, and how many of the user's items have counted in it."""
    period: int
    """How long a period lasts. It is in milliseconds, as are all the times."""
    step: int
    """How far one event lets active time move."""


def empty_crowd(start: int, period: int, step: int) -> Crowd:
    """A crowd that has had no event, with both times at `start`."""
    return Crowd(
        times=np.array([start, start, 0]),
        witnesses=np.full((2, _WITNESSES), EMPTY),
        pairs=np.zeros(1 << _SLOT_BITS, np.int64),
        users=np.zeros((1 << _SLOT_BITS, 2), np.int64),
        period=period,
        step=step,
    )


@kernel
def admit_events(crowd: Crowd, users: Array, items: Array, times: Array) -> tuple[Array, Array, Array]:
    """Take in events in the order of their arrival. `users` and `items` are any numbers that stand for them.

    Returns three times for each: the active time at which it counts, or NO_TIME if it does not; the active time of
    its arrival; and the time by which its item is known to have been there.
    """
    counted_at = np.full(len(users), NO_TIME)
    arrived_at = np.empty(len(users), np.int64)
    seen_at = np.empty(len(users), np.int64)
    for event, user in enumerate(users):
        counts = _count_if_allowed(crowd, user, items[event])
        if counts:
            crowd.times[_CREDIT] = min(crowd.times[_CREDIT] + crowd.step, crowd.period)
        if times[event] > crowd.times[CLOCK]:
            _move_clock(crowd, _witnessed(crowd, user, times[event]))
        arrived_at[event] = crowd.times[ACTIVE]
        seen_at[event] = max(times[event], crowd.times[CLOCK])
        if counts:
            # An event from before the clock counts as that much older. One from after it counts as of now.
            counted_at[event] = crowd.times[ACTIVE] - max(crowd.times[CLOCK] - times[event], 0)
    return counted_at, arrived_at, seen_at


@kernel
def _count_if_allowed(crowd: Crowd, user: int, item: int) -> bool:
    """Count the user's event on the item, and say whether it counted.

    It does not count if they have had the item in this period already, or have had too many items in it.
    """
    user_hash = _mixed(user, crowd.times[CLOCK] // crowd.period)
    pair_hash = _mixed(user_hash, item)
    user_slot = _slot(user_hash)
    items_so_far = crowd.users[user_slot, 1] if crowd.users[user_slot, 0] == user_hash else 0
    if crowd.pairs[_slot(pair_hash)] == pair_hash or items_so_far >= _MOST_ITEMS:
        return False
    crowd.pairs[_slot(pair_hash)] = pair_hash
    crowd.users[user_slot, 0] = user_hash
    crowd.users[user_slot, 1] = items_so_far + 1
    return True


@kernel
def _witnessed(crowd: Crowd, user: int, time: int) -> int:
    """Note that a user has reached a time. Returns the time that all the witnesses have reached."""
    users = crowd.witnesses[0]
    times = crowd.witnesses[1]
    # The user keeps their place if they have one, and otherwise takes that of the earliest witness.
    place = times.argmin()
    for other in range(_WITNESSES):
        if users[other] == user:
            place = other
    users[place] = user
    times[place] = max(times[place], time)
    return times.min()


@kernel
def _move_clock(crowd: Crowd, time: int) -> None:
    """Move the clock forward to `time`, and active time with it as far as the credit allows."""
    if time > crowd.times[CLOCK]:
        active = min(time - crowd.times[CLOCK], crowd.times[_CREDIT])
        crowd.times[CLOCK] = time
        crowd.times[ACTIVE] += active
        crowd.times[_CREDIT] -= active


@kernel
def _slot(hashed: int) -> int:
    """The slot that a hash picks, which is the number in its top bits."""
    return hashed >> (64 - _SLOT_BITS) & ((1 << _SLOT_BITS) - 1)


@kernel
def _mixed(one: int, other: int) -> int:
    """A hash of two numbers."""
    mixed = (one + 1) * _HASH_MULTIPLIER + other
    return (mixed ^ (mixed >> 29)) * _HASH_MULTIPLIER
