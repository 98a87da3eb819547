"""A bundle with more items laid over its own.

Items are added by this one module, whether they come through the store, `add-items` or an export.

A *new* item is one that the bundle lacks. It gets one of the spare rows, the *room*, that follow the bundle's own in
each table. A `Row` is an item's title, attributes and vector as texts. A *taxonomy* has each item's topic and subtopic
as codes, for a model that needs them, and a *branch* is the names of one topic and subtopic.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from retrieval.index import ExactIndex, GrownIndex, SpareRows
from retrieval.kernels import read_only
from retrieval.live.edits import Edits, Touched
from retrieval.live.naming import Row
from retrieval.model.bundle import Bundle
from retrieval.model.catalogue import Branch, ItemSet, Lists, Taxonomy, Texts
from retrieval.store.backend import Change

# The fewest spare rows that are made at once. Making room counts the bundle's histories again, so it is done seldom.
_LEAST_ROOM = 4096


@dataclass(frozen=True)
class _Room:
    """Spare rows for this many new items, in each of a bundle's tables that describe items."""

    base: Bundle
    size: int

    @cached_property
    def traits(self) -> SpareRows:
        assert self.base.traits is not None
        return SpareRows(self.base.traits.codes, self.size)

    @cached_property
    def subtopics(self) -> SpareRows:
        return SpareRows(self._taxonomy.subtopics, self.size)

    @cached_property
    def topics(self) -> SpareRows:
        return SpareRows(self._taxonomy.topics, self.size)

    def taxonomy(self, subtopics: np.ndarray, topics: np.ndarray) -> Taxonomy:
        """The bundle's taxonomy, with these codes of subtopics and topics for the new items."""
        return replace(self._widened, subtopics=self.subtopics.table(subtopics), topics=self.topics.table(topics))

    def codes_of(self, branch: Branch) -> tuple[int, int]:
        """The codes of a branch's subtopic and topic. An unknown name gets a nameless code that `_widened` adds."""
        subtopics, topics = self._codes
        topic_name, _ = branch
        nameless_topic = len(topics)
        topic = topics.get(topic_name, nameless_topic)
        nameless_subtopic = len(subtopics) + topic
        return subtopics.get(branch, nameless_subtopic), topic

    @property
    def _taxonomy(self) -> Taxonomy:
        assert self.base.catalogue.taxonomy is not None
        return self.base.catalogue.taxonomy

    @cached_property
    def _codes(self) -> tuple[dict[Branch, int], dict[str | None, int]]:
        """The code of each of the bundle's subtopics by its branch, and that of each topic by its name."""
        taxonomy = self._taxonomy
        branches = zip(taxonomy.topic_names.take(taxonomy.parents), taxonomy.subtopic_names.take(), strict=True)
        subtopics = {branch: code for code, branch in enumerate(branches)}
        return subtopics, {name: code for code, name in enumerate(taxonomy.topic_names.take())}

    @cached_property
    def _widened(self) -> Taxonomy:
        """The taxonomy with a nameless topic, and a nameless subtopic in each topic, for names that are new.

        Its lists of members gain no item, since the index keeps the lists of the new items.
        """
        base = self._taxonomy
        topic_count = len(base.topic_names) + 1
        # Repeating the last offset gives each nameless subtopic an empty list of items.
        members = Lists(np.pad(base.members.offsets, (0, topic_count), "edge"), base.members.values)
        return replace(
            base,
            subtopic_names=Texts.of(base.subtopic_names.take() + [None] * topic_count),
            topic_names=Texts.of([*base.topic_names.take(), None]),
            # The items of each subtopic, and the topic of each.
            outline=(members, np.append(base.parents, np.arange(topic_count, dtype=np.int32))),
        )


