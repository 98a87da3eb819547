"""A bundle: everything that serving needs, in one folder that never changes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Literal, Self

import numpy as np
from msgspec import Struct

from retrieval.query import Order
from retrieval.search.index import ItemIndex
from retrieval.signals.clock import Clock
from retrieval.signals.learned import NO_SIGNALS, Signals
from retrieval.signals.repeats import Repeats
from retrieval.signals.trends import Trends
from retrieval.storage.arrays import load_arrays, save_arrays
from retrieval.storage.blend import Blend
from retrieval.storage.catalogue import Catalogue
from retrieval.storage.folders import FolderFormat
from retrieval.storage.histories import Histories
from retrieval.wire import Step

BUNDLE = FolderFormat("bundle", version=1, made_by="retrieval-export")
ITEM_GRAPH = "items.onnx"

FeatureKind = Literal["given", "sentences", "words"]

_HIERARCHY_INPUTS = {
    "encoder": ("vectors", "subtopics"),
    "clustering": ("subtopics", "topics"),
    "weights": ("contexts", "membership", "levels", "subtopics", "topics"),
    "retrieve": ("interests", "weights", "offsets", "membership", "levels", "subtopics", "topics", "ages"),
}


class Spec(Struct, frozen=True, kw_only=True):
    """What the Python steps must know about a model."""

    model: str
    preset: str
    window: int
    """How many of the newest events the encoder reads."""
    interests: int
    """The most that a query gets unless it asks for more."""
    dim: int
    """The leading columns of an item vector that describe the item. A bias may follow them."""
    cluster_on: Literal["items", "contexts", "subtopics", "topics"]
    masked: bool = False
    """Whether the encoder attends within clusters, which must then be found before it runs."""
    scoring: Literal["mixture", "max", "hierarchy"]
    """How the interests' scores for one item combine into one."""
    order: Order
    typed: bool = False
    """Whether the encoder is told each event's type."""

    @property
    def hierarchical(self) -> bool:
        return self.scoring == "hierarchy"

    def interests_for(self, events: int) -> int:
        """How many interests to look for in a window with this many events."""
        return min(self.interests, math.ceil(1.5 * math.sqrt(events))) if self.scoring == "mixture" else self.interests

    def inputs(self, step: Step) -> tuple[str, ...]:
        """The tensors that a step after lookup reads. For a network, they are in the order of its arguments."""
        return ("types",) * (self.typed and step == "encoder") + self._inputs(step)

    def _inputs(self, step: Step) -> tuple[str, ...]:
        if self.hierarchical:
            return _HIERARCHY_INPUTS[step]
        if step == "clustering":
            return ("groups",) if self.masked else ("contexts" if self.cluster_on == "contexts" else "vectors", "valid")
        if step == "weights":
            return "contexts", "membership", "ages"
        if step == "retrieve":
            return "interests", "weights", "offsets", "membership", "ages"
        if self.preset == "paper":
            return "vectors", "ages", "groups" if self.masked else "valid"
        return "vectors", "ages", "valid", "summary"


class Intake(Struct, frozen=True):
    """How a bundle takes in new items: their features go through `ITEM_GRAPH`."""

    features: FeatureKind
    width: int
    trained: int
    """Rows from this one on were added after training."""
    lift: float
    """What is added to their bias in the index, so that they are retrieved as often as the average item."""


class Contents(Struct, frozen=True):
    """The manifest's account of a bundle. `ef` is None when every search is exact."""

    spec: Spec
    ef: int | None
    checks: dict[str, float]
    intake: Intake | None = None


@dataclass(frozen=True)
class Bundle:
    spec: Spec
    catalogue: Catalogue
    histories: Histories
    popularity: np.ndarray
    index: ItemIndex
    intake: Intake | None = None
    """None for a model of learned ids alone."""
    signals: Signals = NO_SIGNALS
    id: str = ""

    @property
    def blend(self) -> Blend | None:
        return self.signals.blend

    def without_blend(self) -> Self:
        return replace(self, signals=Signals(self.signals.neighbours))

    @cached_property
    def clock(self) -> Clock:
        return Clock.of(self.histories, len(self.catalogue))

    @cached_property
    def repeats(self) -> Repeats | None:
        if self.blend is None or not self.blend.revisits:
            return None
        return Repeats.of(self.histories, len(self.catalogue), self.blend.stretch)

    @property
    def trending(self) -> bool:
        return self.blend is not None and self.blend.half_life is not None

    def trends(self, now: int | None) -> Trends:
        """After the end of the log every item fades alike, so the trends stay as they were."""
        return self._trends(self.clock.end if now is None else min(now, self.clock.end))

    @cached_property
    def _trends(self) -> Callable[[int], Trends]:
        assert self.blend is not None and self.blend.half_life is not None
        given = self.histories.accepted(), self.popularity, self.clock.first_seen, self.blend.half_life
        return lru_cache(4)(partial(Trends.of, *given))

    def plain_vectors(self, rows: np.ndarray) -> np.ndarray:
        """The items' vectors as the model gives them, without the lift of new ones."""
        vectors = self.index.vectors[rows]
        if self.intake is not None:
            vectors[rows >= self.intake.trained, -1] -= self.intake.lift
        return vectors

    def save(self, folder: Path, checks: dict[str, float]) -> Contents:
        """Write into a folder that already holds the graphs, and seal it."""
        self.catalogue.save(folder)
        self.histories.save(folder)
        save_arrays(folder, "items", vectors=self.index.vectors, popularity=self.popularity)
        self.index.save(folder)
        self.signals.save(folder)
        contents = Contents(self.spec, self.index.ef, checks, self.intake)
        BUNDLE.seal(folder, contents)
        return contents

    @classmethod
    def load(cls, folder: Path, *, searchable: bool = True) -> Self:
        """Open a bundle. A process that never searches can leave the hnswlib index on disk."""
        with BUNDLE.reading(folder, Contents) as (identity, contents):
            vectors, popularity = load_arrays(folder, "items", "vectors", "popularity")
            index = ItemIndex.load(folder, vectors, contents.ef if searchable else None)
            stored = Catalogue.load(folder), Histories.load(folder)
            return cls(contents.spec, *stored, popularity, index, contents.intake, Signals.load(folder), identity)
