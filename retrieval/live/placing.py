"""Giving a new item a vector: first from its own fields, and then from the other items that its first users had.

The vector from its fields alone is its *prior*. One user's other items, summed up by `context_of`, are a *context*.
A *lift* is added to a new item's bias, so that it is recommended about as often as it should be.

A *map* is a matrix that turns the mean context of an item's first users into its vector. One is learned from the
trained items for each *level*, which is a count of users in `LEVELS`. A vector's last number is its *bias*, if the
model has one. A `Row` is an item's title, attributes and given vector as texts.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np

from retrieval.errors import ArtifactError
from retrieval.live import pace
from retrieval.live.items import Items
from retrieval.live.naming import Naming, Row
from retrieval.live.regression import AROUND, LEVELS, Learned, context_of, learn_maps, with_prior
from retrieval.live.user_events import place
from retrieval.model.bundle import Bundle
from retrieval.model.formats import BUNDLE
from retrieval.model.item_network import Describer
from retrieval.store.backend import Event
from retrieval.store.rows import numbers_in
from retrieval.tables.names import TOPIC

Survey: TypeAlias = Callable[[np.ndarray, Sequence[np.ndarray], Sequence[float], bool], list[float]]
"""A function that measures lifts by running sample queries, as `Engine.fair_lifts` does.

