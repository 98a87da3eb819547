"""Items' features from their text, without encoding again what an earlier run has."""

import numpy as np

from retrieval.model.catalogue import Catalogue
from retrieval.support.progress import Advance
from retrieval.text import SentenceEncoder, TextEncoder
from training.data.dataset import Dataset


def encode_titles(
    text: TextEncoder, catalogue: Catalogue, earlier: Dataset | None, advance: Advance
) -> tuple[np.ndarray, int]:
    """Make the items' features from their titles.

    Args:
        text: The encoder.
        catalogue: The items.
        earlier: An earlier run's dataset. If it has the same sentence model, its vectors are reused by title.
        advance: Is told how many titles are done.

    Returns:
        The features `[items, width]`, and how many of their rows were reused.
    """
    if earlier is None or earlier.features is None:
        return text.encode(catalogue, advance), 0
    if not isinstance(text, SentenceEncoder) or not text.is_like(earlier.text):
        return text.encode(catalogue, advance), 0
    row_of_title = {title: row for row, title in enumerate(earlier.catalogue.titles.take())}
    earlier_rows = np.array([row_of_title.get(title, -1) for title in catalogue.titles.take()])
    # A new title's -1 reads the last row here, which is overwritten below.
    features = earlier.features[earlier_rows]
    new_rows = np.flatnonzero(earlier_rows < 0)
    if len(new_rows):
        features[new_rows] = text.encode(catalogue.subset(new_rows), advance)
    return features, len(earlier_rows) - len(new_rows)
