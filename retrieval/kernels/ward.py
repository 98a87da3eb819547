"""Grouping a window's events: by Ward's clustering, or by their places in a hierarchy.

On a window of events, this Ward is twenty times faster than scikit-learn's.

A history's *window* is those of its events that the encoder reads. Ward's method starts with a cluster for each event,
and keeps merging the two whose union adds least to the spread within clusters. That amount is the merge's *cost*. An
item has a fixed number of *slots*, each with the code of a trait or with 0.
"""

from typing import NamedTuple

import numpy as np

from retrieval.kernels.basics import Array, distinct, dot, inner, kernel, padded, read_only
from retrieval.kernels.traits import likeness

# Points this close are one point: an item seen fifty times is one interest, whatever count is asked for.
_SAME = 1e-9


class Stops(NamedTuple):
    """When Ward stops merging the clusters of a window of n events."""

    most: int
    """The most clusters that a window gets."""
    per_root: float
    """A window also gets at most this many times √n clusters. 0 sets no such limit."""
    scale: float
    power: float
    """Once there are few enough, clusters go on merging as long as a merge costs `scale × n ** power` at most."""


class Blend(NamedTuple):
    """How far the distance between two events goes by their traits."""

    share: float
    """The traits' share of the distance. At 0, the vectors alone decide."""
    weights: Array
    """By code, what sharing a trait counts."""
    slots: int
    """How many of an item's first slots can have a trait with a weight."""


NO_BLEND = Blend(0.0, np.zeros(0, np.float32), 0)
# What stands for the events' traits under `NO_BLEND`, which never reads them.
NO_CODES = np.zeros((0, 0, 0), np.int32)


def directions(points: Array, dim: int) -> Array:
    """`[..., dim]`: the first `dim` columns at unit length, so that clusters follow taste and not popularity."""
    flat = read_only(points, np.float32).reshape(-1, points.shape[-1])
    units = units_of(flat, np.arange(len(flat)), dim)
    return units.reshape(*points.shape[:-1], dim)


@kernel
def units_of(points: Array, rows: Array, dim: int) -> Array:
    """`[rows, dim]`: `points[rows, :dim]` at unit length."""
    units = np.empty((len(rows), dim), np.float32)
    for place, row in enumerate(rows):
        for column in range(dim):
            units[place, column] = points[row, column]
        squared_length = dot(units, place, units, place)
        scale = np.float32(1 / np.sqrt(squared_length + 1e-12))
        for column in range(dim):
            units[place, column] *= scale
    return units


@kernel
def cluster_windows(
    points: Array, dim: int, valid: Array, asked: Array, stops: Stops, codes: Array, blend: Blend
) -> Array:
    """Cluster the events of each window by their directions.

    Args:
        points: `[batch, window, width]`, of which the first `dim` columns count.
        valid: `[batch, window]`, False for padding.
        asked: `[batch]`. A window gets exactly this many clusters. At 0, the `stops` decide.
        codes: `[batch, window, slots]`, the events' traits. They are read only if the `blend` has a share.

    Returns:
        Labels `[batch, window]`. The newest event's cluster is 0, and padding is -1.
    """
    labels = np.full(valid.shape, -1, np.int32)
    for query in range(len(points)):
        events = _places_in(valid[query])
        cost = squared_distances(units_of(points[query], events, dim))
        if blend.share:
            # The cosines between the events' traits. The diagonal is 0 for an event without any.
            cosines = likeness(codes[query], events, blend.weights, blend.slots)
            _blend_traits(cost, cosines, blend.share)
        count, limit = _stop_for(stops, asked[query], len(events))
        event_labels = ward(cost, count, limit)
        for place, event in enumerate(events):
            labels[query, event] = event_labels[place]
    return labels


@inner
def _stop_for(stops: Stops, asked: int, size: int) -> tuple[int, float]:
    """The `count` and the `limit` of `ward`, for a window with `size` events."""
    if asked:  # At 0, the query has asked for no particular number of clusters.
        return asked, 0.0
    count = stops.most
    if stops.per_root:
        count = min(count, int(np.ceil(stops.per_root * np.sqrt(size))))
    return count, stops.scale * float(size) ** stops.power


@kernel
def _places_in(mask: Array) -> Array:
    """`np.flatnonzero(mask)`, which numba is slow to compile."""
    places = np.empty(len(mask), np.int64)
    count = 0
    for place in range(len(mask)):
        if mask[place]:
            places[count] = place
            count += 1
    return places[:count]


@kernel
def squared_distances(points: Array) -> Array:
    """`[points, padded width]`, as `ward` takes them. The diagonal and the padding are infinite."""
    distances = np.full((len(points), padded(len(points))), np.inf, np.float32)
    for i in range(len(points)):
        for j in range(i):
            total = np.float32(0)
            for column in range(points.shape[1]):
                difference = points[i, column] - points[j, column]
                total += difference * difference
            distances[i, j] = total
            distances[j, i] = total
    return distances


@inner
def _blend_traits(distances: Array, cosines: Array, share: float) -> None:
    """Move each squared distance by this share towards that of the two events' traits, where both have some."""
    for i in range(len(distances)):
        for j in range(i):
            by_vectors = distances[i, j]
            both_have_traits = cosines[i, i] > 0 and cosines[j, j] > 0
            if by_vectors > _SAME and both_have_traits:
                by_traits = 2 - 2 * cosines[i, j]  # The squared distance of two unit vectors with this cosine.
                distances[i, j] += share * (by_traits - by_vectors)
                distances[j, i] = distances[i, j]