It takes the rows of trained items that stand in for new ones, several tables of vectors for those items, how many times
as often as the average item each table's are to be listed, and whether they are scored with their traits. It returns a
lift for each table.
"""

# A prior from text or a given vector weighs as much as this many users. The weight of one from traits is learned.
_PRIOR_WEIGHT = 2.0


class Placer:
    """Gives vectors to the items that a `bundle` lacks. Threads can share it."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        # What the model reads of a new item: a `given` vector, the `sentences` or `words` of its title, or its
        # `traits`. None if it reads nothing.
        self._features = None if bundle.intake is None else bundle.intake.features
        # The maps before and after their lifts are added, each cached by whether they also take a prior from traits.
        self._learned: dict[bool, Learned] = {}
        self._maps: dict[bool, np.ndarray] = {}

    @property
    def cost_of_prior(self) -> float:
        """The cost of computing one item's prior, in `pace`'s units of work."""
        return pace.ENCODING if self._features == "sentences" else pace.UPDATE

    def warm(self, survey: Survey) -> None:
        """Do now what the first new item, and the first event on one, would otherwise wait for."""
        self._lifted_maps(survey, by_traits=False)
        if self._features == "traits":
            self._lifted_maps(survey, by_traits=True)
        # One made-up item goes through the item network, so that it is loaded.
        if self._features == "given":
            assert self._bundle.intake is not None
            self._describer.vectors(np.ones((1, self._bundle.intake.width), np.float32))
        elif self._features is not None:
            features = self._describer.features(Naming(self._bundle.catalogue).described({"": Row("a", {}, None)}))
            assert features is not None
            self._describer.vectors(features)

    def is_an_item(self, row: Row) -> bool:
        """Whether these fields show that an unknown id is really a new item, and no mistyped id.

        A title, a vector or a kind such as a category shows it, and so does an id that comes with no attributes at all.
        A price or a level of stock alone does not, since that is likelier meant for an item that exists.
        """
        if row.title or row.vector or not row.attributes:
            return True
        names = [name for name, text in row.attributes.items() if text]
        return any(name in self._kinds for name in names) or bool(TOPIC.matches(names))

    def what_is_read(self, naming: Naming, row: Row) -> object:
        """The part of an item's fields on which its prior depends. A `branch` is its topic and subtopic."""
        if self._features == "given":
            return row.vector, naming.branch(row)
        if self._features == "sentences":
            return row.title, naming.branch(row)
        return row

    def priors(self, items: Items, rows: Mapping[str, Row]) -> dict[str, np.ndarray]:
        """The vectors that their fields alone give these new items, for those whose fields the model can read."""
        intake = self._bundle.intake
        if intake is None:
            return {}
        features: np.ndarray | None
        if intake.features == "given":
            vectors = {item: numbers_in(row.vector) for item, row in rows.items()}
            ids = [item for item in rows if len(vectors[item]) == intake.width]
            features = np.array([vectors[item] for item in ids], np.float32)
        else:
            ids = [item for item, row in rows.items() if row.title or (row.attributes and intake.features == "traits")]
            described = items.edits.naming.described({item: rows[item] for item in ids})
            features = self._describer.features(described) if ids else None
        if features is None or not ids:
            return {}
        priors = self._describer.placed(items.bundle, items.rows_of(ids), features)
        return {item: prior for item, prior in zip(ids, priors, strict=True) if np.isfinite(prior).all()}

    def context(self, owner: int, event: Event, recorded: Sequence[Event]) -> np.ndarray | None:
        """The context of an `event`, from the known items that its user had by its arrival. None if they had none.

        `owner` is the user's row in the bundle, or -1, and `recorded` has their events in the store.
        """
        histories = self._bundle.histories
        items, times, types = histories.events(owner) if owner >= 0 else np.empty((3, 0), int)
        # A context's vector is the mean of `AROUND` events at most, so only that many of the last to arrive are taken.
        earlier = [other for other in recorded if other.number < event.number and other.time <= event.time][-AROUND:]
        if earlier:
            placed = place(self._bundle, earlier, np.full(len(earlier), owner))
            placed = placed.take((placed.items >= 0) & ~placed.in_bundle)
            items = np.append(items, placed.items)
            times = np.append(times, placed.times)
            types = np.append(types, placed.types)
        liked = types < histories.first_negative
        if not liked.any():
            return None
        # Without times, the distance is the number of events back from the last one.
        distances = np.abs(times[liked] - event.time) if histories.timed else np.arange(liked.sum())[::-1]
        return context_of(self._bundle, items[liked], distances)

    def vector(self, prior: np.ndarray | None, contexts: Sequence[np.ndarray], survey: Survey) -> np.ndarray:
        """An item's vector, from its `prior` and the contexts of its first users.

        An item of which nothing is known is the average one, which few lists are deep enough to reach.
        """
        contexts = contexts[: LEVELS[-1]]
        if not contexts:
            return self._average if prior is None else prior
        users = len(contexts)
        context = np.mean(contexts, axis=0)
        # Each level's map has a share in the result, which is interpolated on the log of the count of users.
        shares = [np.interp(np.log(users), np.log(LEVELS), peak) for peak in np.eye(len(LEVELS))]
        if prior is not None and self._features == "traits":
            return shares @ (with_prior(context, prior) @ self._lifted_maps(survey, by_traits=True))
        from_users = shares @ (context @ self._lifted_maps(survey, by_traits=False))
        if prior is None:
            return from_users
        return (users * from_users + _PRIOR_WEIGHT * prior) / (users + _PRIOR_WEIGHT)

    def _lifted_maps(self, survey: Survey, by_traits: bool) -> np.ndarray:
        """`[levels, context, vector]`: the maps from a context to a vector, with their lifts.

        The maps that are `by_traits` take an item's prior too, as `with_prior` joins it to the context.
        """
        if by_traits not in self._learned:  # Kept apart, since a survey through a server may fail and be tried again.
            self._learned[by_traits] = learn_maps(self._bundle, self._describer if by_traits else None)
        if by_traits not in self._maps:
            learned = self._learned[by_traits]
            maps = learned.maps.copy()
            has_bias = maps.shape[2] > self._bundle.spec.dim
            if learned.tables and has_bias:
                have_traits = by_traits or self._features != "traits"
                lifts = survey(learned.rows, learned.tables, learned.rates, have_traits)
                maps[:, -1, -1] += lifts  # A context's last number is the constant 1, and a vector's is its bias.
            self._maps[by_traits] = maps
        return self._maps[by_traits]

    @cached_property
    def _kinds(self) -> set[str | None]:
        """The attributes of text that the model has learned from, such as a category or a brand."""
        traits = self._bundle.traits
        fields = [] if traits is None else traits.encoder.fields
        names = {field.attribute for field in fields if field.form == "values" and not _are_numbers(field.labels)}
        return names | {self._bundle.catalogue.columns.topic}

    @cached_property
    def _describer(self) -> Describer:
        """The bundle's item network, which turns an item's features into a vector. It is read from the folder."""
        folder = self._bundle.folder
        if folder is None or self._features is None or BUNDLE.identity(folder) != self._bundle.id:
            raise ArtifactError(f"The bundle at {folder} has been replaced. Load it again.")
        return Describer(folder, self._features)

    @cached_property
    def _average(self) -> np.ndarray:
        """The mean vector of the bundle's items, from an even sample of up to 10,000."""
        vectors = self._bundle.index.vectors
        return vectors[:: len(vectors) // 10_000 + 1].mean(axis=0)


def _are_numbers(labels: Sequence[str]) -> bool:
    """Whether an attribute's labels all end in a digit, as `stock 5` does. That is taken to mean numbers."""
    return all(label[-1].isdigit() for label in labels)
