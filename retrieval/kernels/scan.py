"""Exact search of a whole catalogue, which reads one byte for each number of a vector.

Rounding to bytes moves a score by a known amount at most, so the bytes give a *bound* above each score. Only an item
whose bound could enter a probe's best is scored in float32, so the result is that of a float32 search, on any CPU.

Items lie in *blocks* of `LANES`, one to each lane of a vector register.

A *probe* is one interest of one query, looking for the items with the largest inner product with its *aim*. It keeps
its best rows so far in one of the `heaps`, whose least score is its *floor*. The `gate` says which rows each query may
be given. A *stretch* is a run of blocks, and a *band* is those of its rows whose bounds lie between two thresholds.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from retrieval.kernels.basics import Array, inner, kernel, score_of
from retrieval.kernels.search import Found, Gate, offer_rows

# The sums of a block of this many items, for a group of this many probes, fit in the CPU's vector registers.
LANES = 32 if "+avx512f" in binding.get_host_cpu_features().flatten() else 16
_GROUP = 4
_HALF_GROUP = 2
# Every probe reads a stretch of blocks while that is in the cache. The first stretch is short. It has the likeliest
# items, whose scores few of the later ones beat.
_FIRST_STRETCH = 2048 // LANES
_LONGEST_STRETCH = 12_288 // LANES

_INT16 = ir.IntType(16)
_INT32 = ir.IntType(32)
_INT64 = ir.IntType(64)
_FLOAT_LANES = ir.VectorType(ir.FloatType(), LANES)
_INT32_LANES = ir.VectorType(_INT32, LANES)
_INT16_PAIRS = ir.VectorType(_INT16, 2 * LANES)
_INT32_PAIRS = ir.VectorType(_INT32, 2 * LANES)


@kernel
def scan(
    heaps: Found, gate: Gate, probes: Array, aims: Array, vectors: Array, order: Array, codes: Array, steps: Array,
    scales: Array,
) -> None:  # fmt: skip
    """Exact search of the rows in `order`.

    `vectors[order[block * LANES + lane]]` is about `codes[block, :, lane].ravel() * steps[block, lane] * scales`.

    Args:
        probes: The numbers of the probes that search now.
        aims, vectors: `[all probes, dim]` and `[items, dim]`, in float32.
        order: `[items]`, the rows as they lie in the blocks.
        codes: `[blocks, pairs of columns, LANES, 2]`, the vectors as bytes.
        steps: `[blocks, LANES]`, what 1 in each item's codes is worth.
        scales: `[dim]`, the size of each column.
    """
    whole_aims, units = _round_aims(aims, probes, scales, codes.shape[1])
    first_block = 0
    length = _FIRST_STRETCH
    while first_block < len(codes):
        stretch_codes = codes[first_block : first_block + length]
        stretch_steps = steps[first_block : first_block + length]
        rows = order[first_block * LANES :]
        bounds = np.empty((_GROUP, len(stretch_codes), LANES), np.float32)
        for first in range(0, len(probes), _GROUP):
            _fill_bounds(stretch_codes, stretch_steps, whole_aims, first, len(probes) - first, bounds)
            for line in range(first, min(first + _GROUP, len(probes))):
                _offer_best(heaps, gate, probes[line], aims, vectors, rows, bounds[line - first], units[line])
        first_block += length
        length = min(2 * length, _LONGEST_STRETCH)


@inner
def _fill_bounds(codes: Array, steps: Array, aims: Array, first: int, lines_left: int, bounds: Array) -> None:
    """Fill `bounds` `[_GROUP, blocks, LANES]` for the group of `aims` that starts at the line `first`.

    The last probes may fit in half a group, which is quicker.
    """
    if lines_left > _HALF_GROUP:
        for block in range(len(codes)):
            _bound(codes, steps, block, aims, first, _GROUP, bounds)
    else:
        for block in range(len(codes)):
            _bound(codes, steps, block, aims, first, _HALF_GROUP, bounds)


@kernel
def _round_aims(aims: Array, probes: Array, scales: Array, pairs: int) -> tuple[Array, Array]:
    """The probes' aims as whole numbers, one probe to a line, padded with zeros to whole groups.

    Returns:
        `whole_aims` `[lines, pairs + 1]`. Each entry is two 16-bit numbers, for a pair of columns, but for the last,
        which is the most that rounding can take from a score.
        `units` `[lines]`, what 1 in each line is worth.
    """
    dim = len(scales)
    lines = (len(probes) + _GROUP - 1) // _GROUP * _GROUP
    whole_aims = np.zeros((lines, pairs + 1), np.int32)
    units = np.empty(lines)
    # A whole aim's numbers fit in 16 bits, and a sum of `dim` products with codes of up to 128 fits in 32.
    largest_whole = min(32_767, 2**30 // (128 * dim))
    for line, probe in enumerate(probes):
        largest = 1e-30
        for column in range(dim):
            largest = max(largest, abs(aims[probe, column] * scales[column]))
        units[line] = largest / largest_whole

        # The slack is the most that rounding can take from a score. Each number of the aim is off by half a unit at
        # most, and meets a code of 128 at most. Each code is off by half a step at most.
        slack = 64.0 * dim
        for column in range(dim):
            value = aims[probe, column] * scales[column] / units[line]
            # An even column goes in the low 16 bits of its pair's entry, and an odd one in the high 16.
            bits = int(np.rint(value)) & 0xFFFF
            shift = 16 * (column & 1)
            whole_aims[line, column >> 1] |= bits << shift
            slack += abs(value) * 0.502  # The half step, and a small margin.
        whole_aims[line, pairs] = slack
    return whole_aims, units


@kernel
def _offer_best(
    heaps: Found, gate: Gate, probe: int, aims: Array, vectors: Array, rows: Array, bounds: Array, unit: float
) -> None:
    """Go through the rows in bands, from the highest bounds down, until no other row can enter the probe's heap.

    `bounds` `[blocks, LANES]` are those of the first `rows`, in multiples of `unit`.
    """
    # The first band has about as many rows as the heap holds, and each later one reaches three times as many.
    band_size = heaps.starts[probe + 1] - heaps.starts[probe]
    band = np.empty(bounds.size, np.int64)
    floor = _floor(heaps, probe, unit)
    band_top = np.float32(np.inf)
    while band_size and floor < band_top:
        band_bottom = _cut(bounds.reshape(-1), floor, band_size)
        count = _rows_in_band(bounds, rows, band_bottom, band_top, band)
        offer_rows(heaps, gate, probe, aims, vectors, band[:count])
        floor = _floor(heaps, probe, unit)
        band_top = min(band_bottom, band_top)
        band_size *= 3


@inner
def _rows_in_band(bounds: Array, rows: Array, bottom: float, top: float, band: Array) -> int:
    """Put the `rows` whose bounds are from `bottom` up and below `top` at the start of `band`. Returns how many."""
    count = 0
    for block in range(len(bounds)):
        # One bit for each lane that is in the band.
        lanes: int = _reaching(bounds, block, bottom)
        if not lanes:
            continue
        lanes &= ~_reaching(bounds, block, top)
        while lanes:
            place = block * LANES + trailing_zeros(lanes)
            lanes &= lanes - 1  # Clears the lowest bit.
            # The last block may have lanes that no row fills.
            if place < len(rows):
                band[count] = rows[place]
                count += 1
    return count


@inner
def _floor(heaps: Found, probe: int, unit: float) -> float:
    """The score that a row must reach to enter the probe's heap, in multiples of `unit`."""
    least_key = heaps.keys[heaps.starts[probe]]
    return np.float32(score_of(least_key) / unit)


