"""A page's rules. `about` and `boost` move scores. The others make the list from the items in the model's order."""

import math
import operator
from collections import Counter, deque
from collections.abc import Iterable
from functools import cached_property
from typing import TypeAlias

import numpy as np

from retrieval.errors import bad_field
from retrieval.kernels import NO_TIME, directions
from retrieval.live.snapshot import Snapshot
from retrieval.model.catalogue import ItemSet, Lists
from retrieval.pipeline.eligibility import known_rows
from retrieval.pipeline.history import History

Entry: TypeAlias = tuple[int, float, int, tuple[tuple[str, str], ...]]
"""An item's row, score and owner, and its values of the attributes of `max_per`, each with the attribute's name."""


class Listing:
    """One query's list, as it grows. Each slot takes its pin, or else the first item left that no cap forbids."""

    def __init__(self, snapshot: Snapshot, history: History, eligible: ItemSet) -> None:
        self._bundle, self._query, self._history = snapshot.bundle, history.query, history
        query, attributes = history.query, snapshot.bundle.catalogue.searchable
        self.entries, self.notes, self.wanted = list[Entry](), list[str](), (query.offset or 0) + query.k
        self.about = known_rows(snapshot, query.about)
        self.boosts = [(attributes.passing(boost.filter, "boost"), boost.by) for boost in query.boost]
        self.notes += [note for boost in query.boost for note in attributes.notes(boost.filter)]
        self._own = set(history.items.tolist()) if query.max_repeats is not None else set()
        self._waiting, self._counts, self._repeats = deque[Entry](), Counter[tuple[str, str]](), 0
        self._ranks, self._pins = self._usable_pins(snapshot, eligible), dict[int, Entry]()
        self.pinned = np.array(list(self._ranks), np.int64)

    @property
    def full(self) -> bool:
        return len(self.entries) >= self.wanted

    def reach(self, eligible: ItemSet) -> list[ItemSet]:
        """For each boost, the items that it favours, which may lie outside the usual candidates."""
        return [eligible & items if by > 1 else eligible - items for items, by in self.boosts]

    def lifts(self, rows: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """What the rules add to the log of each candidate's odds."""
        bundle, lifts = self._bundle, np.zeros(len(rows), np.float32)
        for items, by in self.boosts:
            lifts[items.holds(rows)] += math.log(by)
        if len(self.about):
            lifts += self._aims.dot(directions(vectors, bundle.spec.dim).T).max(axis=0)
            if (neighbours := bundle.signals.neighbours) is not None:
                lists = Lists.of([self.about], np.int32), np.full(len(self.about), NO_TIME), Lists.of([rows])
                lifts += bundle.plan.about_gains["neighbours"] * neighbours.signals(*lists, False)[:, 1]
        return lifts

    @cached_property
    def _aims(self) -> np.ndarray:
        """For each item of `about`, its direction plus the mean direction of the events before, each with its gain."""
        bundle, count = self._bundle, len(self.about)
        gains, rows = bundle.plan.about_gains, self._history.items[-bundle.spec.window - count :]
        units = directions(bundle.index.vectors.take(rows, axis=0), bundle.spec.dim)
        taste = gains["taste"] / max(len(rows) - count, 1) * units[:-count].sum(axis=0)
        return gains["likeness"] * units[-count:] + taste

    def pin(self, scores: np.ndarray, owners: np.ndarray) -> None:
        """Given for `pinned`. Each counts towards the caps from the start, so that no later one can break them."""
        for entry in self._entries(self.pinned, scores, owners):
            row, _, _, values = entry
            self._pins[self._ranks[row]] = entry
            self._repeats += row in self._own
            self._counts.update(values)
        if over := [
            (name, value) for (name, value), count in self._counts.items() if count > self._query.max_per[name]
        ]:
            name, value = over[0]
            raise bad_field("pin", f"it has more items whose {name} is {value!r:.40} than `max_per` allows")

    def take(self, rows: np.ndarray, scores: np.ndarray, owners: np.ndarray) -> None:
        """The next items in the model's order."""
        self._catch_up()
        for entry in self._entries(rows, scores, owners):
            if self.full:
                break
            if (row := entry[0]) in self._ranks:
                continue
            if row in self._own:
                self._waiting.append(entry)
            elif not self._place(entry):
                continue
            if self._waiting or self._pins:
                self._catch_up()

    def finish(self) -> None:
        """When no item is left. Pins that the list has not reached close it."""
        self.entries += [self._pins.pop(rank) for rank in sorted(self._pins)]

    def narrowed(self, eligible: ItemSet) -> ItemSet:
        """Without the items of a value that has had its share."""
        caps, conditions = self._query.max_per, dict[str, list]()
        for (name, value), count in sorted(self._counts.items()):
            if count >= caps[name]:
                conditions.setdefault(name, []).append(value)
        if not conditions:
            return eligible
        return eligible & self._bundle.catalogue.searchable.passing(
            {name: {"!=": full} for name, full in conditions.items()}
        )

    def _catch_up(self) -> None:
        """Place the pins that are due, and the user's own items that have been waiting for room."""
        while not self.full:
            rank = len(self.entries) + 1
            if rank in self._pins:
                self.entries.append(self._pins.pop(rank))
            elif self._waiting and self._repeats + 1 <= (self._query.max_repeats or 0) * rank + 1e-9:
                self._repeats += self._place(self._waiting.popleft())
            else:
                break

    def _place(self, entry: Entry) -> bool:
        counts, caps, values = self._counts, self._query.max_per, entry[-1]
        for value in values:
            if counts.get(value, 0) >= caps[value[0]]:
                return False
        for value in values:
            counts[value] = counts.get(value, 0) + 1
        self.entries.append(entry)
        return True

    def _entries(self, rows: np.ndarray, scores: np.ndarray, owners: np.ndarray) -> Iterable[Entry]:
        values: Iterable[tuple[tuple[str, str], ...]] = [()] * len(rows)
        for name in self._query.max_per:
            values = map(operator.add, values, self._bundle.catalogue.searchable.parts(name, rows))
        return zip(rows.tolist(), scores.tolist(), owners.tolist(), values, strict=True)

    def _usable_pins(self, snapshot: Snapshot, eligible: ItemSet) -> dict[int, int]:
        """Each one's rank, by its row. An item that the user has had may be pinned, unless they rejected it."""
        query, ranks = self._query, {}
        if query.pin:
            barred = {*known_rows(snapshot, query.exclude).tolist(), *self._history.rejected.tolist()}
            rows = self._bundle.catalogue.ids.find(list(query.pin))
            for item, row, held in zip(query.pin, rows.tolist(), eligible.holds(rows.clip(0)).tolist(), strict=True):
                if row >= 0 and held and row not in barred:
                    ranks[row] = query.pin[item]
                else:
                    self.notes.append(f"Pinned item {item!r:.60} is {'unknown' if row < 0 else 'not eligible'}.")
        return ranks
