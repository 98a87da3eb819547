"""One query's page, as it grows under its pins and caps from the items in the model's order.

The items come in *stages*. Each is an ordinary list of the items that the earlier stages have left, and its *depth* is
the length of list for which its candidates are fetched. A *cap* is a limit of `max_per` or `max_repeats`. `Slots` are
some listed items, with their scores and owners.
"""

import math
from collections import deque
from collections.abc import Iterable
from itertools import count
from typing import TypeAlias

import numpy as np

from retrieval.errors import bad_field
from retrieval.kernels.basics import Array, kernel
from retrieval.kernels.search import has_bit
from retrieval.live.snapshot import Snapshot
from retrieval.model.catalogue import ItemSet
from retrieval.pipeline.batch import Slots
from retrieval.pipeline.caps import Caps, Values
from retrieval.pipeline.history import History

# Each stage is this many times as deep as the one before.
_GROWTH = 3
# Caps pass over items, so a page that has any is offered this many times as many of the same candidates.
_SPARE = 3

_Entry: TypeAlias = tuple[int, int, Values]
"""An item's place among all that the page has been offered, its row, and its values of the attributes in `max_per`."""


class Page:
    """One query's list, in which each slot takes its pin, or else the first item left that no cap forbids.

    It is for the query of this `history`, which may be given the `eligible` items of this `snapshot`.
    """

    def __init__(self, snapshot: Snapshot, history: History, eligible: ItemSet) -> None:
        query = history.query
        self._query = query
        self._attributes = snapshot.bundle.catalogue.searchable
        self._first_depth = snapshot.bundle.plan.depth
        # For each boost, the items that pass its filter, and its factor.
        self.boosts = [(self._attributes.passing(boost.filter, "boost"), boost.by) for boost in query.boost]
        self.notes = [note for boost in query.boost for note in self._attributes.notes(boost.filter)]
        # The rank of each pinned item by its row, and those rows as an array.
        self._pin_ranks = self._usable_pins(snapshot, history, eligible)
        self.pinned = np.array(list(self._pin_ranks), np.int64)

        # All that the page has been offered, and the list so far from rank 1, which points into that.
        self._offered: list[Slots] = []
        self._entries: list[_Entry] = []
        self._end = (query.offset or 0) + query.k
        # The pins that the list has not reached yet, by rank.
        self._pins_to_place: dict[int, _Entry] = {}
        self.caps = Caps(self._attributes, query.max_per)
        # The items that count towards `max_repeats`.
        self._own_rows = set() if query.max_repeats is None else set(history.items.tolist())
        # The user's own items that `max_repeats` has had no room for yet, and how many have been listed or pinned.
        self._waiting_repeats = deque[_Entry]()
        self._repeat_count = 0

    @property
    def is_full(self) -> bool:
        """Whether the list reaches the end of what the query has asked for."""
        return len(self._entries) >= self._end

    @property
    def next_depth(self) -> int:
        """The length of list for which its next stage fetches candidates."""
        depth = self._first_depth
        while depth <= len(self._entries):
            depth *= _GROWTH
        return depth

    @property
    def next_length(self) -> int:
        """How many items its next stage offers."""
        has_caps = bool(self._query.max_per) or self._query.max_repeats is not None
        return _SPARE * self.next_depth if has_caps else self.next_depth

    def favoured(self, eligible: ItemSet) -> list[ItemSet]:
        """For each boost, the `eligible` items that it favours. A factor below 1 favours those that fail its filter."""
        return [eligible & items if factor > 1 else eligible - items for items, factor in self.boosts]

    def log_boosts(self, rows: np.ndarray) -> np.ndarray:
        """What the boosts add to the scores of these rows."""
        terms = np.zeros(len(rows), np.float32)
        for items, factor in self.boosts:
            _add_where_in_set(terms, math.log(factor), items.bits, rows)
        return terms

    def pin(self, slots: Slots) -> None:
        """Take the scored `pinned` items. Each counts towards the caps at once, so that no later one breaks them."""
        for entry in self._entries_of(slots):
            _, row, values = entry
            self._pins_to_place[self._pin_ranks[row]] = entry
            self.caps.count(values)
            if row in self._own_rows:
                self._repeat_count += 1
        for (name, value), item_count in sorted(self.caps.counts.items()):
            if item_count > self._query.max_per[name]:
                raise bad_field("pin", f"it has more items whose {name} is {value!r:.40} than `max_per` allows")

    def take(self, slots: Slots) -> None:
        """Go through the next items in the model's order, until the page is full."""
        if not (self._query.max_per or self._own_rows or self._pin_ranks):  # A shortcut: no cap or pin applies.
            self._entries += self._entries_of(slots)
            return
        self._place_what_is_due()
        # `caps.full` grows in place, so this test stays up to date.
        has_room_for = self.caps.full.isdisjoint
        for entry in self._entries_of(slots):
            _, row, values = entry
            if not has_room_for(values) or row in self._pin_ranks:
                continue
            if self.is_full:
                break
            if row in self._own_rows:
                self._waiting_repeats.append(entry)
            else:
                self._place(entry)
            if self._waiting_repeats or self._pins_to_place:
                self._place_what_is_due()

    def finish(self) -> None:
        """End the list, once no item is left. The pins whose ranks it has not reached go at its end."""
        for rank in sorted(self._pins_to_place):
            self._entries.append(self._pins_to_place.pop(rank))

    def shown(self) -> Slots:
        """The part of the list that the query has asked for."""
        entries = self._entries[self._query.offset or 0 : self._end]
        places = np.array([place for place, _, _ in entries], np.int64)
        return Slots.joined(self._offered).at(places)

    def _place_what_is_due(self) -> None:
        """Add the pins whose ranks have come, and the user's own items for which `max_repeats` now has room."""
        while not self.is_full:
            rank = len(self._entries) + 1
            repeats_allowed = (self._query.max_repeats or 0) * rank + 1e-9  # The 1e-9 allows for rounding.
            if rank in self._pins_to_place:
                self._entries.append(self._pins_to_place.pop(rank))
            elif not self._waiting_repeats or self._repeat_count + 1 > repeats_allowed:
                break
            else:
                was_added = self._place(self._waiting_repeats.popleft())
                if was_added:
                    self._repeat_count += 1

    def _place(self, entry: _Entry) -> bool:
        """Add an item, unless a cap forbids it. Returns whether it was added."""
        _, _, values = entry
        if not self.caps.admit(values):
            return False
        self._entries.append(entry)
        return True

    def _entries_of(self, slots: Slots) -> Iterable[_Entry]:
        """Keep these `slots` among those that the page has been offered, and return an entry for each."""
        first_place = sum(len(earlier.rows) for earlier in self._offered)
        self._offered.append(slots)
        return zip(count(first_place), slots.rows.tolist(), self.caps.values_of(slots.rows))

    def _usable_pins(self, snapshot: Snapshot, history: History, eligible: ItemSet) -> dict[int, int]:
        """The rank of each pin that can be shown, by its item's row. Each of the others gets a note.

        An item that the user has had may be pinned, unless they rejected it.
        """
        query = self._query
        if not query.pin:
            return {}
        ids = snapshot.bundle.catalogue.ids
        barred = set(history.rejected.tolist())
        if query.exclude:
            barred.update(ids.find(query.exclude).tolist())
        ranks = {}
        for item in query.pin:
            row = ids.row(item)
            if row >= 0 and row in eligible and row not in barred:
                ranks[row] = query.pin[item]
            else:
                self.notes.append(f"Pinned item {item!r:.60} is {'unknown' if row < 0 else 'not eligible'}.")
        return ranks


@kernel
def _add_where_in_set(terms: Array, term: float, bits: Array, rows: Array) -> None:
    """Add a `term` to those of the `rows` that are in the set with these `bits`."""
    for place, row in enumerate(rows):
        if has_bit(bits, row):
            terms[place] += term