@inner
def _cut(values: Array, floor: float, wanted: int) -> float:
    """Find by bisection a threshold, from `floor` up, that a little over `wanted` of the `values` reach.

    It is the `floor` itself if no more than twice `wanted` reach that. The threshold need not be exact, since it only
    decides how many rows are scored at a time.
    """
    if _count_reaching(values, floor) <= 2 * wanted:
        return floor
    high = _largest_magnitude(values)
    low: Any = max(floor, -high)
    for _ in range(16):
        middle = np.float32(0.5) * (low + high)
        count = _count_reaching(values, middle)
        if count < wanted:
            high = middle
        else:
            low = middle
            if count < 1.5 * wanted:
                break
    return low


@inner
def _largest_magnitude(values: Array) -> float:
    """`abs(values).max()`. It compares their bits as integers, so that the loop uses vector instructions."""
    largest = 0
    for place in range(len(values)):
        magnitude = np.float32(values[place]).view(np.int32) & np.int32(0x7FFFFFFF)  # Clears the sign bit.
        largest = max(np.int32(largest), magnitude)
    return np.int32(largest).view(np.float32)


@inner
def _count_reaching(values: Array, least: float) -> int:
    count = np.int32(0)
    for place in range(len(values)):
        count = np.int32(count + (values[place] >= least))
    return count


# The rest is written in LLVM's vector types. An intrinsic is called with its arguments' types, and returns its
# signature and a function that writes its instructions with a `builder`.


