"""What the kernels are built from: a heap of scored rows, and a hash table of rows.

A *row* is an item's place in the catalogue. A *key* packs a score and a row into one integer, so that a heap of
scored rows is a plain array of integers.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from retrieval.kernels.caching import compiled

Array = np.ndarray
_F = TypeVar("_F", bound=Callable[..., Any])

NO_TIME = int(np.iinfo(np.int64).min)
"""The time of an event that has none."""
NOT_YET = int(np.iinfo(np.int64).max)
"""The time of an item's first event, where it has had none."""
EMPTY = int(np.iinfo(np.int64).min)
"""The key in a heap's unused places. Every real key is greater."""
LOW_HALF = 0xFFFFFFFF
"""The mask of the lower 32 bits, where two numbers are packed into one."""

# A large odd number, by which a row is multiplied to scatter it over a table.
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D
# `padded` rounds up to a multiple of this.
_STRIDE = 32


def kernel(function: _F, **more: Any) -> _F:
    """Compile a `function` on first use, to run without the GIL.

    Its sums may be reordered, so that they use vector instructions.
    """
    return compiled(function, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy", **more)


def inner(function: _F) -> _F:
    """Compile a `function` that is inlined into kernels. It must make no array, since it counts no references."""
    return kernel(function, _nrt=False, forceinline=True)


def read_only(array: Array, dtype: type | None = None) -> Array:
    """A read-only view of an `array`, as a mapped array is, so that numba compiles one kernel for both."""
    view = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view


@inner
def padded(length: int) -> int:
    """Round a `length` up, so that a loop over that many numbers of 32 bits is all vector instructions."""
    return (length + _STRIDE - 1) // _STRIDE * _STRIDE


@inner
def dot(these: Array, one: int, those: Array, other: int) -> float:
    """`these[one] @ those[other]`, in float32."""
    total = np.float32(0)
    for column in range(these.shape[1]):
        total += these[one, column] * those[other, column]
    return total


@inner
def _flip_if_negative(bits: int) -> int:
    """Turn a float32's bits into an integer that orders as the float does, or turn that integer back."""
    # If the sign bit is set, all the other bits are flipped, since a larger magnitude is then a lower number.
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


@inner
def key_of(score: float, row: int) -> int:
    """Pack a score and a row into a key. Keys order as their scores do, and in a tie the lower row's is greater."""
    single = np.float32(score + np.float32(0))  # Adding 0 turns -0 into 0.
    bits = np.int64(single.view(np.int32))
    ordered_score = _flip_if_negative(bits)
    reversed_row = LOW_HALF - row
    return ordered_score << 32 | reversed_row


@inner
def row_of(key: int) -> int:
    """The row that was packed into a key."""
    return LOW_HALF - (key & LOW_HALF)


@inner
def score_of(key: int) -> float:
    """The score that was packed into a key. That of `EMPTY` is minus infinity."""
    if key == EMPTY:
        return np.float32(-np.inf)
    bits = _flip_if_negative(key >> 32)
    return np.int32(bits).view(np.float32)


@inner
def sink(heaps: Array, start: int, size: int, at: int, key: int) -> None:
    """Put a key in place `at` of the heap `heaps[start:start + size]`, whose least key is first.

    The key that was in that place is lost. The new one moves down until none below it is less.
    """
    while 2 * at + 1 < size:
        left = 2 * at + 1
        right = min(left + 1, size - 1)
        # Which child is less is a coin toss, so adding the comparison is quicker than branching on it.
        child = left + (heaps[start + right] < heaps[start + left])
        if heaps[start + child] >= key:
            break
        heaps[start + at] = heaps[start + child]
        at = child
    heaps[start + at] = key


@inner
def pop(heaps: Array, start: int, size: int) -> int:
    """Remove and return the least key of the heap `heaps[start:start + size]`, which is then one shorter."""
    least = heaps[start]
    last = heaps[start + size - 1]
    sink(heaps, start, size - 1, 0, last)
    return least


@kernel
def top_k(scores: Array, eligible: Array, k: int) -> tuple[Array, Array]:
    """The k best eligible columns of each row of `scores`.

    Args:
        scores: `[rows, columns]`.
        eligible: `[columns]`, a mask with at least k columns in it.

    Returns:
        The columns, best first, and their scores. Both are `[rows, k]`.
    """
    best_columns = np.empty((len(scores), k), np.int64)
    best_scores = np.empty((len(scores), k), np.float32)
    if k == 0:
        return best_columns, best_scores
    heap = np.empty(k, np.int64)
    for row in range(len(scores)):
        heap.fill(EMPTY)
        for column in range(scores.shape[1]):
            key = key_of(scores[row, column], column)
            if key > heap[0] and eligible[column]:
                sink(heap, 0, k, 0, key)
        for size in range(k, 0, -1):
            key = pop(heap, 0, size)
            best_columns[row, size - 1] = row_of(key)
            best_scores[row, size - 1] = score_of(key)
    return best_columns, best_scores


@kernel
def empty_table(count: int) -> Array:
    """A hash table for the places of `count` rows. It stays mostly empty, so a miss is known at the first slot.

    A slot holds a place in an array of rows that the caller keeps, or -1.
    """
    size = 64
    while size < 8 * count:
        size *= 2
    return np.full(size, -1, np.int32)


@inner
def slot_of(table: Array, rows: Array, row: int) -> int:
    """The slot that holds the row's place in `rows`, or else the empty one where it would go.

    So `table[slot_of(table, rows, row)]` is the row's place in `rows`, or -1 if it is not there.
    """
    # A table's size is a power of 2, so `& last_slot` wraps around it.
    last_slot = len(table) - 1
    slot = (row * _HASH_MULTIPLIER >> 32) & last_slot
    while table[slot] >= 0 and rows[table[slot]] != row:
        slot = (slot + 1) & last_slot
    return slot


@kernel
def table_of(rows: Array) -> Array:
    """A hash table of the places of these rows. Of a row that comes twice, it holds the last."""
    table = empty_table(len(rows))
    for place in range(len(rows)):
        slot = slot_of(table, rows, rows[place])
        table[slot] = place
    return table


@kernel
def distinct(rows: Array) -> Array:
    """Each of these rows once, in order of first appearance."""
    table = empty_table(len(rows))
    seen = np.empty(len(rows), np.int64)
    count = 0
    for row in rows:
        slot = slot_of(table, seen, np.int64(row))
        if table[slot] < 0:
            table[slot] = count
            seen[count] = row
            count += 1
    return seen[:count]
