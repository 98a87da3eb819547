"""Where a new item stands: first by what describes it, and then by what its first users had beside it."""

import logging
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from retrieval.bundle import Bundle
from retrieval.describing import Describer
from retrieval.errors import ArtifactError, PolyrecError
from retrieval.formats import BUNDLE
from retrieval.live.items import Items, Row
from retrieval.live.recorded import Placed, place
from retrieval.store.backend import Stored
from retrieval.store.rows import numbers_in

Survey: TypeAlias = Callable[[np.ndarray, Sequence[np.ndarray], Sequence[float]], list[float]]
"""As `Engine.fair_lifts`."""

_LOG = logging.getLogger(__name__)
# A map from contexts to a vector is learned for each of these counts of users. Later users move an item no more.
_LEVELS = (1, 2, 4, 8, 16)
# A context is this many of a user's events, the nearest in time.
_AROUND = 50
# Text or a given vector weighs as much as this many users. What traits weigh is learned with the maps.
_DESCRIPTION = 2.0
# An item that n users have chosen is shown this many times as often as the trained ones that at least n have chosen.
_BOOST = 2.0
_SAMPLE, _FEWEST_TO_LEARN, _MOST_UNKNOWN = 1500, 30, 100_000


class _Learned(NamedTuple):
    """`maps` is `[levels, context, vector]`, before any lift. The rest is what a `Survey` takes to find those."""

    maps: np.ndarray
    rows: np.ndarray
    tables: list[np.ndarray]
    rates: list[float]


class Choices:
    """The first users of each item that the bundle lacks, which may be added after its events."""

    def __init__(self) -> None:
        self.unplaced: dict[int, Stored] = {}
        """The events on new items whose contexts have yet to be found."""
        self.contexts: dict[str, dict[int, np.ndarray]] = {}
        self._firsts: dict[str, dict[str, Stored]] = {}

    def add(self, bundle: Bundle, events: Sequence[Stored], placed: Placed, new: Container[str]) -> None:
        lacking = (placed.items < 0) | (placed.items >= len(bundle.catalogue))
        for at in np.flatnonzero(lacking & (placed.types >= 0) & (placed.types < bundle.histories.liked)).tolist():
            number, user, item, _, _ = event = events[at]
            if item in new or item in self._firsts or len(self._firsts) < _MOST_UNKNOWN:
                firsts = self._firsts.setdefault(item, {})
                # Twice as many, since some users have had nothing else.
                if len(firsts) < 2 * _LEVELS[-1] and firsts.setdefault(user, event) is event and item in new:
                    self.unplaced[number] = event

    def earlier(self, items: Iterable[str]) -> list[Stored]:
        return [event for item in items for event in self._firsts.get(item, {}).values()]

    def want(self, items: Iterable[str]) -> None:
        """These have just been added, or changed."""
        self.unplaced |= {event[0]: event for event in self.earlier(own for own in items if own not in self.contexts)}

    def take(self, contexts: Mapping[Stored, np.ndarray | None]) -> list[str]:
        """Returns the items that have to move."""
        for (number, _, item, _, _), context in contexts.items():
            if context is not None:
                self.contexts.setdefault(item, {})[number] = context
        return list({event[2] for event, context in contexts.items() if context is not None})

    def done(self, events: Iterable[Stored]) -> None:
        for event in events:
            self.unplaced.pop(event[0], None)


