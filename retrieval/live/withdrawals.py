"""Which rows of a catalogue are left, once the withdrawn items are taken out.

The *listed* items are those that may be recommended unless they are withdrawn: all of the bundle's, and those of the
store's new items that have a description or a user. An `ItemSet` has one bit for each row.
"""

from collections.abc import Iterable

import numpy as np

from retrieval.live.items import Items
from retrieval.model.bundle import Bundle
from retrieval.model.catalogue import ItemSet
from retrieval.store.backend import Change


class Withdrawals:
    """Tracks the withdrawn items, and gives the set of the others. One thread may use it at a time.

    `present` returns the same object until something changes, since the caches of filters go by that object.
    """

    def __init__(self, base: Bundle) -> None:
        self._ids = base.catalogue.ids
        self._trained = ItemSet(np.zeros(len(base.everything.bits), np.uint8), 0)
        """The withdrawn items that the bundle has."""
        self._others: set[str] = set()
        """The ids of the withdrawn items that the bundle lacks."""
        self._listed: ItemSet | None = None
        """The set that `_present` was worked out from. None if it must be worked out again."""
        self._present = base.everything
        """What `present` last returned."""

    def take(self, marks: Iterable[Change]) -> None:
        """Take in marks that have changed. A withdrawal's mark has an empty value once its item is restored."""
        withdrawn = {mark.key: bool(mark.value) for mark in marks if mark.kind == "withdrawn"}
        if not withdrawn:
            return
        ids = list(withdrawn)
        rows = self._ids.find(ids)
        in_bundle = rows >= 0
        self._trained = self._trained.setting(rows[in_bundle], np.array(list(withdrawn.values()))[in_bundle])
        for place in np.flatnonzero(~in_bundle).tolist():
            if withdrawn[ids[place]]:
                self._others.add(ids[place])
            else:
                self._others.discard(ids[place])
        self._listed = None

    def present(self, items: Items) -> ItemSet:
        """The listed items that are not withdrawn."""
        if items.listed is not self._listed:
            bits = items.listed.bits.copy()
            bits[: len(self._trained.bits)] &= ~self._trained.bits
            # The row of each item that the bundle lacks, by its id.
            rows = items.edits.rows
            # The withdrawn new items are in both collections, so it is enough to go through the smaller.
            fewer = self._others if len(self._others) < len(rows) else rows
            withdrawn = [item for item in fewer if item in rows and item in self._others]
            self._present = ItemSet.of_bits(bits).setting(items.rows_of(withdrawn), False)
            self._listed = items.listed
        return self._present
