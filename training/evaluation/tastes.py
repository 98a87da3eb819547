"""Whether lists serve all of a user's tastes. The kinds of items come from the data, so no model is its own judge."""

import numpy as np
from scipy import sparse
from sklearn.cluster import MiniBatchKMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.preprocessing import normalize

from retrieval.model.catalogue import Catalogue, Histories
from retrieval.text import find_fields
from training.data.splits import Split
from training.evaluation.figures import Figures
from training.evaluation.metrics import mean_of, part_of

_KINDS, _FEWEST_KINDS, _MOST_KINDS = 20, 4, 200
# The long tail is all but this share of the items, the most popular.
_HEAD = 0.2


def item_kinds(catalogue: Catalogue, past: Histories) -> sparse.csr_array:
    """`[items, kinds]`, each row summing to 1 or 0: the first attribute that reads as categories, or else audiences."""
    for field in find_fields(catalogue):
        if field.form == "values" and _FEWEST_KINDS <= len(field.labels) <= _MOST_KINDS:
            codes = field.encode(catalogue)
            rows, slots = codes.nonzero()
            shares = 1 / np.bincount(rows)[rows]
            return sparse.csr_array((shares, (rows, codes[rows, slots] - 1)), (len(codes), len(field.labels)))
    firsts = past.select(past.firsts(past.is_target()))
    had = sparse.csr_array((np.ones(len(firsts.items)), (firsts.items, firsts.owners())), (len(catalogue), len(past)))
    rows = np.unique(firsts.items)
    if (count := min(_KINDS, len(rows), len(past))) < _FEWEST_KINDS:
        return sparse.csr_array((len(catalogue), 1))
    places = normalize(TruncatedSVD(count, random_state=0).fit_transform(normalize(had[rows])))
    labels = MiniBatchKMeans(count, n_init=3, random_state=0).fit_predict(places)
    return sparse.csr_array((np.ones(len(rows)), (rows, labels)), (len(catalogue), count))


def taste_figures(lists: dict[str, np.ndarray], split: Split, kinds: sparse.csr_array) -> Figures:
    """Each recommender's calibration and its recall of two parts. A figure that no user has is left out.

    Calibration is the overlap of a list's mix of kinds with its history's. An item of a lesser interest has a kind of
    the history, but not its leading one.
    """
    past, k = split.past.accepted(), next(iter(lists.values())).shape[1]
    mixes = _mixes([past[user][0] for user in split.users], kinds)
    popularity = past.popularity(kinds.shape[0])
    in_tail = popularity.argsort(kind="stable")[::-1].argsort() >= _HEAD * np.count_nonzero(popularity)
    tables = (kinds[own].toarray() for own in split.wanted)
    masks = {
        "lesser_interest": [
            (own @ mix > 0) & (own[:, mix.argmax()] == 0) for own, mix in zip(tables, mixes, strict=True)
        ],
        "long_tail": [in_tail[own] & (popularity[own] > 0) for own in split.wanted],
    }
    figures: Figures = {name: {} for name in lists}
    if (known := mixes.any(axis=1)).any():
        for name, own in lists.items():
            overlaps = np.minimum(_mixes([rows[rows >= 0] for rows in own], kinds), mixes).sum(axis=1)
            figures[name]["calibration"] = mean_of(overlaps[known])
    for part, own_masks in masks.items():
        if any(map(np.any, own_masks)):
            for name, recall in part_of(lists, split.wanted, own_masks).recall.items():
                figures[name][f"{part}_recall@{k}"] = recall
    return figures


def _mixes(lists: list[np.ndarray], kinds: sparse.csr_array) -> np.ndarray:
    """`[lists, kinds]`: the share of each kind."""
    rows, offsets = np.concatenate(lists), np.cumsum([0, *map(len, lists)])
    counts = sparse.csr_array((np.ones(len(rows)), rows, offsets), (len(lists), kinds.shape[0])) @ kinds
    return normalize(counts.toarray(), "l1")
