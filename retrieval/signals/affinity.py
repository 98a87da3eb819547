"""How much of a user's history shares an item's author, brand, genre or other attribute.

`codes` `[items, slots]` has the codes of each item's traits, one to a *slot*, padded with 0. Each attribute has some of
the slots, since an item may have several *values* of it, such as two genres. In the kernels, query `q` has the events
`items[offsets[q]:offsets[q + 1]]`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from retrieval.kernels import read_only
from retrieval.kernels.basics import Array, inner, kernel
from retrieval.signals.protocol import Candidates, Signal

if TYPE_CHECKING:
    from retrieval.model.bundle import Bundle
    from retrieval.model.traits import Traits
    from retrieval.pipeline.batch import Batch

_MEMORIES = ("lasting", "recent")
_LASTING, _RECENT = range(len(_MEMORIES))
# How many of a history's newest events count.
_EVENTS = 200
# A history starts as the log's mix, as if from this many events.
_PRIOR_EVENTS = 2.0


@dataclass(frozen=True)
class Affinity(Signal):
    """For each attribute, the log of how much more of the history has the item's values than of the whole log.

    In the memory `lasting` the events count alike, and in `recent` each counts `1 / (1 + places back)`.

    With trends, the column `by_age` is `lasting` times the log of the item's age. Taste may matter more for a new item.

    A *lift* here is such a ratio before its log is taken. An item with no attribute at all gets the median lifts of the
    history's own items. If the network was trained on it, they are capped at how many times likelier the network finds
    it than the average item. Its column `undescribed` is the mean of the logs of those lifts, so that a fit can cancel
    them with a negative gain where such items are common.
    """

    name = "affinity"
    needs_events = False

    attributes: tuple[str, ...]
    """The names of the attributes that the model has learned from."""
    slots: np.ndarray
    """`[attributes, 2]`: where each attribute's slots start and end among an item's traits."""
    rarities: np.ndarray
    """By code, one over a value's share of the log. It is 0 for the padding, which therefore needs no branch."""
    popularity: np.ndarray
    """How many users had each item. Above 0, the network was trained on it."""
    age_unit: float | None
    """The half-life of the trends, if the model follows them."""

    @classmethod
    def count(cls, bundle: Bundle) -> Self | None:
        if bundle.traits is None:
            return None
        attributes, slots = learned_attributes(bundle.traits)
        if not attributes:
            return None
        rarities = 1 / bundle.traits.usual[: bundle.traits.first_word]
        rarities[0] = 0
        forecast = bundle.plan.counting.forecast
        age_unit = forecast.half_life if bundle.plan.trending and forecast is not None else None
        return cls(attributes, slots, rarities, read_only(bundle.popularity, np.float32), age_unit)

    @property
    def columns(self) -> list[str]:
        lifts = [f"{attribute}.{memory}" for attribute in self.attributes for memory in _MEMORIES]
        by_age = [] if self.age_unit is None else [f"{attribute}.by_age" for attribute in self.attributes]
        return [*lifts, "undescribed", *by_age]

    def values(self, batch: Batch, candidates: Candidates) -> np.ndarray:
        bundle = batch.snapshot.bundle
        traits = bundle.traits
        assert traits is not None
        events = batch.histories.items
        rows = candidates.rows
        lengths = np.array([_EVENTS] * len(events))
        # On a product's page it is that product's brand that counts. Its items are the newest events.
        for query, about in batch.histories.about.items():
            lengths[query] = len(about)
        lifts = _lifts(
            traits.codes, self.rarities, self.slots, events.offsets, events.values, lengths, rows.offsets, rows.values,
            candidates.log_probabilities, self.popularity,
        )  # fmt: skip
        log_lifts = np.log(lifts, out=lifts)
        if self.age_unit is None:
            return log_lifts
        clock = batch.snapshot.active_clock
        return _with_ages(log_lifts, clock.first_seen, clock.end, self.age_unit, rows.values)


def learned_attributes(traits: Traits) -> tuple[tuple[str, ...], np.ndarray]:
    """The attributes that the model has learned from, and `[attributes, 2]`: where their slots start and end."""
    attributes = []
    slots = []
    start = 0
    for field in traits.encoder.fields:
        if field.learned and field.form != "words":
            attributes.append(field.name)
            slots.append((start, start + field.slots))
        start += field.slots
    return tuple(attributes), np.array(slots)


@kernel
def _with_ages(log_lifts: Array, first_seen: Array, now: int, unit: float, rows: Array) -> Array:
    """`log_lifts` with the columns `by_age` after its own. An item without events is as new as can be.

    An item's age is the time from its first event, in `first_seen`, until `now`, in multiples of `unit`.
    """
    ages = np.zeros(len(rows), np.float32)
    for place, row in enumerate(rows):
        if 0 <= row < len(first_seen):
            ages[place] = (now - min(first_seen[row], now)) / unit
    width = log_lifts.shape[1]
    attribute_count = width // len(_MEMORIES)  # The remainder is the column `undescribed`.
    values = np.empty((len(rows), width + attribute_count), np.float32)
    for place, age in enumerate(ages):
        log_age = np.log1p(age)
        for column in range(width):
            values[place, column] = log_lifts[place, column]
        for attribute in range(attribute_count):
            values[place, width + attribute] = log_lifts[place, attribute * len(_MEMORIES)] * log_age
    return values


