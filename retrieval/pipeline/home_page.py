"""A home page: one query's candidates, scored as for a list, and put on shelves under headings.

The shelves that come of the user's history are filled first. If they are too few, those that need no history follow.

A *shelf* is a row of the page, since a *row* here is an item's place in the catalogue. The *stock* is the scored
candidates from which shelves are filled, and a *place* is a position in it. The batch has one query, so a 0 that is
given for a query is that one's number.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, islice, zip_longest
from typing import NamedTuple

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
# A page of at least this many shelves keeps one of them for the trending items.
_FEWEST_WITH_TRENDING = 3


def home_page(batch: Batch) -> HomePage:
    """Make the home page for a `batch` of one `RowsQuery`."""
    page = _Shelving(batch)
    has_history = len(batch.histories.items.values) > 0
    if has_history:
        _fill_from_history(page, batch)
    if not page.is_full:
        _fill_without_history(page, batch)
    return page.explained()


class _Due(NamedTuple):
    """A shelf that is to be tried once the page has reached some length."""

    shelves_before: float
    shelf: Shelf


class _Shelving:
    """The page of the one query of a `batch`, as it grows a whole shelf at a time."""

    def __init__(self, batch: Batch) -> None:
        history = batch.histories.each[0]
        assert isinstance(history.query, RowsQuery)
        self.query = history.query
        self.shelves: list[Shelf] = []
        self._batch = batch
        # The items of each of the `shelves`.
        self._slots: list[Slots] = []
        self._eligible = Filter.of(batch.snapshot, batch.histories)
        # The query's boosts and its caps, which count the items of all the shelves together.
        self._rules = Page(batch.snapshot, history, self._eligible.sets[0])
        # The headings so far, with their case folded.
        self._headings: set[str] = set()
        # The items that count towards `max_repeats`.
        self._own_rows = set() if self.query.max_repeats is None else set(history.items.tolist())
        self._repeat_count = 0

    @property
    def is_full(self) -> bool:
        return len(self.shelves) >= self.query.rows

    def candidates(self) -> Pool:
        """Return the candidates that the signals propose, among the items that are not yet on the page."""
        if self._slots:
            shelved = np.concatenate([slots.rows for slots in self._slots])
            self._eligible = self._eligible.without(Lists.of([shelved]))
            self._eligible.sets[0] = self._rules.caps.narrowed(self._eligible.sets[0])
        depths = np.array([self._depth])
        return find_candidates(self._batch, self._eligible, depths, {0: self._rules})

    def most_popular(self) -> np.ndarray:
        """The rows of the most popular items, in that order, that were eligible at the last call of `candidates`."""
        by_popularity = self._batch.snapshot.bundle.counts.by_popularity
        return kernels.leading(self._eligible.gate(0), 0, by_popularity, self._depth)

    def stock(self, pool: Pool, shelves: Iterable[Shelf], *more: np.ndarray) -> None:
        """Score a `pool`, what these `shelves` propose, and any `more` rows. Shelves are then filled from those."""
        gate = self._eligible.gate(0)
        proposals = [shelf.propose(self._batch, gate, self.query.per_row) for shelf in shelves]
        all_rows = np.concatenate([pool.rows.values, *proposals, *more])
        offsets, distinct_rows = kernels.by_query(all_rows, 1)  # For the query 0, a pair is just its row.
        rows = Lists(offsets, distinct_rows)
        scored = score(self._batch, Pool(rows, pool.claims), {0: self._rules})
        self._stock = Stock(self._batch, scored, self.query.per_row)
        # By place, whether the candidate is on no shelf yet.
        self._is_free = np.ones(len(rows.values), bool)
        # By place, whether the candidate is one of the user's own items. Without a history, every candidate has the
        # owner 0, which would pass for a group.
        has_interests = len(self._batch.interests.weights) > 0
        self._is_own = self._stock.in_group("repeat") & has_interests

    def add_first_of(self, shelves: Iterable[Shelf]) -> None:
        """Add the first of these `shelves` that can be filled, if the page has room."""
        for shelf in shelves:
            if self.is_full or self.add(shelf):
                return

    def add_those_due(self, waiting: list[_Due]) -> list[_Due]:
        """Try each of the `waiting` shelves whose turn has come. Returns the others."""
        still_waiting = []
        for due in waiting:
            if len(self.shelves) >= due.shelves_before:
                self.add(due.shelf)
            else:
                still_waiting.append(due)
        return still_waiting

    def add(self, shelf: Shelf) -> bool:
        """Add a `shelf` if the page has room, its heading is new, and it can be filled. Returns whether it was."""
        heading = shelf.name.text.casefold()
        if self.is_full or heading in self._headings:
            return False
        is_wanted = self._is_own if isinstance(shelf, OwnShelf) else ~self._is_own
        best_first = shelf.choose(self._stock, self._is_free & is_wanted)
        places = self._admitted(shelf, best_first)
        if places is None:
            return False
        self._is_free[places] = False
        self._headings.add(heading)
        self.shelves.append(shelf)
        self._slots.append(self._slots_of(shelf, places))
        return True

    def explained(self) -> HomePage:
        """Return the finished page, with its items' ids, titles and reasons."""
        notes = list(self._rules.notes)
        if not self.is_full:
            notes.append(f"Only {len(self.shelves)} of the {self.query.rows} rows could be filled.")
        # The shelves are explained end to end, as one list.
        results = results_of(self._batch, [Slots.joined(self._slots)], notes={0: notes})
        (answer,) = explain(results)

        per_row = self.query.per_row
        rows = []
        for number, shelf in enumerate(self.shelves):
            items = answer.items[number * per_row : (number + 1) * per_row]
            ranked = [structs.replace(shelf.reasoned(item), rank=rank) for rank, item in enumerate(items, 1)]
            rows.append(Row(heading=shelf.name.text, kind=shelf.kind, items=ranked, name_parts=shelf.name.parts))
        return HomePage(
            user=answer.user,
            rows=rows,
            interests=answer.interests,
            fallback=answer.fallback,
            notes=answer.notes,
            bundle=answer.bundle,
            degraded=answer.degraded,
        )

    @property
    def _depth(self) -> int:
        """The length of list for which candidates are fetched."""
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
        true_to_heading = self._true_of(shelf, places)
        admitted = list(islice(self._within_caps(true_to_heading), per_row))
        if len(admitted) == per_row:
            return np.array(admitted)
        self._rules.caps = caps_before
        self._repeat_count = repeats_before
        return None

    def _true_of(self, shelf: Shelf, places: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the `places` of whose items the heading is true, a few at a time, since texts may have to be read."""
        for start in range(0, len(places), self.query.per_row):
            some = places[start : start + self.query.per_row]
            truths = shelf.is_true_of(self._batch, self._stock.rows[some])
            yield some if truths is None else some[truths]

    def _within_caps(self, parts: Iterable[np.ndarray]) -> Iterator[int]:
        """Yield the places in these `parts` that the caps allow. Each counts towards the caps as it is yielded."""
        caps = self._rules.caps
        rank = len(self.shelves) * self.query.per_row + 1
        for places in parts:
            if not self.query.max_per and not self._own_rows:  # A shortcut: no cap can forbid anything.
                yield from places.tolist()
                continue
            rows = self._stock.rows[places]
            for place, row, values in zip(places.tolist(), rows.tolist(), caps.values_of(rows), strict=True):
                is_own = row in self._own_rows
                if is_own and not self._has_room_for_repeat(rank):
                    continue
                if not caps.admit(values):
                    continue
                if is_own:
                    self._repeat_count += 1
                rank += 1
                yield place

    def _has_room_for_repeat(self, rank: int) -> bool:
        """Whether `max_repeats` allows another of the user's own items at this `rank` of the whole page."""
        repeats_allowed = (self.query.max_repeats or 0) * rank + 1e-9  # The 1e-9 allows for rounding.
        return self._repeat_count + 1 <= repeats_allowed

    def _slots_of(self, shelf: Shelf, places: np.ndarray) -> Slots:
        """The slots of the candidates at these `places` on a `shelf`.

        Each item is listed under the shelf's interest, and its score includes its leaning towards that. It keeps its
        own owner if the shelf has no interest, or if the model lets only an item's owner list it.
        """
        scored = self._stock.scored
        owners = scored.owners[places]
        scores = scored.scores[places]
        if scored.has_leanings:
            interest_count = scored.leanings.shape[1]
            if shelf.interest is not None:
                owners[:] = shelf.interest
            # The owners past the interests are groups, towards which an item has no leaning.
            (of_interests,) = (owners < interest_count).nonzero()
            scores[of_interests] += scored.leanings[places[of_interests], owners[of_interests]]
        return Slots(self._stock.rows[places], scores, owners, scored.followed[places])


def _fill_from_history(page: _Shelving, batch: Batch) -> None:
    """Add the user's own items, a shelf for each interest, and the trending items. Second shelves fill what is left."""
    query = page.query
    # The items of the history that are in each interest.
    behind = Behind.of(batch)
    # For each interest, heaviest first, this yields the shelves that could stand for it. It makes them on demand.
    by_interest = headings.interest_shelves(batch, behind, query.per_row)
    heaviest = list(islice(by_interest, query.rows))
    recent = headings.recent_shelves(batch, behind, query.rows - len(heaviest))
    pool = page.candidates()
    proposing = [shelf for shelves in heaviest for shelf in shelves[:_PROPOSING]]
    page.stock(pool, proposing + recent)

    waiting = _due_shelves(batch, query, pool)
    fillers = [[shelf] for shelf in _fillers(pool, heaviest) + recent]
    # `by_interest` goes on from where `heaviest` ended.
    for choices in chain(heaviest, by_interest, fillers):
        waiting = page.add_those_due(waiting)
        if page.is_full:
            return
        page.add_first_of(choices)
    page.add_those_due(waiting)


def _due_shelves(batch: Batch, query: RowsQuery, pool: Pool) -> list[_Due]:
    """Return the shelves with a place of their own: the user's items as early as allowed, the trending ones last."""
    due = []
    if "repeat" in pool.claims:
        due.append(_Due(_shelves_before_repeats(query), headings.again_shelf(batch.snapshot.bundle)))
    if "trending" in pool.claims and query.rows >= _FEWEST_WITH_TRENDING:
        due.append(_Due(query.rows - 1, headings.TRENDING))
    return due


def _fillers(pool: Pool, heaviest: list[list[Shelf]]) -> list[Shelf]:
    """Return the shelves to try once each interest has had one. `heaviest` has the shelves of each interest."""
    fillers: list[Shelf] = []
    if "trending" in pool.claims:
        fillers.append(headings.TRENDING)
    if "repeat" in pool.claims:
        fillers.append(headings.VIEWED)
    # Each interest's other shelves take turns, those named for an item first.
    queues = [sorted(shelves, key=_names_a_trait) for shelves in heaviest]
    for turn in zip_longest(*queues):
        fillers += [shelf for shelf in turn if shelf is not None]
    return fillers


def _fill_without_history(page: _Shelving, batch: Batch) -> None:
    """Add shelves of the trending or the popular items, and then shelves for what the popular ones have in common."""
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
    """How many shelves must precede a shelf of the user's own items, for `max_repeats` to hold in every prefix."""
    if query.max_repeats is None:
        return 0
    # After n other shelves, the share of repeats is 1 / (n + 1). The 1e-9 allows for rounding, and at a share of about
    # 0 the shelf is never due.
    return math.ceil(1 / query.max_repeats - 1 - 1e-9) if query.max_repeats > 1e-6 else math.inf