class Placer:
    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._described: dict[str, tuple[object, np.ndarray | None]] = {}
        self._learned: dict[bool, _Learned] = {}
        self._maps: dict[bool, np.ndarray] = {}

    def context(self, owner: int, event: Stored, recorded: Sequence[Stored]) -> np.ndarray | None:
        """What a user had when an event arrived. None if that was nothing that the model knows."""
        histories = self._bundle.histories
        own: Sequence[np.ndarray] = histories.events(owner) if owner >= 0 else (np.empty(0, int),) * 3
        if earlier := [other for other in recorded if other[0] < event[0]][-_AROUND:]:
            *placed, counted = place(self._bundle, earlier, np.full(len(earlier), owner))
            own = tuple(np.append(old, new[counted]) for old, new in zip(own, placed, strict=True))
        items, times = (part[own[2] < histories.liked] for part in own[:2])
        distances = np.abs(times - event[3]) if histories.timed else np.arange(len(items))[::-1]
        return _context(self._bundle, items, distances) if len(items) else None

    def vectors(
        self, items: Items, ids: Sequence[str], contexts: Mapping[str, Mapping[int, np.ndarray]], survey: Survey
    ) -> np.ndarray:
        """An item of which nothing is known is the average one, which few lists are deep enough to reach."""
        priors = self._priors(items, ids)
        vectors = np.array([self._average if prior is None else prior for prior in priors])
        for vector, item, prior in zip(vectors, ids, priors, strict=True):
            if own := [context for _, context in sorted(contexts.get(item, {}).items())[: _LEVELS[-1]]]:
                vector[:] = self._moved(prior, np.mean(own, axis=0), len(own), survey)
        return vectors

    def _moved(self, prior: np.ndarray | None, context: np.ndarray, users: int, survey: Survey) -> np.ndarray:
        """An item's vector, from the mean context of this many users."""
        shares = [np.interp(np.log(users), np.log(_LEVELS), peak) for peak in np.eye(len(_LEVELS))]
        if prior is not None and self._by_traits:
            return shares @ (_with_prior(context, prior) @ self._lifted(survey, by_traits=True))
        chosen = shares @ (context @ self._lifted(survey, by_traits=False))
        return chosen if prior is None else (users * chosen + _DESCRIPTION * prior) / (users + _DESCRIPTION)

    @property
    def _by_traits(self) -> bool:
        return self._bundle.intake is not None and self._bundle.intake.features == "traits"

    def _lifted(self, survey: Survey, by_traits: bool) -> np.ndarray:
        if by_traits not in self._learned:  # Kept apart, since a survey through a server may fail and be tried again.
            self._learned[by_traits] = _learn_maps(self._bundle, self._describer if by_traits else None)
        if by_traits not in self._maps:
            maps, rows, tables, rates = self._learned[by_traits]
            if tables and maps.shape[2] > self._bundle.spec.dim:
                maps[:, -1, -1] += survey(rows, tables, rates)
            self._maps[by_traits] = maps
        return self._maps[by_traits]

    def knows(self, item: str) -> bool:
        """Whether its fields have given it a vector."""
        return self._described.get(item, (None, None))[1] is not None

    def _priors(self, items: Items, ids: Sequence[str]) -> list[np.ndarray | None]:
        """What their fields say, if anything. An item is described again only if what the model reads has changed."""
        if (intake := self._bundle.intake) is None:
            return [None] * len(ids)
        rows, naming = {item: items.edits.new[item] for item in ids}, items.edits.naming
        reads = {"given": "vector", "sentences": "title"}.get(intake.features)
        keys = {item: (getattr(row, reads), naming.branch(row)) if reads else row for item, row in rows.items()}
        if stale := [item for item in ids if self._described.get(item, (None,))[0] != keys[item]]:
            found = self._describe(items, {item: rows[item] for item in stale})
            self._described.update({item: (keys[item], found.get(item)) for item in stale})
        return [self._described[item][1] for item in ids]

    def _describe(self, items: Items, rows: Mapping[str, Row]) -> dict[str, np.ndarray]:
        intake = self._bundle.intake
        assert intake is not None
        features: np.ndarray
        try:
            if intake.features == "given":
                given = {item: own for item, row in rows.items() if len(own := numbers_in(row.vector)) == intake.width}
                ids, features = list(given), np.array(list(given.values()), np.float32)
            else:
                ids = [i for i, row in rows.items() if row.title or (row.attributes and intake.features == "traits")]
                described = items.edits.naming.described(ids, [rows[item] for item in ids])
                found = self._describer.features(described) if ids else None
                features = np.empty(0) if found is None else found
            if not len(features):
                return {}
            places = np.array([items.edits.rows[item] for item in ids])
            return dict(zip(ids, self._describer.placed(items.bundle, places, features), strict=True))
        except PolyrecError as error:
            _LOG.warning("New items are placed by their events alone. %s", error)
            return {}

    @cached_property
    def _describer(self) -> Describer:
        folder, intake = self._bundle.folder, self._bundle.intake
        if folder is None or intake is None or BUNDLE.identity(folder) != self._bundle.id:
            raise ArtifactError(f"The bundle at {folder} has been replaced. Load it again.")
        return Describer(folder, intake.features)

    @cached_property
    def _average(self) -> np.ndarray:
        vectors = self._bundle.index.vectors
        return vectors[:: len(vectors) // 10_000 + 1].mean(axis=0)


def _context(bundle: Bundle, items: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """The mean vector of the nearest events, the log of the history's length, and 1."""
    nearest = items[np.argsort(distances, kind="stable")[:_AROUND]]
    return np.append(bundle.index.vectors[nearest].mean(axis=0), [np.log(len(items)), 1]).astype(np.float32)


def _with_prior(context: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """A prior's bias is left out, as it is only a lift."""
    return np.concatenate([context[..., :-1], prior[..., :-1], context[..., -1:]], axis=-1)


def _learn_maps(bundle: Bundle, describer: Describer | None) -> _Learned:
    """Regressions of trained vectors on the mean context of so many of their users, and on what their traits say."""
    (rows, contexts), dim, width = _sample(bundle), bundle.spec.dim, bundle.index.vectors.shape[1]
    maps, tables, rates = np.zeros((len(_LEVELS), width + 2 + dim * bool(describer), width)), [], []
    if len(rows) < 2:
        maps[:, :width] = np.eye(width)
        return _Learned(maps, rows, [], [])
    traits = bundle.signals.traits
    priors = describer.vectors(traits.of_rows(rows)) if describer and traits else None
    for own, level in zip(maps, _LEVELS, strict=True):
        chosen = np.flatnonzero([len(some) >= level for some in contexts])
        chosen = chosen if len(chosen) >= _FEWEST_TO_LEARN else np.arange(len(rows))
        given = np.array([np.mean(contexts[at][:level], axis=0, dtype=float) for at in chosen])
        wanted = bundle.index.vectors[rows[chosen]].astype(float)
        if priors is not None:
            given, own[width + 1 : -1, :dim] = _with_prior(given, priors[chosen]), np.eye(dim)
        x, y = (given - given.mean(axis=0))[:, :-1], wanted - wanted.mean(axis=0)
        # A ridge regression, drawn towards the prior plus a multiple of the context.
        own[range(dim), range(dim)] = (x[:, :dim] * (y - x @ own[:-1])[:, :dim]).sum() / max(
            (x[:, :dim] ** 2).sum(), 1e-12
        )
        penalty = np.diag((x**2).mean(axis=0) * dim + 1e-9)
        own[:-1] += np.linalg.solve(x.T @ x + penalty, x.T @ (y - x @ own[:-1]))
        own[-1] = wanted.mean(axis=0) - given.mean(axis=0) @ own
        tables.append(np.resize(given @ own, (len(rows), width)).astype(np.float32))
        rates.append(_BOOST * float(bundle.popularity[rows[chosen]].mean() / bundle.popularity[rows].mean()))
    return _Learned(maps, rows, tables, rates)


def _sample(bundle: Bundle) -> tuple[np.ndarray, list[list[np.ndarray]]]:
    """Some trained rows, each with the contexts of a few of its events."""
    histories, random = bundle.histories.accepted(), np.random.default_rng(0)
    found = {
        row: list[np.ndarray]() for row in random.permutation(np.flatnonzero(bundle.popularity))[:_SAMPLE].tolist()
    }
    for event in random.permutation(np.flatnonzero(np.isin(histories.items, list(found)))).tolist():
        if len(own := found[item := histories.items.item(event)]) < _LEVELS[-1]:
            user = int(histories.offsets.searchsorted(event, "right")) - 1
            (items, times), at = histories[user], event - histories.offsets[user]
            distances = np.abs(times - times[at] if histories.timed else np.arange(len(items)) - at)
            if (others := items != item).any():
                own.append(_context(bundle, items[others], distances[others]))
    return np.array([row for row, own in found.items() if own], int), list(filter(None, found.values()))
