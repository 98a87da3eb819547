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
# Counting item-kNN grows with the square of the catalogue.
_QUICK_FOR_KNN = 30_000
_PAIRS_AT_ONCE = 20_000_000


def popularity(past: Histories, item_count: int) -> Scorer:
    counts = past.popularity(item_count)
    return lambda history, items: counts[items]


def item_knn(past: Histories, item_count: int) -> Scorer:
    """The summed cosines of the history's items to their 100 nearest. Popularity breaks ties."""
    past = past.accepted()
    firsts = past.firsts()
    items = past.items[firsts]
    counts = np.bincount(items, minlength=item_count).astype(np.float32)
    units = sparse.csr_array((counts[items] ** -0.5, (items, past.owners()[firsts])), (item_count, len(past)))
    nearest = sparse.vstack(list(_nearest(units)), format="csr")
    tie_break = counts * np.float32(1e-6 / counts.max())
    return lambda history, rows: nearest[np.unique(history)].sum(axis=0)[rows].astype(np.float32) + tie_break[rows]


def mean_cosine(features: np.ndarray) -> Scorer:
    """An item's mean cosine to the history, with centred features."""
    units = directions(features - features.mean(axis=0), features.shape[1])
    return lambda history, items: units[items] @ units[history].sum(axis=0)


def scorers(past: Histories, data: Dataset, quick: bool = False) -> Iterator[tuple[str, Scorer]]:
    yield "popularity", popularity(past, len(data.catalogue))
    if not quick or len(data.catalogue) <= _QUICK_FOR_KNN:
        yield "item-kNN", item_knn(past, len(data.catalogue))
    if data.features is not None and data.feature_kind not in ("words", "traits"):
        yield "untrained", mean_cosine(data.features)


def baseline_lists(scorer: Scorer, past: Histories, users: np.ndarray, k: int, repeats: bool = False) -> np.ndarray:
    """Each user's best eligible items, among those that someone had in the past."""
    existing = np.bincount(past.items) > 0

    def best(history: History) -> np.ndarray:
        eligible = existing.copy()
        eligible[history.barred(past.meanings, repeats)] = False
        return top_k(scorer(history.items, slice(len(eligible)))[None], eligible, min(k, eligible.sum()))[0][0]

    return stack_lists((best(History.stored(Query(), past, user)) for user in users), len(users), k)


def popular_lists(past: Histories, item_count: int, users: np.ndarray, k: int, repeats: bool = False) -> np.ndarray:
    return baseline_lists(popularity(past, item_count), past, users, k, repeats)


def _nearest(units: sparse.csr_array) -> Iterator[sparse.csr_array]:
    count, columns = units.shape[0], units.T.tocsr()
    kept, step = min(_NEIGHBOURS, count), max(1, _PAIRS_AT_ONCE // count)
    for start in range(0, count, step):
        cosines = (units[start : start + step] @ columns).toarray()
        np.fill_diagonal(cosines[:, start:], 0)
        rows, values = top_k(cosines, np.ones(count, bool), kept)
        yield sparse.csr_array((values.ravel(), rows.ravel(), np.arange(0, rows.size + 1, kept)), cosines.shape)