@dataclass(frozen=True)
class Items:
    """The bundle `base`, with updated and new items laid over it.

    It never changes: each method gives another, which shares all that has stayed the same.
    """

    base: Bundle
    edits: Edits
    """The ids, titles and attributes that updates have laid over the base's catalogue."""
    bundle: Bundle
    """What queries read. Once there is a new item, its arrays have rows to spare."""
    listed: ItemSet
    """The rows that may be recommended, unless they are withdrawn."""
    room: _Room

    @classmethod
    def of(cls, base: Bundle) -> "Items":
        """The items of a bundle that has had no update yet."""
        return cls(base, Edits.of(base.catalogue), base, base.everything, _Room(base, 0))

    def needs_room(self, updates: Sequence[Change]) -> bool:
        """Whether these updates add more items than there are spare rows."""
        unknown = self.bundle.catalogue.ids.find([update.key for update in updates]) < 0
        return len(self.edits.rows) + int(unknown.sum()) > self.room.size

    def with_room(self, more: int) -> "Items":
        """These items, in a bundle that has spare rows for at least `more` further ones."""
        base = self.base
        # Twice the room that is needed now, so that it need not soon be made again.
        room = _Room(base, max(2 * (len(self.edits.rows) + more), _LEAST_ROOM))
        size = len(base.catalogue) + room.size
        index = GrownIndex.over(base.index, room.size)
        if isinstance(self.bundle.index, GrownIndex):
            added = self.bundle.index.added
            index = index.with_vectors(index.first + np.arange(len(added)), added)
        # No text has changed. The view only grows to the new size.
        catalogue = self.edits.view(size, self.bundle.catalogue, Touched({}, {}))
        catalogue = replace(catalogue, taxonomy=self.bundle.catalogue.taxonomy)
        bundle = replace(
            self.bundle, catalogue=catalogue, index=index, popularity=np.pad(base.popularity, (0, room.size))
        )
        return Items(base, self.edits, bundle, self.listed.widened(size), room)

    def with_updates(self, updates: Sequence[Change]) -> tuple["Items", dict[str, Row]]:
        """The items with the texts of these updates, and the fields of the new items among them.

        There must be room for the new items. They have yet to be `described`, and given vectors.
        """
        return self._with_edits(*self.edits.with_updates(updates))

    def with_fields(self, items: Mapping[str, Row]) -> tuple["Items", dict[str, Row]]:
        """The items after giving each id in `items` its fields, and the fields of the new items among them.

        There must be room for the new items. They have yet to be `described`, and given vectors.
        """
        return self._with_edits(*self.edits.with_fields(items))

    def _with_edits(self, edits: Edits, touched: Touched) -> tuple["Items", dict[str, Row]]:
        before = self.bundle.catalogue
        row_count = len(self.bundle.popularity)  # It includes the spare rows.
        catalogue = replace(edits.view(row_count, before, touched), taxonomy=before.taxonomy)
        return replace(self, edits=edits, bundle=self.bundle.with_items(catalogue=catalogue)), touched.new_items

    def described(self, new_items: Mapping[str, Row], traits: np.ndarray | None) -> "Items":
        """The items, with the topics of these new ones filled in, and their `traits` if the model has any."""
        bundle = self.bundle
        places = self.rows_of(list(new_items)) - len(self.base.catalogue)
        taxonomy = bundle.catalogue.taxonomy
        if taxonomy is not None:
            codes = np.array([self.room.codes_of(self.edits.naming.branch(row)) for row in new_items.values()])
            subtopic_codes = codes[:, 0]
            topic_codes = codes[:, 1]
            subtopics = self._added(taxonomy.subtopics, places, subtopic_codes)
            topics = self._added(taxonomy.topics, places, topic_codes)
            bundle = bundle.with_items(
                catalogue=replace(bundle.catalogue, taxonomy=self.room.taxonomy(subtopics, topics))
            )
        if traits is not None and bundle.traits is not None:
            table = self.room.traits.table(self._added(bundle.traits.codes, places, traits))
            bundle = bundle.with_items(traits=replace(bundle.traits, codes=table))
        return replace(self, bundle=bundle)

    def with_vectors(self, ids: Sequence[str], vectors: np.ndarray, listed: np.ndarray) -> "Items":
        """The items, with these vectors for the new ones `ids`. Those in the mask `listed` may be recommended."""
        assert isinstance(self.bundle.index, GrownIndex)
        rows = self.rows_of(ids)
        bundle = self.bundle.with_items(index=self.bundle.index.with_vectors(rows, vectors))
        return replace(self, bundle=bundle, listed=self.listed.setting(rows, listed))

    def rows_of(self, ids: Sequence[str]) -> np.ndarray:
        """The catalogue rows of the new items with these ids."""
        return np.array([self.edits.rows[item] for item in ids], np.int64)

    def settled(self, new: Sequence[str]) -> Bundle:
        """The bundle, copied into arrays of its own, with only the `new` items after the base's. Its index is exact."""
        rows = np.append(np.arange(len(self.base.catalogue)), self.rows_of(new))
        traits = self.bundle.traits
        if traits is not None:
            traits = replace(traits, codes=read_only(traits.codes[rows]))
        return replace(
            self.base,
            catalogue=self.edits.settled(new),
            index=ExactIndex(self.bundle.index.vectors[rows]),
            popularity=self.bundle.popularity[rows],
            traits=traits,
        )

    def _added(self, table: np.ndarray, places: np.ndarray, values: np.ndarray) -> np.ndarray:
        """A copy of the table's rows for all the new items, with these values at these places among them."""
        first = len(self.base.catalogue)
        added = np.zeros((len(self.edits.rows), *table.shape[1:]), table.dtype)
        earlier = table[first : first + len(added)]
        added[: len(earlier)] = earlier
        added[places] = values
        return added