@intrinsic(prefer_literal=True)
def _bound(typing: Any, codes: Any, steps: Any, block: Any, aims: Any, first: Any, size: Any, out: Any) -> Any:
    """For each line `p` of the group from `first`, whose `size` is a constant, set `out[p - first, block]` to

        (aims[p, :-1] @ codes[block] + aims[p, -1]) * steps[block]

    where `aims` are as `_round_aims` gives them. This becomes the CPU's multiply-and-add of pairs. numba's own loops
    take ten times as long.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def array_argument(position: int) -> Any:
            return context.make_array(signature.args[position])(context, builder, values[position])

        codes = array_argument(0)
        steps = array_argument(1)
        block = values[2]
        aims = array_argument(3)
        first = values[4]
        out = array_argument(6)
        pairs = builder.extract_value(codes.shape, 1)
        blocks = builder.extract_value(out.shape, 1)

        # Each line's sum starts at its slack, which is the last of its aim.
        line_length = builder.add(pairs, _INT64(1))
        aim_starts = []
        sums = []
        for member in range(size.literal_value):
            line = builder.add(first, _INT64(member))
            aim_start = builder.mul(line, line_length)
            slack = _load_spread(builder, aims, builder.add(aim_start, pairs))
            aim_starts.append(aim_start)
            sums.append(cgutils.alloca_once_value(builder, slack))

        block_start = builder.mul(block, pairs)
        with cgutils.for_range(builder, pairs) as pair:
            code_pairs = _load_vector(builder, codes, builder.add(block_start, pair.index), 2 * LANES)
            code_pairs = builder.sext(code_pairs, _INT32_PAIRS)
            for total, aim_start in zip(sums, aim_starts, strict=True):
                aim_pair = _load_spread(builder, aims, builder.add(aim_start, pair.index))
                products = _multiply_and_add_pairs(builder, code_pairs, aim_pair)
                builder.store(builder.add(builder.load(total), products), total)

        for member, total in enumerate(sums):
            in_steps = builder.sitofp(builder.load(total), _FLOAT_LANES)
            bounds = builder.fmul(in_steps, _load_vector(builder, steps, block, LANES))
            place = builder.add(builder.mul(_INT64(member), blocks), block)
            builder.store(bounds, _vector_address(builder, out, place, LANES), align=1)

    return types.void(codes, steps, types.int64, aims, types.int64, size, out), generate


@intrinsic
def _reaching(typing: Any, bounds: Any, block: Any, least: Any) -> Any:
    """The bits, one for each lane, of `bounds[block] >= least`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bounds = context.make_array(signature.args[0])(context, builder, values[0])
        block = values[1]
        least = values[2]
        block_bounds = _load_vector(builder, bounds, block, LANES)
        reaches = builder.fcmp_ordered(">=", block_bounds, _spread(builder, least))
        bits = builder.bitcast(reaches, ir.IntType(LANES))
        return builder.zext(bits, _INT64)

    return types.int64(bounds, types.int64, types.float32), generate


def _multiply_and_add_pairs(builder: Any, code_pairs: Any, aim_pair: Any) -> Any:
    """In each lane, the inner product of its two codes with the two 16-bit halves of `aim_pair`."""
    halves = builder.bitcast(aim_pair, _INT16_PAIRS)
    products = builder.mul(code_pairs, builder.sext(halves, _INT32_PAIRS))
    evens = builder.shuffle_vector(products, products, _INT32_LANES(list(range(0, 2 * LANES, 2))))
    odds = builder.shuffle_vector(products, products, _INT32_LANES(list(range(1, 2 * LANES, 2))))
    return builder.add(evens, odds)


def _vector_address(builder: Any, array: Any, place: Any, width: int) -> Any:
    """The address of `array.reshape(-1, width)[place]`."""
    vector_type = ir.VectorType(array.data.type.pointee, width)
    vectors = builder.bitcast(array.data, vector_type.as_pointer())
    return builder.gep(vectors, [place])


def _load_vector(builder: Any, array: Any, place: Any, width: int) -> Any:
    """`array.reshape(-1, width)[place]`"""
    return builder.load(_vector_address(builder, array, place, width), align=1)


def _load_spread(builder: Any, array: Any, place: Any) -> Any:
    """`array.ravel()[place]`, in every lane."""
    value = builder.load(builder.gep(array.data, [place]))
    return _spread(builder, value)


def _spread(builder: Any, value: Any) -> Any:
    """One value in every lane."""
    zeros = ir.VectorType(value.type, LANES)(None)
    in_first_lane = builder.insert_element(zeros, value, _INT32(0))
    return builder.shuffle_vector(in_first_lane, in_first_lane, _INT32_LANES(None))
