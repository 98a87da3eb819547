"""implicit's iALS and item-kNN."""

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from implicit.nearest_neighbours import CosineRecommender
from scipy import sparse

from benchmarks.peers.task import K, Task


class _Implicit:
    """A model of implicit's, fitted on a matrix of ones of the `dtype` that it needs."""

    epochs = None

    def __init__(self, model: AlternatingLeastSquares | CosineRecommender, task: Task, dtype: type) -> None:
        self._matrix = sparse.csr_matrix((np.ones(len(task.users), dtype), (task.users, task.items)))
        self._model = model
        model.fit(self._matrix, show_progress=False)

    def recommend(self, users: np.ndarray) -> np.ndarray:
        items, _ = self._model.recommend(users, self._matrix[users], N=K)
        return items


def ials(task: Task) -> _Implicit:
    """Fit implicit alternating least squares."""
    model = AlternatingLeastSquares(**task.settings, num_threads=1, random_state=0)
    return _Implicit(model, task, dtype=np.float32)


def item_knn(task: Task) -> _Implicit:
    """Fit item-kNN by cosine."""
    model = CosineRecommender(**task.settings, num_threads=1)
    return _Implicit(model, task, dtype=np.float64)
