"""Whether lists serve all of a user's tastes. The kinds of items come from the data, so no model is its own judge.

A *kind* is a category of items, or where they have none, a cluster of items with like users. A *mix* is each kind's
share of a history or a list. A `Split` has the users' `past`, the `users` who are scored, and the held-out items that
each of them `wanted`.
"""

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

# Items without categories are clustered into at most this many kinds.
_CLUSTERS = 20
# An attribute reads as categories if its number of values lies between these two.
_FEWEST_KINDS = 4
_MOST_KINDS = 200
# The long tail is all but this share of the items, the most popular.
_HEAD = 0.2


def item_kinds(catalogue: Catalogue, past: Histories) -> sparse.csr_array:
    """Sort the items into kinds, by the first attribute that reads as categories, or else by their users in the `past`.

    Returns:
        `[items, kinds]`. An item's row sums to 1, or to 0 if it has no kind.
    """
    for field in find_fields(catalogue):
        if field.form == "values" and _FEWEST_KINDS <= len(field.labels) <= _MOST_KINDS:
            codes = field.encode(catalogue)
            rows, slots = codes.nonzero()
            shares = 1 / np.bincount(rows)[rows]
            kinds = codes[rows, slots] - 1  # Codes start at 1, since 0 is padding.
            return sparse.csr_array((shares, (rows, kinds)), shape=(len(codes), len(field.labels)))
    return _kinds_by_audience(past, len(catalogue))


def taste_figures(lists: dict[str, np.ndarray], split: Split, kinds: sparse.csr_array) -> Figures:
    """Measure each recommender's calibration, and its recall of lesser interests and of the long tail.

    Calibration is the overlap of a list's mix of kinds with its history's. An item of a lesser interest has a kind of
    the history, but not its leading one. A figure that no user has is left out.

    Args:
        lists: Each recommender's lists `[users, k]`, by name.
        split: The users, their past, and the items that they are to find.
        kinds: `[items, kinds]`, from `item_kinds`.
    """
    past = split.past.accepted()
    history_mixes = _mixes([past[user][0] for user in split.users], kinds)
    figures: Figures = {name: {} for name in lists}

    has_mix = history_mixes.any(axis=1)
    if has_mix.any():
        for name, user_lists in lists.items():
            list_mixes = _mixes([rows[rows >= 0] for rows in user_lists], kinds)
            overlaps = np.minimum(list_mixes, history_mixes).sum(axis=1)
            figures[name]["calibration"] = mean_of(overlaps[has_mix])

    k = next(iter(lists.values())).shape[1]
    is_in_tail = _long_tail(past.popularity(kinds.shape[0]))
    masks_by_part = {
        "lesser_interest": [
            _is_of_lesser_interest(kinds[wanted].toarray(), mix)
            for wanted, mix in zip(split.wanted, history_mixes, strict=True)
        ],
        "long_tail": [is_in_tail[wanted] for wanted in split.wanted],
    }
    for part, masks in masks_by_part.items():
        if any(mask.any() for mask in masks):
            for name, recall in part_of(lists, split.wanted, masks).recall.items():
                figures[name][f"{part}_recall@{k}"] = recall
    return figures


def _kinds_by_audience(past: Histories, item_count: int) -> sparse.csr_array:
    """Cluster the items by the users who had them. In a log too small for that, no item has a kind."""
    firsts = past.select(past.firsts(past.is_target()))
    rows = np.unique(firsts.items)
    kind_count = min(_CLUSTERS, len(rows), len(past))
    if kind_count < _FEWEST_KINDS:
        return sparse.csr_array((item_count, 1))
    ones = np.ones(len(firsts.items))
    audiences = sparse.csr_array((ones, (firsts.items, firsts.owners())), shape=(item_count, len(past)))
    points = TruncatedSVD(kind_count, random_state=0).fit_transform(normalize(audiences[rows]))
    labels = MiniBatchKMeans(kind_count, n_init=3, random_state=0).fit_predict(normalize(points))
    return sparse.csr_array((np.ones(len(rows)), (rows, labels)), shape=(item_count, kind_count))


def _long_tail(popularity: np.ndarray) -> np.ndarray:
    """Return a mask of the items that someone has had, but for the most popular of them."""
    ranks = popularity.argsort(kind="stable")[::-1].argsort()
    return (ranks >= _HEAD * np.count_nonzero(popularity)) & (popularity > 0)


def _is_of_lesser_interest(kinds: np.ndarray, mix: np.ndarray) -> np.ndarray:
    """Return which items of `kinds` `[items, kinds]` have a kind of a history's `mix`, but not its leading one."""
    return (kinds @ mix > 0) & (kinds[:, mix.argmax()] == 0)


def _mixes(lists: list[np.ndarray], kinds: sparse.csr_array) -> np.ndarray:
    """Return the share of each kind in each list, `[lists, kinds]`."""
    rows = np.concatenate(lists)
    offsets = np.cumsum([0, *map(len, lists)])
    item_counts = sparse.csr_array((np.ones(len(rows)), rows, offsets), shape=(len(lists), kinds.shape[0]))
    return normalize((item_counts @ kinds).toarray(), "l1")
