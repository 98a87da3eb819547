"""What a new item takes over from the trained items that are like it, in HieRec's preset `default`."""

import numpy as np

from retrieval.storage.bundle import Bundle

# A neighbour counts `exp(cosine / _TEMPERATURE)`, and one of the same subtopic as if its cosine were larger.
_TEMPERATURE = 0.1
_SAME_SUBTOPIC = 0.2
_AT_ONCE = 256


def with_borrowed(bundle: Bundle, rows: np.ndarray, vectors: np.ndarray, trained: int, width: int) -> np.ndarray:
    """The `vectors` that features alone give these catalogue rows, plus how their neighbours differ from the mean.

    A vector opens with `width` columns of unit features, and the rest are learned. The neighbours are the other
    items of the same topic, among the first `trained`.
    """
    taxonomy, vectors = bundle.catalogue.taxonomy, vectors.copy()
    if taxonomy is None or not bundle.spec.hierarchical or bundle.spec.preset != "default":
        return vectors
    known = bundle.index.vectors[:trained]
    mean = known[:, width:].mean(axis=0)
    for topic in np.unique(taxonomy.topics[rows]):
        peers = np.flatnonzero(taxonomy.topics[:trained] == topic)
        if len(peers) < 2:
            continue
        features, learned = known[peers, :width], known[peers, width:] - mean
        places = np.flatnonzero(taxonomy.topics[rows] == topic)
        for some in np.split(places, range(_AT_ONCE, len(places), _AT_ONCE)):
            likeness = vectors[some, :width] @ features.T
            likeness[taxonomy.subtopics[rows[some], None] == taxonomy.subtopics[peers]] += _SAME_SUBTOPIC
            shares = np.exp(likeness / _TEMPERATURE) * (rows[some, None] != peers)
            vectors[some, width:] += shares @ learned / shares.sum(axis=1, keepdims=True)
    return vectors
