"""Everything that a model learns from."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from retrieval.model.catalogue import Catalogue, Histories
from retrieval.model.spec import FeatureKind
from retrieval.model.traits import Traits
from retrieval.tables.behaviors import Impressions
from retrieval.text import TextEncoder
from training.data.kept import Kept
from training.data.source import Reading
from training.data.splits import last_stretch
from training.data.token_vectors import TokenVectors
from training.settings import Profile


@dataclass(frozen=True)
class Dataset:
    catalogue: Catalogue
    histories: Histories
    features: np.ndarray | None = None
    """`[items, width]`: given vectors, or what `text` made of the items."""
    text: TextEncoder | None = None
    impressions: Impressions | None = None
    token_vectors: dict[str, TokenVectors] = field(default_factory=dict)
    """Where the embeddings of `words` and `entities` start."""
    reading: Reading | None = None
    traits: Traits | None = None
    """A fit chooses them."""
    kept: Kept | None = None
    """What the run is to keep of the store."""
    origin: dict[str, Any] | None = None
    """Where the log and the items were read from, and how. See `Source.origin`."""

    @property
    def feature_kind(self) -> FeatureKind | None:
        return None if self.features is None else "given" if self.text is None else self.text.kind

    def with_traits(self, traits: Traits | None) -> "Dataset":
        """They become the features, unless there are others."""
        if traits is None or self.features is not None or not traits.weights.any():
            return replace(self, traits=traits)
        return replace(self, traits=traits, features=traits.codes, text=traits.encoder)

    def profile(self, by_time: bool = False) -> Profile:
        """What the settings go by. For a hold-out `by_time`, the typical history is that of the users who come back."""
        histories = self.histories
        owners = histories.owners()
        is_counted = histories.firsts()
        start = last_stretch(histories.times) if by_time else None
        if start is not None:
            is_returning = np.bincount(owners[histories.times >= start], minlength=len(histories)) > 0
            is_of_past = is_counted & is_returning[owners] & (histories.times < start)
            is_counted = is_of_past if is_of_past.any() else is_counted
        counts = np.bincount(owners[is_counted])
        clicks = None if self.impressions is None else self.impressions.clicks
        return Profile(
            typical_history=float(np.median(counts[counts > 0])),
            items=len(self.catalogue),
            examples=len(self.histories.items) if clicks is None else int(clicks.values.sum()),
            impressions=clicks is not None,
            token_widths={name: given.vectors.shape[1] for name, given in self.token_vectors.items()},
        )

    def arrays(self) -> list[np.ndarray]:
        """What a fit depends on."""
        histories, taxonomy, shown = self.histories, self.catalogue.taxonomy, self.impressions
        arrays = [histories.offsets, histories.items, histories.times, histories.types]
        arrays += [] if (known := histories.event_types) is None else [np.array([known.targets, known.negatives])]
        arrays += [] if self.features is None else [self.features]
        arrays += [texts.data for texts in (self.catalogue.titles, *self.catalogue.attributes.values())]
        arrays += [] if taxonomy is None else [taxonomy.subtopics, taxonomy.topics]
        for lists in filter(None, [] if shown is None else [shown.histories, shown.candidates, shown.clicks]):
            arrays += [lists.offsets, lists.values]
        arrays += [] if shown is None else [shown.times]
        arrays += [] if histories.people is None else [histories.people.ids.values, histories.people.codes]
        return arrays + [given.vectors for given in self.token_vectors.values()]
