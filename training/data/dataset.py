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
    """The items, the users' histories, and whatever else was read or encoded for a fit."""

    catalogue: Catalogue
    histories: Histories
    features: np.ndarray | None = None
    """`[items, width]`: given vectors, or what `text` made of the items."""
    text: TextEncoder | None = None
    """The encoder that made the `features` from the items' titles or traits. It is None for given vectors."""
    impressions: Impressions | None = None
    """What users were shown and clicked, if the log is in MIND's format."""
    token_vectors: dict[str, TokenVectors] = field(default_factory=dict)
    """Where the embeddings of `words` and `entities` start."""
    reading: Reading | None = None
    """The account of what was read, which `inspect` prints."""
    traits: Traits | None = None
    """The item attributes that the model learns from, once a fit has chosen them."""
    kept: Kept | None = None
    """The store's events that the log lacks, and its item updates. The run keeps them, so the store can be pruned."""
    origin: dict[str, Any] | None = None
    """Where the log and the items were read from, and how. See `Source.origin`."""

    @property
    def feature_kind(self) -> FeatureKind | None:
        """Where the `features` came from, or None if there are none."""
        if self.features is None:
            return None
        return "given" if self.text is None else self.text.kind

    def with_traits(self, traits: Traits | None) -> "Dataset":
        """Return the dataset with these `traits`. They also become its features, unless it has others."""
        if traits is None or self.features is not None or not traits.weights.any():
            return replace(self, traits=traits)
        return replace(self, traits=traits, features=traits.codes, text=traits.encoder)

    def profile(self, by_time: bool = False) -> Profile:
        """Summarise the log for choosing settings.

        Args:
            by_time: Whether validation holds out the log's last stretch. The typical history is then measured before
                that stretch, on the users who come back in it.
        """
        histories = self.histories
        owners = histories.owners()
        is_counted = histories.firsts()  # Each user's first event with each item.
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
            token_widths={name: pretrained.vectors.shape[1] for name, pretrained in self.token_vectors.items()},
        )

    def arrays(self) -> list[np.ndarray]:
        """Return the arrays that a fit depends on. A checkpoint is resumed only if they are the same."""
        histories = self.histories
        catalogue = self.catalogue
        arrays = [histories.offsets, histories.items, histories.times, histories.types]
        if histories.event_types is not None:
            arrays.append(np.array([histories.event_types.targets, histories.event_types.negatives]))
        if self.features is not None:
            arrays.append(self.features)
        arrays.append(catalogue.titles.data)
        arrays += [texts.data for texts in catalogue.attributes.values()]
        if catalogue.taxonomy is not None:
            arrays += [catalogue.taxonomy.subtopics, catalogue.taxonomy.topics]
        if self.impressions is not None:
            for lists in (self.impressions.histories, self.impressions.candidates, self.impressions.clicks):
                if lists:
                    arrays += [lists.offsets, lists.values]
            arrays.append(self.impressions.times)
        if histories.people is not None:
            arrays += [histories.people.ids.values, histories.people.codes]
        arrays += [pretrained.vectors for pretrained in self.token_vectors.values()]
        return arrays
