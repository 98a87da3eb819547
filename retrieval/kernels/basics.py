"""What the kernels are built from: a heap of scored rows, and a hash table of rows."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from retrieval.kernels.caching import compiled

Array = np.ndarray
_F = TypeVar("_F", bound=Callable[..., Any])

NO_TIME = EMPTY = int(np.iinfo(np.int64).min)
LOW_HALF = 0xFFFFFFFF


def kernel(function: _F, **more: Any) -> _F:
    """Compiled on first use, to run without the GIL. Sums may be reordered, so that they use vector instructions."""
    return compiled(function, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy", **more)


def inner(function: _F) -> _F:
    """For the innermost steps of kernels. They make no array, so they can skip counting references to any."""
    return kernel(function, _nrt=False, forceinline=True)


def read_only(array: Array, dtype: type | None = None) -> Array:
    """A view with a mapped array's flags, so that numba compiles one kernel for both."""
    view = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view


@inner
def dot(these: Array, one: int, those: Array, other: int) -> float:
    total = np.float32(0)
    for column in range(these.shape[1]):
        total += these[one, column] * those[other, column]
    return total


@inner
def key_of(score: float, row: int) -> int:
    """One integer that orders as the score does, and then puts the lower row ahead."""
    bits = np.int64(np.float32(score + np.float32(0)).view(np.int32))
    return (bits ^ ((bits >> 31) & 0x7FFFFFFF)) << 32 | (LOW_HALF - row)


@inner
def row_of(key: int) -> int:
    return LOW_HALF - (key & LOW_HALF)


@inner
def score_of(key: int) -> float:
    bits = key >> 32
    return np.float32(-np.inf) if key == EMPTY else np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF)).view(np.float32)


@inner
def sink(heaps: Array, start: int, size: int, at: int, key: int) -> None:
    """Put a key in place `at` of the heap `heaps[start:start + size]`, whose least key is first."""
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += heaps[start + min(child + 1, size - 1)] < heaps[start + child]
        if heaps[start + child] >= key:
            break
        heaps[start + at], at = heaps[start + child], child
    heaps[start + at] = key


@inner
def pop(heaps: Array, start: int, size: int) -> int:
    """The least key of a heap, which is then one shorter."""
    key = heaps[start]
    sink(heaps, start, size - 1, 0, heaps[start + size - 1])
    return key


@kernel
def top_k(scores: Array, eligible: Array, k: int) -> tuple[Array, Array]:
    """The k best eligible columns of each row of `scores`, best first, and their scores. There must be k."""
    columns, best, heap = (
        np.empty((len(scores), k), np.int64),
        np.empty((len(scores), k), np.float32),
        np.empty(k, np.int64),
    )
    for row in range(len(scores) if k else 0):
        heap.fill(EMPTY)
        for column in range(scores.shape[1]):
            key = key_of(scores[row, column], column)
            if key > heap[0] and eligible[column]:
                sink(heap, 0, k, 0, key)
        for size in range(k, 0, -1):
            key = pop(heap, 0, size)
            columns[row, size - 1], best[row, size - 1] = row_of(key), score_of(key)
    return columns, best


@kernel
def empty_table(count: int) -> Array:
    """A hash table of the places of `count` rows. It stays mostly empty, so a miss is known at the first slot."""
    size = 64
    while size < 8 * count:
        size *= 2
    return np.full(size, -1, np.int32)


@inner
def slot_of(table: Array, rows: Array, row: int) -> int:
    """The slot that holds the row's place in `rows`, or else the empty one where it would go."""
    slot = (row * 0x2545F4914F6CDD1D >> 32) & (len(table) - 1)
    while table[slot] >= 0 and rows[table[slot]] != row:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@kernel
def table_of(rows: Array) -> Array:
    table = empty_table(len(rows))
    for place in range(len(rows)):
        table[slot_of(table, rows, rows[place])] = place
    return table


@kernel
def distinct(rows: Array) -> Array:
    """In order of first appearance."""
    table, found, count = empty_table(len(rows)), np.empty(len(rows), np.int64), 0
    for row in rows:
        slot = slot_of(table, found, np.int64(row))
        if table[slot] < 0:
            table[slot], found[count] = count, row
            count += 1
    return found[:count]
