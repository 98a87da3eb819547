"""A home page: one query's candidates, scored as for a list, and put on shelves under headings.

The shelves that come of the user's history are filled first. If they are too few, those that need no history follow.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, islice, zip_longest

import numpy as np
from msgspec import structs

from retrieval import kernels
from retrieval.answer import HomePage, Row
from retrieval.model.catalogue import Lists
from retrieval.pipeline import headings
from retrieval.pipeline.batch import Batch, Pool, Slots, results_of
from retrieval.pipeline.behind import Behind
from retrieval.pipeline.candidates import find_candidates
from retrieval.pipeline.eligibility import Filter
from retrieval.pipeline.explain import explain
from retrieval.pipeline.rules import Page
from retrieval.pipeline.score import score
from retrieval.pipeline.shelves import OwnShelf, Shelf, Stock
from retrieval.query import RowsQuery

# Caps pass over items, so a page that has any looks at this many times as many.
_SPARE = 3
# Of the shelves that could stand for one interest, this many propose candidates of their own.
_PROPOSING = 2
# A page of fewer shelves keeps none for the trending items.
_FEWEST_WITH_TRENDING = 3


def home_page(batch: Batch) -> HomePage:
    """For a `batch` of one `RowsQuery`."""
    page = _Shelving(batch)
    if len(batch.histories.items.values):
        _fill_from_history(page, batch)
    if not page.is_full:
        _fill_without_history(page, batch)
    return page.explained()


class _Shelving:
    """The page of the one query of a `batch`, as it grows a whole shelf at a time."""

    def __init__(self, batch: Batch) -> None:
        history = batch.histories.each[0]
        assert isinstance(history.query, RowsQuery)
        self.query = history.query
        self.shelves: list[Shelf] = []
        self._batch = batch
        self._slots: list[Slots] = []
        self._eligible = Filter.of(batch.snapshot, batch.histories)
        self._rules = Page(batch.snapshot, history, self._eligible.sets[0])
        self._said: set[str] = set()
        self._own_rows = set() if self.query.max_repeats is None else set(history.items.tolist())
        self._repeat_count = 0

    @property
    def is_full(self) -> bool:
        return len(self.shelves) >= self.query.rows

    def candidates(self) -> Pool:
        """Those that the signals propose, among the items that are not yet on the page."""
        if self._slots:
            shelved = np.concatenate([slots.rows for slots in self._slots])
            self._eligible = self._eligible.without(Lists.of([shelved]))
            self._eligible.sets[0] = self._rules.caps.narrowed(self._eligible.sets[0])
        return find_candidates(self._batch, self._eligible, np.array([self._depth]), {0: self._rules})

    def most_popular(self) -> np.ndarray:
        """The rows of the most popular items that the last `candidates` could have been, in that order."""
        by_popularity = self._batch.snapshot.bundle.counts.by_popularity
        return kernels.leading(self._eligible.gate(0), 0, by_popularity, self._depth)

    def stock(self, pool: Pool, shelves: Iterable[Shelf], *more: np.ndarray) -> None:
        """Score a `pool`, what these `shelves` propose, and any `more` rows. Shelves are then filled from those."""
        gate = self._eligible.gate(0)
        proposals = [shelf.propose(self._batch, gate, self.query.per_row) for shelf in shelves]
        rows = Lists(*kernels.by_query(np.concatenate([pool.rows.values, *proposals, *more]), 1))
        scored = score(self._batch, Pool(rows, pool.claims), {0: self._rules})
        self._stock = Stock(self._batch, scored, self.query.per_row)
        self._is_free = np.ones(len(rows.values), bool)
        self._is_own = self._stock.in_group("repeat") & (len(self._batch.interests.weights) > 0)

    def add_first_of(self, shelves: Iterable[Shelf]) -> None:
        """Add the first of these `shelves` that can be filled, if the page has room."""
        for shelf in shelves:
            if self.is_full or self.add(shelf):
                return

    def add_those_due(self, due: list[tuple[float, Shelf]]) -> list[tuple[float, Shelf]]:
        """Try each shelf that stands beside a number of shelves which the page has reached. Returns the others."""
        later = []
        for count, shelf in due:
            if len(self.shelves) >= count:
                self.add(shelf)
            else:
                later.append((count, shelf))
        return later

    def add(self, shelf: Shelf) -> bool:
        """Add a `shelf` if the page has room, its heading is new, and it can be filled. Returns whether it was."""
        heading = shelf.name.text.casefold()
        if self.is_full or heading in self._said:
            return False
        is_wanted = self._is_own if isinstance(shelf, OwnShelf) else ~self._is_own
        places = self._admitted(shelf, shelf.choose(self._stock, self._is_free & is_wanted))
        if places is None:
            return False
        self._is_free[places] = False
        self._said.add(heading)
        self.shelves.append(shelf)
        self._slots.append(self._slots_of(shelf, places))
        return True

    def explained(self) -> HomePage:
        """With the ids, titles and reasons of an answer."""
        notes = list(self._rules.notes)
        if not self.is_full:
            notes.append(f"Only {len(self.shelves)} of the {self.query.rows} rows could be filled.")
        (answer,) = explain(results_of(self._batch, [Slots.joined(self._slots)], {0: notes}))

        items = iter(answer.items)
        shown = []
        for shelf in self.shelves:
            ranked = [
                structs.replace(shelf.reasoned(next(items)), rank=rank) for rank in range(1, self.query.per_row + 1)
            ]
            shown.append(Row(shelf.name.text, shelf.kind, ranked, shelf.name.parts))
        return HomePage(
            answer.user, shown, answer.interests, answer.fallback, answer.notes, answer.bundle, answer.degraded
        )

    @property
    def _depth(self) -> int:
        depth = max(self._batch.snapshot.bundle.plan.depth, self.query.rows * self.query.per_row)
        return _SPARE * depth if self.query.max_per else depth

    def _admitted(self, shelf: Shelf, places: np.ndarray) -> np.ndarray | None:
        """The first `per_row` of these `places` that the heading and the caps allow, or None if there are fewer.

        They then count towards the caps.
        """
        per_row = self.query.per_row
        if len(places) < per_row:
            return None
        caps_before = self._rules.caps.copy()
        repeats_before = self._repeat_count
        admitted = list(islice(self._within_caps(self._true_of(shelf, places)), per_row))
        if len(admitted) == per_row:
            return np.array(admitted)
        self._rules.caps = caps_before
        self._repeat_count = repeats_before
        return None

    def _true_of(self, shelf: Shelf, places: np.ndarray) -> Iterator[np.ndarray]:
        """Those `places` of which the heading is true, a few at a time, since that may take reading."""
        for start in range(0, len(places), self.query.per_row):
            some = places[start : start + self.query.per_row]
            truths = shelf.is_true_of(self._batch, self._stock.rows[some])
            yield some if truths is None else some[truths]

    def _within_caps(self, parts: Iterable[np.ndarray]) -> Iterator[int]:
        """The places in these `parts` that the caps allow. Each is counted as it is given."""
        caps = self._rules.caps
        rank = len(self.shelves) * self.query.per_row + 1
        for places in parts:
            if not self.query.max_per and not self._own_rows:
                yield from places.tolist()
                continue
            rows = self._stock.rows[places]
            for place, row, values in zip(places.tolist(), rows.tolist(), caps.values_of(rows), strict=True):
                is_own = row in self._own_rows
                if is_own and self._repeat_count + 1 > (self.query.max_repeats or 0) * rank + 1e-9:
                    continue
                if caps.admit(values):
                    self._repeat_count += is_own
                    rank += 1
                    yield place

    def _slots_of(self, shelf: Shelf, places: np.ndarray) -> Slots:
        """An item stands under its shelf's interest, unless there is none or only its owner can list it."""
        scored = self._stock.scored
        owners = scored.owners[places]
        scores = scored.scores[places]
        if scored.leanings.shape[1]:
            if shelf.interest is not None:
                owners[:] = shelf.interest
            (of_interests,) = (owners < scored.leanings.shape[1]).nonzero()
            scores[of_interests] += scored.leanings[places[of_interests], owners[of_interests]]
        return Slots(self._stock.rows[places], scores, owners, scored.followed[places])


