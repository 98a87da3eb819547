"""Items' features from their text, without encoding again what an earlier run has."""

import numpy as np

from retrieval.model.catalogue import Catalogue
from retrieval.support.progress import Advance
from retrieval.text import SentenceEncoder, TextEncoder
from training.data.dataset import Dataset


def encode_titles(
    text: TextEncoder, catalogue: Catalogue, earlier: Dataset | None, advance: Advance
) -> tuple[np.ndarray, int]:
    """`[items, width]`, and how many of the rows are `earlier`'s."""
    if (
        earlier is None
        or earlier.features is None
        or not (isinstance(text, SentenceEncoder) and text.is_like(earlier.text))
    ):
        return text.encode(catalogue, advance), 0
    places = {title: row for row, title in enumerate(earlier.catalogue.titles.take())}
    rows = np.array([places.get(title, -1) for title in catalogue.titles.take()])
    features, new = earlier.features[rows], np.flatnonzero(rows < 0)
    if len(new):
        features[new] = text.encode(catalogue.subset(new), advance)
    return features, len(rows) - len(new)
