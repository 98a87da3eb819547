"""Picking the best of many scores, and sets of rows whose cost does not grow with the catalogue."""

import numpy as np
from numba import njit


@njit(cache=True, nogil=True)
def top_k(scores: np.ndarray, eligible: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The k best eligible columns of each row of `scores`, best first; ties go to the lower column.

    At least k columns must be eligible.
    """
    columns = np.empty((len(scores), k), np.int64)
    best = np.empty((len(scores), k), np.float32)
    for row in range(len(scores) if k else 0):
        line, places, values = scores[row], columns[row], best[row]
        # A heap with the worst kept entry on top, so that most columns cost one comparison.
        values[:] = -np.inf
        places[:] = len(line)
        floor = values[0]
        for column in range(len(line)):
            if line[column] > floor and eligible[column]:
                _replace_top(values, places, k, line[column], column)
                floor = values[0]
        for size in range(k - 1, 0, -1):
            value, place = values[size], places[size]
            values[size], places[size] = values[0], places[0]
            _replace_top(values, places, size, value, place)
    return columns, best


@njit(cache=True, nogil=True, inline="always")
def _replace_top(values: np.ndarray, places: np.ndarray, size: int, value: float, place: int) -> None:
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and _worse(values[child + 1], places[child + 1], values[child], places[child]):
            child += 1
        if not _worse(values[child], places[child], value, place):
            break
        values[at], places[at] = values[child], places[child]
        at = child
    values[at], places[at] = value, place


@njit(cache=True, nogil=True, inline="always")
def _worse(value: float, place: int, other_value: float, other_place: int) -> bool:
    return (value < other_value) | ((value == other_value) & (place > other_place))


@njit(cache=True, nogil=True)
def empty_table(count: int) -> np.ndarray:
    """A hash table for `count` rows. It stays mostly empty, so a miss is nearly always known at the first slot."""
    return np.full(16 << int(np.log2(count + 1)), -1, np.int32)


@njit(cache=True, nogil=True, inline="always")
def slot_of(table: np.ndarray, rows: np.ndarray, row: int) -> int:
    """The slot that holds the row's place in `rows`, or else the empty one where it would go."""
    slot = row & (len(table) - 1)
    while table[slot] >= 0 and rows[table[slot]] != row:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@njit(cache=True, nogil=True)
def distinct(rows: np.ndarray) -> np.ndarray:
    """In order of first appearance."""
    table, found, count = empty_table(len(rows)), np.empty(len(rows), np.int64), 0
    for row in rows:
        slot = slot_of(table, found, row)
        if table[slot] < 0:
            table[slot], found[count] = count, row
            count += 1
    return found[:count]
