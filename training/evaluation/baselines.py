"""What a model has to beat: popularity, item-kNN, and its own features without training."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
from scipy import sparse

from retrieval.kernels import directions, top_k
from retrieval.model.catalogue import Histories
from retrieval.pipeline.history import History
from retrieval.query import Query
from training.data.dataset import Dataset
from training.evaluation.metrics import stack_lists

Scorer: TypeAlias = Callable[[np.ndarray, np.ndarray | slice], np.ndarray]
"""From a history's rows, and some items' rows, to those items' scores."""

_NEIGHBOURS = 100
# A quick comparison skips item-kNN past this many items, since its time grows with the square of the catalogue.
_QUICK_FOR_KNN = 30_000
_PAIRS_AT_ONCE = 20_000_000


def popularity(past: Histories, item_count: int) -> Scorer:
    """Return the scorer that ranks items by how many users had them in the `past`."""
    counts = past.popularity(item_count)
    return lambda history, items: counts[items]


def item_knn(past: Histories, item_count: int) -> Scorer:
    """Return the scorer that sums the cosines of a history's items to their 100 nearest. Popularity breaks ties."""
    past = past.accepted()
    firsts = past.firsts()
    items = past.items[firsts]
    users = past.owners()[firsts]
    counts = np.bincount(items, minlength=item_count).astype(np.float32)
    # `[items, users]`: each item's users as a vector of length 1, so that a product of two is their cosine.
    units = sparse.csr_array((counts[items] ** -0.5, (items, users)), shape=(item_count, len(past)))
    nearest = sparse.vstack(list(_nearest(units)), format="csr")
    tie_break = counts * np.float32(1e-6 / counts.max())  # A millionth at most.

    def score(history: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
        cosines = nearest[np.unique(history)].sum(axis=0)
        return cosines[rows].astype(np.float32) + tie_break[rows]

    return score


def mean_cosine(features: np.ndarray) -> Scorer:
    """Return the scorer of an item's mean cosine to the history, in the centred `features` `[items, width]`."""
    units = directions(features - features.mean(axis=0), features.shape[1])
    return lambda history, items: units[items] @ units[history].sum(axis=0)


def scorers(past: Histories, data: Dataset, quick: bool = False) -> Iterator[tuple[str, Scorer]]:
    """Yield the name and the scorer of each baseline that applies.

    Args:
        past: The events that the baselines may count.
        data: The catalogue, and any features.
        quick: Whether to skip item-kNN on a large catalogue.
    """
    yield "popularity", popularity(past, len(data.catalogue))
    if not quick or len(data.catalogue) <= _QUICK_FOR_KNN:
        yield "item-kNN", item_knn(past, len(data.catalogue))
    if data.features is not None and data.feature_kind not in ("words", "traits"):
        yield "untrained", mean_cosine(data.features)


def baseline_lists(scorer: Scorer, past: Histories, users: np.ndarray, k: int, repeats: bool = False) -> np.ndarray:
    """List each user's best eligible items, among those that someone had in the past.

    Args:
        scorer: The baseline.
        past: The users' histories.
        users: The rows of the users to list for.
        k: The length of a list.
        repeats: Whether a user's own items are eligible.

    Returns:
        `[users, k]`: catalogue rows, padded with -1.
    """
    existing = np.bincount(past.items) > 0

    def best(user: int) -> np.ndarray:
        history = History.stored(Query(), past, user)
        eligible = existing.copy()
        eligible[history.barred(past.meanings, repeats)] = False
        scores = scorer(history.items, slice(len(eligible)))
        rows, _ = top_k(scores[None], eligible, min(k, eligible.sum()))
        return rows[0]

    return stack_lists(map(best, users), len(users), k)


def popular_lists(past: Histories, item_count: int, users: np.ndarray, k: int, repeats: bool = False) -> np.ndarray:
    """Return each user's `k` most popular eligible items, as rows `[users, k]` that are padded with -1."""
    return baseline_lists(popularity(past, item_count), past, users, k, repeats)


def _nearest(units: sparse.csr_array) -> Iterator[sparse.csr_array]:
    """Yield each item's cosines to its nearest, some rows at a time. `units` `[items, users]` has rows of length 1."""
    item_count = units.shape[0]
    transposed = units.T.tocsr()
    neighbour_count = min(_NEIGHBOURS, item_count)
    rows_at_once = max(1, _PAIRS_AT_ONCE // item_count)
    for start in range(0, item_count, rows_at_once):
        cosines = (units[start : start + rows_at_once] @ transposed).toarray()
        np.fill_diagonal(cosines[:, start:], 0)
        neighbours, values = top_k(cosines, np.ones(item_count, bool), neighbour_count)
        offsets = np.arange(0, neighbours.size + 1, neighbour_count)
        yield sparse.csr_array((values.ravel(), neighbours.ravel(), offsets), shape=cosines.shape)
