"""A bundle: all that serving has from training. It never changes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from msgspec import structs

from retrieval.index import Index
from retrieval.model.activity import Activity
from retrieval.model.catalogue import Catalogue, Histories, ItemSet
from retrieval.model.counts import Counts
from retrieval.model.labels import Labels
from retrieval.model.plan import Gains, ScoringPlan
from retrieval.model.spec import Intake, Spec
from retrieval.model.traits import Traits
from retrieval.signals import SIGNALS
from retrieval.signals.followers import Followers
from retrieval.signals.network import Network
from retrieval.signals.protocol import Signal


@dataclass(frozen=True)
class Bundle:
    """A fitted model as it is served, without its networks: its items, histories, index and counted signals."""

    spec: Spec
    """What its networks take."""
    plan: ScoringPlan
    """The gains, and the other constants that turn interests into a list."""
    catalogue: Catalogue
    histories: Histories
    popularity: np.ndarray
    """How many users had each item. It has a 0 for each *spare row*, which is kept for an item yet to be added."""
    index: Index
    """The items' vectors, and the search among them."""
    traits: Traits | None = None
    """The items' traits. None if they have none."""
    stored: Mapping[str, Signal] = field(default_factory=dict)
    """By name, the signals that the fit has counted."""
    intake: Intake | None = None
    """How it takes in new items. None for a model that knows items only by their learned ids."""
    id: str = ""
    """The digest of its folder's content. It is empty for a bundle that was not loaded from one."""
    folder: Path | None = None
    """Where it was loaded from."""
    counted_for: "Bundle | None" = None
    """A bundle whose `counts` serve for this one too, as long as the two have the same events."""

    def with_items(self, **parts: Any) -> Self:
        """A copy with another `catalogue`, `index` or `traits` for the same rows. It shares what has been counted."""
        return replace(self, **parts, counted_for=self._counter)

    def with_gains(self, gains: Gains, **changes: Any) -> Self:
        """A copy with other `gains`, and any other `changes` to its plan. It shares what has been counted."""
        return replace(self, plan=structs.replace(self.plan, gains=gains, **changes), counted_for=self._counter)

    @cached_property
    def counts(self) -> Counts:
        """What is counted from the bundle's histories, such as the order of popularity and when the log ends."""
        return Counts(self.histories, self.popularity) if self._counter is self else self._counter.counts

    @cached_property
    def labels(self) -> Labels | None:
        """What its traits are called in names and headings, if it has any."""
        if self._counter is not self:
            return self._counter.labels
        return None if self.traits is None else Labels(self.traits, self.catalogue, self.counts.by_popularity)

    @cached_property
    def activity(self) -> Activity:
        """How active its users will be, for an audience."""
        if self._counter is not self:
            return self._counter.activity
        return Activity.learn(self.histories, self.counts.clock.end if self.histories.timed else 0, self.plan.horizon)

    @cached_property
    def signals(self) -> dict[str, Signal]:
        """By name, the signals that are part of the bundle's score. A signal without a gain is never even counted.

        The network is always among them, and so is a signal whose gains are fixed in its code and not learned.
        """
        used = self.plan.gains.signals
        kinds = [kind for kind in SIGNALS if kind is Network or kind.fixed_gains or kind.name in used]
        counted = {kind.name: self.signal(kind) for kind in kinds}
        return {name: signal for name, signal in counted.items() if signal is not None}

    @cached_property
    def followers(self) -> Followers | None:
        """The signal `followers`, if it is part of the bundle's score."""
        followers = self.signals.get(Followers.name)
        return followers if isinstance(followers, Followers) else None

    def signal(self, kind: type[Signal]) -> Signal | None:
        """The state of this kind of signal at the end of the log, whether or not it has a gain."""
        if kind.stored_as is not None:  # The fit has counted and saved this kind.
            return self.stored.get(kind.name)
        if kind.name not in self.counts.signals:
            self.counts.signals[kind.name] = kind.count(self)
        return self.counts.signals[kind.name]

    @cached_property
    def gain_tables(self) -> dict[str, np.ndarray]:
        """By name, each signal's gains as `[cases, columns]`. `_gain_table` lists the three cases."""
        return {name: _gain_table(signal, self.plan.gains) for name, signal in self.signals.items()}

    @cached_property
    def is_live(self) -> bool:
        """Whether its scores depend on everyone's recorded events."""
        return any(signal.is_live for signal in self.signals.values())

    @cached_property
    def everything(self) -> ItemSet:
        """The set of all the catalogue's items. It leaves out any spare rows, which are kept for new items."""
        return ItemSet.of_mask(np.arange(len(self.popularity)) < len(self.catalogue))

    @cached_property
    def has_newcomers(self) -> bool:
        """Whether it has rows after those of the items that it was trained on."""
        return self.intake is not None and len(self.popularity) > self.intake.trained

    def plain_vectors(self, rows: np.ndarray) -> np.ndarray:
        """The items' vectors as the model gives them, without the lift that new ones have in the index."""
        vectors = self.index.take(rows)
        if self.has_newcomers and self.intake is not None:
            is_new = rows >= self.intake.trained
            vectors[is_new, -1] -= self.intake.lift  # The last column is the bias.
        return vectors

    @property
    def _counter(self) -> "Bundle":
        """The bundle that holds this one's counts."""
        other = self.counted_for
        if other is None:
            return self
        has_same_events = other.histories is self.histories and other.popularity is self.popularity
        is_counted_alike = (other.plan.counting, other.plan.trending) == (self.plan.counting, self.plan.trending)
        return other if has_same_events and is_counted_alike and other.stored is self.stored else self


def _gain_table(signal: Signal, gains: Gains) -> np.ndarray:
    """`[cases, columns]`: a signal's gains for a usual item, for a user's own item, and for a user without a history.

    That is the order of `USUAL`, `OWN` and `NO_HISTORY` in `kernels.sums`.
    """
    if signal.fixed_gains is not None:
        fixed = [signal.fixed_gains[column] for column in signal.columns]
        return np.array([fixed, fixed, fixed], np.float32)
    names = [f"{signal.name}.{column}" for column in signal.columns]
    usual = [gains.usual.get(name, 0) for name in names]
    own_item = [gains.usual.get(name, 0) + gains.own.get(name, 0) for name in names]
    no_history = [gains.no_history.get(name, 0) for name in names]
    return np.array([usual, own_item, no_history], np.float32)