@kernel
def ward(cost: Array, count: int, limit: float) -> Array:
    """Merge the closest two clusters, until `count` are left and the next merge would cost more than `limit`.

    `cost` starts as the `squared_distances`, and is overwritten. A cluster goes by the number of one of its points,
    its root. The labels that come back are numbered from the last point back.
    """
    points, width = cost.shape
    sizes = np.ones(width, np.float32)
    roots = np.arange(points)
    # Each cluster's nearest other, and the cost of merging with it. The costs are a table of one line, as
    # `_place_of_least` takes them, and the views as integers share their arrays' memory.
    nearest = np.empty(points, np.int64)
    nearest_cost = np.full((1, width), np.inf, np.float32)
    cost_bits = cost.view(np.int32)
    nearest_cost_bits = nearest_cost.view(np.int32)
    for point in range(points):
        nearest[point] = _place_of_least(cost_bits, point)
        nearest_cost[0, point] = cost[point, nearest[point]]

    for clusters in range(points, 1, -1):
        kept = _place_of_least(nearest_cost_bits, 0)
        merge_cost = nearest_cost[0, kept]
        is_done = clusters <= count and merge_cost > max(limit, _SAME)
        if is_done or not np.isfinite(merge_cost):  # A fit that diverges has points that are not numbers.
            break
        absorbed = nearest[kept]
        _merge(cost, sizes, roots, kept, absorbed, merge_cost)
        nearest[absorbed] = -1  # That cluster is gone, so it never looks for its nearest again.
        nearest_cost[0, absorbed] = np.inf
        # A merge never brings a cluster closer, so only those that were nearest to one of the two need to look again.
        for point in range(points):
            if nearest[point] == kept or nearest[point] == absorbed:
                nearest[point] = _place_of_least(cost_bits, point)
                nearest_cost[0, point] = cost[point, nearest[point]]
    return renumber(roots)


@inner
def _place_of_least(bits: Array, line: int) -> int:
    """`bits[line].argmin()`. The `bits` of costs order as the costs do, and integers get vector instructions."""
    width = np.int32(bits.shape[1])
    least = bits[line, 0]
    for place in range(bits.shape[1]):
        least = min(least, bits[line, place])
    first = width
    for place in range(bits.shape[1]):
        first = min(first, np.int32(place) if bits[line, place] == least else width)
    return np.int64(first)


@inner
def _merge(cost: Array, sizes: Array, roots: Array, kept: int, absorbed: int, merge_cost: float) -> None:
    """Join the cluster `absorbed` to `kept`, and update the `cost` by Lance and Williams' formula.

    The cost of merging with `absorbed` becomes infinite, so that it is never again the nearest to another.
    """
    kept_size = sizes[kept]
    absorbed_size = sizes[absorbed]
    for other in range(len(sizes)):
        from_kept = (kept_size + sizes[other]) * cost[kept, other]
        from_absorbed = (absorbed_size + sizes[other]) * cost[absorbed, other]
        total_size = kept_size + absorbed_size + sizes[other]
        cost[kept, other] = (from_kept + from_absorbed - sizes[other] * merge_cost) / total_size
    for other in range(len(cost)):
        cost[other, kept] = cost[kept, other]
        cost[other, absorbed] = np.inf
    for point in range(len(roots)):
        roots[point] = kept if roots[point] == absorbed else roots[point]
    sizes[kept] += absorbed_size


@kernel
def renumber(labels: Array) -> Array:
    """Renumber `labels`, so that the last point's cluster is 0, the next that is met going back is 1, and so on.

    Each label must be below `len(labels)`.
    """
    numbers = np.full(len(labels), -1, np.int32)
    renumbered = np.empty(len(labels), np.int32)
    used = 0
    for place in range(len(labels) - 1, -1, -1):
        label = labels[place]
        if numbers[label] < 0:
            numbers[label] = used
            used += 1
        renumbered[place] = numbers[label]
    return renumbered


@kernel
def membership(labels: Array, at_least: int) -> Array:
    """`[batch, interests, window]`: 1 where an event is in an interest, from `labels` `[batch, window]`.

    There are `at_least` interests, however few the labels. That gives ordinary queries one shape, to batch by.
    """
    batch, window = labels.shape
    interests = max(at_least, labels.max() + 1)
    members = np.zeros((batch, interests, window), np.float32)
    for query in range(batch):
        for event in range(window):
            label = labels[query, event]
            if label >= 0:
                members[query, label, event] = 1
    return members


@kernel
def branch_membership(codes: Array, first_level: int, block: int) -> tuple[Array, Array]:
    """One interest for each branch of a hierarchy that a window's events are in: level by level, the newest first.

    Args:
        codes: `[batch, levels, window]`, each event's branch at each level. Padding is -1, and gives an empty interest.
        first_level: The levels before this one get no interests.
        block: Empty interests of the last level are added, up to a multiple of this.

    Returns:
        The membership `[batch, interests, window]`, and the level of each interest `[batch, interests]`.
    """
    batch, level_count, window = codes.shape
    room = level_count * window + block
    levels = np.full((batch, room), level_count - 1, np.int32)
    branches = np.full((batch, room), -1)
    most = 0
    for query in range(batch):
        count = 0
        for level in range(first_level, level_count):
            for branch in distinct(codes[query, level, ::-1]):
                levels[query, count] = level
                branches[query, count] = branch
                count += 1
        most = max(most, count)

    interests = (most + block - 1) // block * block
    members = np.zeros((batch, interests, window), np.float32)
    for query in range(batch):
        for interest in range(interests):
            level = levels[query, interest]
            branch = branches[query, interest]
            if branch < 0:
                continue
            for event in range(window):
                members[query, interest, event] = codes[query, level, event] == branch
    return members, levels[:, :interests].copy()
