"""The kinds of row that a home page can have.

In this package a *row* is an item's place in the catalogue, so a row of the page is called a *shelf*. Each kind of
shelf can propose candidates, and picks out those of the scored candidates of which its heading is true.

An item's *affinity* to an interest is its score plus its leaning towards that interest. A *label* is a trait or a
phrase that can head a shelf. An *anchor* is an item that a heading names. A *gate* tells a kernel which rows each query
may be given. A page's batch has one query, whose number is the 0 that is given with a gate.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec import structs

from retrieval.answer import Recommendation
from retrieval.kernels import Gate, leading, read_only
from retrieval.kernels.basics import Array, dot, kernel, slot_of, table_of
from retrieval.kernels.ward import units_of
from retrieval.model.catalogue.edits import EditedTexts
from retrieval.model.labels import Label, Name
from retrieval.pipeline.batch import GROUPS, Batch, Scored
from retrieval.pipeline.calibration import best_among
from retrieval.pipeline.wording import called
from retrieval.signals.protocol import NO_PAIRS

# A shelf proposes this many times as many items as it needs, since others may take some.
_SHORTLIST = 2
# An item's *closeness* to an anchor is their cosine, plus `_FOR_FOLLOWING` times the root of its strength as the
# anchor's follower. It goes with the anchor if that is at least `_LEAST_CLOSENESS`.
_LEAST_CLOSENESS = 0.1
_FOR_FOLLOWING = 2.0
# Beside its affinity, an item's closeness counts this many times, as it does under the option `about`.
_FOR_CLOSENESS = 6.0


@dataclass(frozen=True)
class Stock:
    """The `scored` candidates of the one query of a `batch`. A *place* is a candidate's number among them."""

    batch: Batch
    scored: Scored
    per_row: int
    """How many items a shelf needs."""

    @property
    def rows(self) -> np.ndarray:
        """`[candidates]`: the candidates' rows in the catalogue."""
        return self.scored.rows.values

    def in_group(self, group: str) -> np.ndarray:
        """A mask of the candidates that a list would show under this `group`."""
        # A query numbers its groups after its interests.
        return self.scored.owners == len(self.batch.interests.weights) + GROUPS.index(group)

    def affinities(self, interest: int | None) -> np.ndarray:
        """The candidates' scores under this `interest`, or under all of them."""
        if interest is None or not self.scored.has_leanings:
            return self.scored.scores
        return self.scored.scores + self.scored.leanings[:, interest]

    def best_first(self, places: np.ndarray, interest: int | None) -> np.ndarray:
        """Sort these `places` by their candidates' `affinities` to an `interest`, highest first."""
        return places[(-self.affinities(interest)[places]).argsort(kind="stable")]

    @cached_property
    def units(self) -> np.ndarray:
        """`[candidates, dim]`: the candidates' vectors at unit length."""
        bundle = self.batch.snapshot.bundle
        return units_of(bundle.index.vectors, self.rows, bundle.spec.dim)


@dataclass(frozen=True)
class Shelf:
    """One possible row of a home page. Each subclass says which of the candidates belong under its heading."""

    kind: str
    """The `kind` of the answer's row, such as `interest` or `because`."""
    name: Name
    """The heading, with the attribute or the item that it names."""
    interest: int | None
    """The interest whose affinities order the shelf's items, or None for the overall score."""

    def propose(self, batch: Batch, gate: Gate, per_row: int) -> np.ndarray:
        """The rows of items that suit the shelf and that the `gate` admits, which the signals might not propose."""
        return NO_PAIRS

    def choose(self, stock: Stock, is_free: np.ndarray) -> np.ndarray:
        """The places in the mask `is_free` whose candidates may go on the shelf, best first."""
        raise NotImplementedError

    def is_true_of(self, batch: Batch, rows: np.ndarray) -> list[bool] | None:
        """Whether the heading is true of each of the chosen `rows`, by their texts. None if `choose` was enough."""
        return None

    def reasoned(self, item: Recommendation) -> Recommendation:
        """Return an `item` of this shelf, with the reasons that it has here."""
        return item


@dataclass(frozen=True)
class TraitShelf(Shelf):
    """Items that have a `label`."""

    label: Label

    def propose(self, batch: Batch, gate: Gate, per_row: int) -> np.ndarray:
        count = _SHORTLIST * per_row
        if self.interest is None:
            # A label's items are the most popular first. At most 1000 are looked at for each one that is wanted.
            return leading(gate, 0, read_only(self.label.items[: 1000 * count], np.int64), count)
        vectors = batch.snapshot.bundle.index.vectors
        # Among the label's more popular items, those with the largest inner product with the interest's vector.
        return best_among(self.label.items, batch.interests.vectors, self.interest, vectors, gate, 0, count)

    def choose(self, stock: Stock, is_free: np.ndarray) -> np.ndarray:
        traits = stock.batch.snapshot.bundle.traits
        assert traits is not None
        return stock.best_first(_having(traits.codes, stock.rows, is_free, self.label.code), self.interest)

    def is_true_of(self, batch: Batch, rows: np.ndarray) -> list[bool] | None:
        catalogue = batch.snapshot.bundle.catalogue
        return self.label.is_true_of(catalogue, rows) if self.label.needs_reading(catalogue) else None