@kernel
def _lifts(
    codes: Array, rarities: Array, slots: Array, offsets: Array, items: Array, lengths: Array, candidate_offsets: Array,
    candidates: Array, log_probabilities: Array, popularity: Array,
) -> Array:  # fmt: skip
    """`[candidates, columns]`: the history's share of a value over the log's, as a mean of an item's values.

    Each query's history is its newest `lengths` events. Each attribute has two columns, one for each memory, and the
    last column is `undescribed`.
    """
    lifts = np.ones((len(candidates), 2 * len(slots) + 1), np.float32)
    surplus = np.empty((len(rarities), 2), np.float32)
    for query in range(len(offsets) - 1):
        events = items[max(offsets[query], offsets[query + 1] - lengths[query]) : offsets[query + 1]]
        totals = _count_traits(codes, rarities, slots, events, surplus)
        typical = np.empty(0, np.float32)  # It stays empty until a candidate without attributes needs it.
        for candidate in range(candidate_offsets[query], candidate_offsets[query + 1]):
            row = candidates[candidate]
            is_described = _fill_lifts(lifts, candidate, codes, row, slots, surplus, totals)
            if not is_described and len(events):
                if not len(typical):
                    typical = _typical_lifts(codes, events, slots, surplus, totals)
                most = np.inf
                if 0 <= row < len(popularity) and popularity[row] > 0:
                    # The item's probability over the average item's, which is `1 / len(codes)`.
                    most = np.exp(log_probabilities[candidate]) * len(codes)
                for column, lift in enumerate(typical):
                    memory = column % 2
                    least = _PRIOR_EVENTS / totals[memory]  # The lift of a value that the history lacks.
                    lifts[candidate, column] = max(min(lift, most), least)
                    # The last column is `undescribed`, which becomes the geometric mean of the others.
                    lifts[candidate, -1] *= lifts[candidate, column] ** (1 / len(typical))
    return lifts


@inner
def _fill_lifts(
    lifts: Array, line: int, codes: Array, row: int, slots: Array, surplus: Array, totals: tuple[float, float]
) -> bool:
    """Set this `line` of `lifts` for the item at `row`. Returns whether the item has any attribute.

    `surplus` `[traits, memories]` has the history's count of each value over the value's share of the log, and `totals`
    has each memory's count of events, with the prior's. Each of the prior's events adds 1 to any surplus.
    """
    if not 0 <= row < len(codes):
        return False
    is_described = False
    for attribute in range(len(slots)):
        lasting = np.float32(0)
        recent = np.float32(0)
        count = 0
        for slot in range(slots[attribute, 0], slots[attribute, 1]):
            code = codes[row, slot]
            lasting += surplus[code, _LASTING]
            recent += surplus[code, _RECENT]
            count += min(code, 1)  # The code 0 is padding, and no value.
        if count:
            lifts[line, 2 * attribute] = (lasting + count * _PRIOR_EVENTS) / (count * totals[0])
            lifts[line, 2 * attribute + 1] = (recent + count * _PRIOR_EVENTS) / (count * totals[1])
            is_described = True
    return is_described


@kernel
def _typical_lifts(codes: Array, events: Array, slots: Array, surplus: Array, totals: tuple[float, float]) -> Array:
    """The median lifts of a history's own `events`, for each attribute and memory."""
    lifts = np.ones((len(events), 2 * len(slots)), np.float32)
    for line, item in enumerate(events):
        _fill_lifts(lifts, line, codes, np.int64(item), slots, surplus, totals)
    typical = np.ones(lifts.shape[1], np.float32)
    for column in range(len(typical)):
        typical[column] = np.sort(lifts[:, column])[len(events) // 2]
    return typical


@kernel
def _count_traits(codes: Array, rarities: Array, slots: Array, events: Array, surplus: Array) -> tuple[float, float]:
    """Fill `surplus` `[traits, memories]` with each trait's count over its usual share. Returns each memory's total."""
    surplus[:] = 0
    recent_total = 0.0
    for event, item in enumerate(events):
        recency = np.float32(1 / (len(events) - event))
        recent_total += recency
        if item >= len(codes):
            continue
        for attribute in range(len(slots)):
            for slot in range(slots[attribute, 0], slots[attribute, 1]):
                code = codes[item, slot]
                surplus[code, _LASTING] += rarities[code]
                surplus[code, _RECENT] += rarities[code] * recency
    return len(events) + _PRIOR_EVENTS, recent_total + _PRIOR_EVENTS
