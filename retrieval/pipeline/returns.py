"""Telling a return that leaves its user some of an item, which is no event, from one that rejects the item."""

from typing import NamedTuple

import numpy as np

from retrieval.kernels import NO_TIME
from retrieval.model.catalogue import Histories

# Moves that are this close in time may be one move, which both the log and the store have.
_SAME_MILLISECONDS = 1000
# Units may be fractions, so a remainder this small counts as none.
_NOTHING_LEFT = 1e-6


class _Move(NamedTuple):
    """A purchase of some units of an item, or a return, whose units are negative."""

    time: int
    units: float
    place: int = -1
    """Its place among the user's events since training, or -1 for a move of the log."""


def partial_returns(
    histories: Histories, user_rows: list[int], items: np.ndarray, times: np.ndarray, units: np.ndarray
) -> np.ndarray:
    """Which of a user's events since training are partial returns.

    Args:
        user_rows: The user's rows in the `histories`: none, one, or several after a merge.
        items, times: `[events]`, the catalogue row and the time of each.
        units: `[events]`, how many more of the item the user has after each. That is 0 for an event such as a view,
            and −inf for a return of no stated quantity, which is never partial.

    Returns:
        A mask, `[events]`.
    """
    is_partial = np.zeros(len(items), bool)
    is_counted_return = (units < 0) & np.isfinite(units)
    for item in np.unique(items[is_counted_return]).tolist():
        moves = [move for user in user_rows for move in _moves_in_log(histories, user, item)]
        places = np.flatnonzero((items == item) & (units != 0))
        for place in places.tolist():
            _add(moves, _Move(int(times[place]), float(units[place]), place))
        if histories.timed:  # A purchase goes before a return at the same time.
            moves.sort(key=lambda move: (move.time, move.units < 0))
        units_kept = 0.0
        for move in moves:
            # A return of what was bought before the log began is no debt on later purchases.
            units_kept = max(units_kept + move.units, 0)
            is_since_training = move.place >= 0
            if is_since_training and move.units < 0:
                is_partial[move.place] = units_kept > _NOTHING_LEFT
    return is_partial


def _moves_in_log(histories: Histories, user: int, item: int) -> list[_Move]:
    """The user's purchases and returns of the item that the bundle knows of."""
    purchases = histories.purchases
    if purchases is None:  # The log had no quantities, so each target event is one unit.
        items, times, types = histories.events(user)
        bought = (items == item) & (types < histories.meanings.targets)
        return [_Move(time, 1.0) for time in times[bought].tolist()]
    # The purchases are sorted by user.
    start, end = purchases.users.searchsorted([user, user + 1])
    places = start + np.flatnonzero(purchases.items[start:end] == item)
    move_times = purchases.times[places].tolist()
    move_units = purchases.units[places].tolist()
    return [_Move(time, units) for time, units in zip(move_times, move_units, strict=True)]


def _add(moves: list[_Move], move: _Move) -> None:
    """Add a `move` to `moves`, and remove the log's copy of it. After a refit, the log has the store's moves too."""
    for earlier in moves:
        is_in_log = earlier.place < 0
        same_time = NO_TIME in (earlier.time, move.time) or abs(earlier.time - move.time) < _SAME_MILLISECONDS
        if is_in_log and same_time and earlier.units == move.units:
            moves.remove(earlier)
            break
    moves.append(move)