def _fill_from_history(page: _Shelving, batch: Batch) -> None:
    """Own items first, then a shelf for each interest, and the trending items. Second shelves fill what is left."""
    bundle = batch.snapshot.bundle
    query = page.query
    behind = Behind.of(batch)
    by_interest = headings.interest_shelves(batch, behind, query.per_row)
    heaviest = list(islice(by_interest, query.rows))
    recent = headings.recent_shelves(batch, behind, query.rows - len(heaviest))
    pool = page.candidates()
    page.stock(pool, [*(shelf for shelves in heaviest for shelf in shelves[:_PROPOSING]), *recent])

    # Each of these is tried once the page has so many shelves.
    due: list[tuple[float, Shelf]] = []
    fillers: list[Shelf] = []
    if "repeat" in pool.claims:
        due.append((_shelves_before_repeats(query), headings.again_shelf(bundle)))
        fillers.append(headings.VIEWED)
    if "trending" in pool.claims:
        fillers.insert(0, headings.TRENDING)
        if query.rows >= _FEWEST_WITH_TRENDING:
            due.append((query.rows - 1, headings.TRENDING))
    # Each interest's other shelves take turns, those named for an item first.
    for turn in zip_longest(*(sorted(shelves, key=_names_a_trait) for shelves in heaviest)):
        fillers += filter(None, turn)

    for choices in chain(heaviest, by_interest, ([shelf] for shelf in fillers + recent)):
        due = page.add_those_due(due)
        if page.is_full:
            return
        page.add_first_of(choices)
    page.add_those_due(due)


def _fill_without_history(page: _Shelving, batch: Batch) -> None:
    """The trending or the popular items, and then shelves for what those have in common."""
    bundle = batch.snapshot.bundle
    query = page.query
    pool = page.candidates()
    leaders = page.most_popular()
    general = headings.general_shelves(bundle, leaders, query.rows, query.per_row)
    page.stock(pool, general, leaders)
    if bundle.plan.trending:
        page.add(headings.TRENDING)
    for shelf in [headings.POPULAR, *general]:
        page.add(shelf)


def _names_a_trait(shelf: Shelf) -> bool:
    return shelf.kind == "interest"


def _shelves_before_repeats(query: RowsQuery) -> float:
    """How many shelves must come before one of the user's own items, for `max_repeats` to hold in every prefix."""
    if query.max_repeats is None:
        return 0
    return math.ceil(1 / query.max_repeats - 1 - 1e-9) if query.max_repeats > 1e-6 else math.inf