@dataclass(frozen=True)
class BranchShelf(Shelf):
    """The items of a `topic` of HieRec's tree, or only those of one `subtopic` in it. Both are codes."""

    topic: int
    subtopic: int | None

    def choose(self, stock: Stock, is_free: np.ndarray) -> np.ndarray:
        taxonomy = stock.batch.snapshot.bundle.catalogue.taxonomy
        assert taxonomy is not None
        if self.subtopic is None:
            in_branch = taxonomy.topics[stock.rows] == self.topic
        else:
            in_branch = taxonomy.subtopics[stock.rows] == self.subtopic
        return stock.best_first(np.flatnonzero(in_branch & is_free), self.interest)

    def is_true_of(self, batch: Batch, rows: np.ndarray) -> list[bool] | None:
        (part,) = self.name.parts
        texts = batch.snapshot.bundle.catalogue.attributes.get(part.attribute or "")
        if not isinstance(texts, EditedTexts):  # Only a change since the fit can have moved an item off the branch.
            return None
        # A cell is the attribute's changed text, or None if it is unchanged. Of several values, the first counts.
        cells = map(texts.edits.get, rows.tolist())
        return [cell is None or part.value in (cell, cell.partition("|")[0].strip()) for cell in cells]


@dataclass(frozen=True)
class AnchorShelf(Shelf):
    """The items that go best with the one in the catalogue's row `anchor`."""

    anchor: int

    def propose(self, batch: Batch, gate: Gate, per_row: int) -> np.ndarray:
        followers, _ = self._followers(batch)
        return leading(gate, 0, followers, _SHORTLIST * per_row)

    def choose(self, stock: Stock, is_free: np.ndarray) -> np.ndarray:
        bundle = stock.batch.snapshot.bundle
        anchor_unit = units_of(bundle.index.vectors, np.array([self.anchor]), bundle.spec.dim)
        if not bundle.plan.gains.of_network:  # The fit gave the network no gain, so cosines do not count.
            anchor_unit[:] = 0
        followers, strengths = self._followers(stock.batch)
        closeness = _closeness(stock.rows, stock.units, anchor_unit, followers, strengths)
        places = np.flatnonzero(is_free & (closeness >= _LEAST_CLOSENESS) & (stock.rows != self.anchor))
        merits = stock.affinities(self.interest)[places] + _FOR_CLOSENESS * closeness[places]
        return places[(-merits).argsort(kind="stable")]

    def reasoned(self, item: Recommendation) -> Recommendation:
        """Name the anchor in an `item`'s reason, since the anchor is why the item is on this shelf.

        If the anchor is from the user's history, it also comes first in `because`.
        """
        (part,) = self.name.parts
        assert part.item is not None
        if item.because[:1] == (part.item,):
            return item
        because = item.because if self.interest is None else (part.item, *item.because[:1])
        return structs.replace(item, because=because, reason=f"goes with {called(part.item, part.title)}")

    def _followers(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """The anchor's followers and their strengths, strongest first."""
        followers = batch.snapshot.bundle.followers
        if followers is None or self.anchor >= len(followers.rows):
            return read_only(NO_PAIRS), np.empty(0, np.float32)
        rows = followers.rows[self.anchor]
        is_follower = rows >= 0
        return read_only(rows[is_follower], np.int64), followers.strengths[self.anchor][is_follower]


@dataclass(frozen=True)
class OwnShelf(Shelf):
    """The user's own items: those that they have had a target event with if `were_targets`, and else the others."""

    were_targets: bool

    def choose(self, stock: Stock, is_free: np.ndarray) -> np.ndarray:
        history = stock.batch.histories.each[0]
        targets = stock.batch.snapshot.bundle.histories.meanings.targets
        places = np.flatnonzero(is_free)
        is_target = np.isin(stock.rows[places], history.items[history.types < targets], kind="table")
        return stock.best_first(places[is_target == self.were_targets], None)


@dataclass(frozen=True)
class TrendingShelf(Shelf):
    """The trending items. For a user without a history the score is the trend, so any candidate will do."""

    def choose(self, stock: Stock, is_free: np.ndarray) -> np.ndarray:
        has_history = len(stock.batch.interests.weights) > 0
        if has_history:
            is_free = is_free & stock.in_group("trending")
        return stock.best_first(np.flatnonzero(is_free), None)


@dataclass(frozen=True)
class PopularShelf(Shelf):
    """The items that the most users have had. Among the first few, the score decides."""

    def choose(self, stock: Stock, is_free: np.ndarray) -> np.ndarray:
        places = np.flatnonzero(is_free)
        has_history = len(stock.batch.interests.weights) > 0
        if not has_history and not stock.batch.snapshot.bundle.plan.trending:
            return stock.best_first(places, None)  # The score is the popularity, and any boosts.
        popularity = stock.batch.snapshot.bundle.popularity[stock.rows[places]]
        by_popularity = places[np.argsort(-popularity, kind="stable")]
        leaders = slice(_SHORTLIST * stock.per_row)
        by_popularity[leaders] = stock.best_first(by_popularity[leaders], None)
        return by_popularity


@kernel
def _having(codes: Array, rows: Array, is_free: Array, trait: int) -> Array:
    """The free places among `rows` whose items have a `trait`.

    `codes` `[items, slots]` has the codes of each item's traits, one to a *slot*, padded with 0.
    """
    places = np.empty(len(rows), np.int64)
    count = 0
    for place, row in enumerate(rows):
        if is_free[place] and row < len(codes):
            for slot in range(codes.shape[1]):
                if codes[row, slot] == trait:
                    places[count] = place
                    count += 1
    return places[:count]


@kernel
def _closeness(rows: Array, units: Array, anchor_unit: Array, followers: Array, strengths: Array) -> Array:
    """`[rows]`: each item's closeness to an anchor, which has these `followers` with these `strengths`."""
    closeness = np.empty(len(rows), np.float32)
    table = table_of(followers)
    for place, row in enumerate(rows):
        closeness[place] = dot(units, place, anchor_unit, 0)
        # The item's place among the followers, by a hash table, or -1.
        rank = table[slot_of(table, followers, row)]
        if rank >= 0:
            closeness[place] += _FOR_FOLLOWING * np.sqrt(strengths[rank])
    return closeness
