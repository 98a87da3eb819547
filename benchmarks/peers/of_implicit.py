"""implicit's iALS and item-kNN."""

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from implicit.nearest_neighbours import CosineRecommender
from scipy import sparse

from benchmarks.peers.task import K, Task


class _Implicit:
    epochs = None

    def __init__(self, model: AlternatingLeastSquares | CosineRecommender, task: Task, kind: type) -> None:
        self._matrix = sparse.csr_matrix((np.ones(len(task.users), kind), (task.users, task.items)))
        self._model = model
        model.fit(self._matrix, show_progress=False)

    def recommend(self, users: np.ndarray) -> np.ndarray:
        return self._model.recommend(users, self._matrix[users], N=K)[0]


def ials(task: Task) -> _Implicit:
    return _Implicit(AlternatingLeastSquares(**task.settings, num_threads=1, random_state=0), task, np.float32)


def item_knn(task: Task) -> _Implicit:
    return _Implicit(CosineRecommender(**task.settings, num_threads=1), task, np.float64)
