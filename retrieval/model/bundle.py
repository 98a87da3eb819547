"""A bundle: all that serving has from training. It never changes."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from msgspec import structs

from retrieval.index import Index
from retrieval.model.catalogue import Catalogue, Histories, ItemSet
from retrieval.model.spec import Intake, ScoringPlan, Spec
from retrieval.signals import NO_SIGNALS, Counts, Signals


@dataclass(frozen=True)
class Bundle:
    spec: Spec
    plan: ScoringPlan
    catalogue: Catalogue
    histories: Histories
    popularity: np.ndarray
    index: Index
    signals: Signals = NO_SIGNALS
    intake: Intake | None = None
    """None for a model of learned ids alone."""
    id: str = ""
    folder: Path | None = None
    """Where it was loaded from."""
    counted: Counts | None = None
    """Another bundle's `counts`, which serve for this one too if they are of the same histories."""

    def without_ranker(self) -> Self:
        return replace(self, plan=structs.replace(self.plan, ranker=None))

    def with_items(self, **parts: Any) -> Self:
        """With another `catalogue`, `index` or `signals` for the same rows. What has been counted is shared."""
        return replace(self, **parts, counted=self.counts)

    @cached_property
    def counts(self) -> Counts:
        """Of its histories."""
        shared = self.counted
        is_same = shared is not None and shared.histories is self.histories and shared.popularity is self.popularity
        if shared is not None and is_same and shared.ranker is self.plan.ranker:
            return shared
        return Counts(self.histories, self.popularity, self.plan.ranker)

    @cached_property
    def everything(self) -> ItemSet:
        """All its items."""
        return ItemSet.of_mask(np.arange(len(self.popularity)) < len(self.catalogue))

    @cached_property
    def ranker_gains(self) -> np.ndarray:
        """In the order of `Ranker.signals`."""
        ranker = self.plan.ranker
        assert ranker is not None
        repeats = self.counts.repeats
        return np.array([ranker.gains.get(name, 0.0) for name in ranker.signals(repeats.types if repeats else 1)])

    def plain_vectors(self, rows: np.ndarray) -> np.ndarray:
        """The items' vectors as the model gives them, without the lift of new ones."""
        vectors = self.index.vectors[rows]
        if self.intake is not None:
            vectors[rows >= self.intake.trained, -1] -= self.intake.lift
        return vectors
