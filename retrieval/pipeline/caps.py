"""The option `max_per`: how many items of each value a page has so far, and whether it may have another."""

import operator
from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np

from retrieval.model.catalogue import ItemSet
from retrieval.model.catalogue.attributes import Attributes

Values: TypeAlias = tuple[tuple[str, str], ...]
"""An item's values of the capped attributes, each as a pair of the attribute's name and the value."""


class Caps:
    """A page may have `max_per[name]` items with each value of the attribute `name`, which `attributes` has."""

    def __init__(self, attributes: Attributes, max_per: Mapping[str, int]) -> None:
        self._attributes = attributes
        self._max_per = max_per
        self.counts: dict[tuple[str, str], int] = {}
        """By an attribute's name and a value, how many of the page's items have that value."""
        self.full: set[tuple[str, str]] = set()
        """The values that have reached their caps."""

    def copy(self) -> "Caps":
        """A copy of these caps, whose counts can grow without changing these."""
        other = Caps(self._attributes, self._max_per)
        other.counts = self.counts.copy()
        other.full = self.full.copy()
        return other

    def values_of(self, rows: np.ndarray) -> Iterable[Values]:
        """The values of the capped attributes, for each of the items at these `rows`."""
        values: Iterable[Values] = [()] * len(rows)
        for name in self._max_per:
            # `parts` gives a tuple of pairs for each item, which is appended to that item's tuple so far.
            values = map(operator.add, values, self._attributes.parts(name, rows))
        return values

    def count(self, values: Values) -> None:
        """Count an item with these `values`, whether or not there is room for it."""
        for value in values:
            attribute, _ = value
            count = self.counts.get(value, 0) + 1
            self.counts[value] = count
            if count >= self._max_per[attribute]:
                self.full.add(value)

    def admit(self, values: Values) -> bool:
        """Count an item with these `values`, unless a cap forbids it. Returns whether it was counted."""
        has_room = self.full.isdisjoint(values)
        if has_room:
            self.count(values)
        return has_room

    def narrowed(self, eligible: ItemSet) -> ItemSet:
        """The `eligible` items, without those that have a value which has reached its cap."""
        full_values: dict[str, list] = {}
        for name, value in sorted(self.full):
            full_values.setdefault(name, []).append(value)
        if not full_values:
            return eligible
        return eligible & self._attributes.passing({name: {"!=": values} for name, values in full_values.items()})
