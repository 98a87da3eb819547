"""The vectors that items get from their features alone, through the item network in a bundle's folder.

An item's *features* are what the model can read of it without any events: its traits, its text, or a vector that the
user gave. The *item network* is the part of the model that turns them into a vector.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from retrieval.model import formats
from retrieval.model.bundle import Bundle
from retrieval.model.catalogue import Catalogue
from retrieval.model.networks import open_session
from retrieval.model.spec import FeatureKind
from retrieval.support.progress import Advance, unwatched
from retrieval.text import TextEncoder

# A neighbour counts `exp(cosine / _TEMPERATURE)`, and one of the same subtopic as if its cosine were larger.
_TEMPERATURE = 0.1
_SAME_SUBTOPIC = 0.2
_AT_ONCE = 256


@dataclass(frozen=True)
class Describer:
    """Gives new items their vectors, through the text encoder and the item network in a bundle's `folder`.

    It opens those files when it is first used, and keeps them.
    """

    folder: Path
    kind: FeatureKind
    """What the features are made from."""
    threads: int = 1
    """How many threads ONNX Runtime may use. With 0, it chooses."""

    def features(self, items: Catalogue, advance: Advance = unwatched) -> np.ndarray | None:
        """Encode the `items` as `[items, width]`. None for a model that was fitted on the user's own vectors."""
        return None if self._encoder is None else self._encoder.encode(items, advance)

    def vectors(self, features: np.ndarray) -> np.ndarray:
        """Run the item network on these `features`, `[items, width]`, and return a vector for each item."""
        parts = (features[start : start + _AT_ONCE] for start in range(0, len(features), _AT_ONCE))
        return np.concatenate([self._session.run(None, {"features": part})[0] for part in parts])

    def placed(self, grown: Bundle, rows: np.ndarray, features: np.ndarray) -> np.ndarray:
        """Return the vectors to index for the new items at these `rows`, from their `features` and with their lift.

        The catalogue of the `grown` bundle must have the items already.
        """
        assert grown.intake is not None
        # The bundle's `intake` has how many items it was trained on, and how many features an item has.
        vectors = with_borrowed(grown, rows, self.vectors(features), grown.intake.trained, grown.intake.width)
        vectors[:, -1] += grown.intake.lift  # The last column is the bias. Without one, the lift is 0.
        return vectors

    @cached_property
    def _encoder(self) -> TextEncoder | None:
        return formats.load_text_encoder(self.folder, self.kind)

    @cached_property
    def _session(self) -> Any:
        return open_session(formats.network_file(self.folder, "items"), "cpu", self.threads)


def with_borrowed(bundle: Bundle, rows: np.ndarray, vectors: np.ndarray, trained: int, width: int) -> np.ndarray:
    """Add to new items' `vectors` an estimate of the learned part that they lack, borrowed from similar items.

    It changes the vectors only under HieRec's preset `default`. A vector opens with `width` columns of unit features,
    and the rest are learned. The item at each of the `rows` gains a weighted mean of how its neighbours' learned
    columns differ from the mean item's. Its neighbours are the other items of its topic, among the first `trained`.
    """
    taxonomy = bundle.catalogue.taxonomy
    vectors = vectors.copy()
    if taxonomy is None or not bundle.spec.hierarchical or bundle.spec.preset != "default":
        return vectors
    known = bundle.index.vectors[:trained]
    mean = known[:, width:].mean(axis=0)
    for topic in np.unique(taxonomy.topics[rows]):
        peers = np.flatnonzero(taxonomy.topics[:trained] == topic)
        if len(peers) < 2:  # The one peer might be the item itself, which would leave it no neighbour.
            continue
        features = known[peers, :width]
        learned = known[peers, width:] - mean
        places = np.flatnonzero(taxonomy.topics[rows] == topic)
        for batch in np.split(places, range(_AT_ONCE, len(places), _AT_ONCE)):
            likeness = vectors[batch, :width] @ features.T
            likeness[taxonomy.subtopics[rows[batch], None] == taxonomy.subtopics[peers]] += _SAME_SUBTOPIC
            shares = np.exp(likeness / _TEMPERATURE)  # [batch, peers]
            shares[rows[batch, None] == peers] = 0  # An item is not its own neighbour.
            vectors[batch, width:] += shares @ learned / shares.sum(axis=1, keepdims=True)
    return vectors
