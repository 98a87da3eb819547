"""torch-rechub's GRU4Rec, MIND and ComiRec, set up as in its MovieLens examples.

Those keep the oldest 50 events of a long history. Here the models get the newest.
"""

import time
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch_rechub.basic.features import SequenceFeature, SparseFeature
from torch_rechub.models.matching import MIND, ComirecSA, GRU4Rec
from torch_rechub.trainers import MatchTrainer

from benchmarks.peers.task import K, Task

_WINDOW = 50
_BATCH = 256


class _Gru(GRU4Rec):
    def forward(self, x: dict[str, Tensor]) -> Tensor:
        # Release 0.9.0 sums over the candidates here, not over the vector, and so cannot learn.
        return (self.user_tower(x) * self.item_tower(x)).sum(dim=-1) if self.mode is None else super().forward(x)


class _Rechub:
    """Its item 0 is padding, so every row is shifted by one."""

    def __init__(self, build: Callable[..., nn.Module], task: Task) -> None:
        torch.manual_seed(0)
        self._items, self._starts = task.items + 1, np.append(0, np.bincount(task.users).cumsum())
        count, dim = int(self._items.max()) + 1, task.settings["dim"]
        history, others = (SequenceFeature(name, count, dim, "concat", "item") for name in ("history", "others"))
        user, item = SparseFeature("user", len(self._starts), dim), SparseFeature("item", count, dim)
        self._model = build([user], [history], [item], [others])
        self.epochs = 0.0
        trainer = MatchTrainer(self._model, mode=2, optimizer_params={"lr": 1e-3, "weight_decay": 1e-6})
        trainer.train_one_epoch(self._batches(task))
        self._model.eval().mode = "item"
        self._vectors = self._model({"item": torch.arange(1, count)}).detach()
        self._model.mode = "user"

    def _batches(self, task: Task) -> Iterator[tuple[dict[str, Tensor], Tensor]]:
        random, deadline = np.random.default_rng(0), time.monotonic() + task.seconds
        targets = np.setdiff1d(np.arange(len(task.users)), self._starts)
        chances = np.bincount(self._items) ** 0.75
        for _ in range(task.settings["epochs"]):
            others = random.choice(
                len(chances), (len(task.users), task.settings["negatives"]), p=chances / chances.sum()
            )
            for events in np.array_split(random.permutation(targets), max(len(targets) // _BATCH, 1)):
                if time.monotonic() > deadline:
                    return
                candidates = {"item": torch.tensor(self._items[events]), "others": torch.tensor(others[events])}
                yield self._inputs(task.users[events], events) | candidates, torch.zeros(len(events))
                self.epochs += len(events) / len(targets)

    def _inputs(self, users: np.ndarray, ends: np.ndarray) -> dict[str, Tensor]:
        events = ends[:, None] + np.arange(-_WINDOW, 0)
        history = np.where(events >= self._starts[users, None], self._items[events.clip(0)], 0)
        return {"user": torch.tensor(users), "history": torch.tensor(history)}

    @torch.no_grad()
    def recommend(self, users: np.ndarray) -> np.ndarray:
        interests = self._model(self._inputs(users, self._starts[users + 1]))
        scores = (interests.reshape(len(users), -1, self._vectors.shape[1]) @ self._vectors.T).amax(dim=1)
        for row, user in enumerate(users):
            scores[row, self._items[self._starts[user] : self._starts[user + 1]] - 1] = -torch.inf
        return scores.topk(K).indices.numpy()


def gru4rec(task: Task) -> _Rechub:
    return _Rechub(lambda *features: _Gru(*features, {"dims": [128, 64, task.settings["dim"]]}, 0.02), task)


def mind(task: Task) -> _Rechub:
    return _Rechub(lambda *features: MIND(*features, _WINDOW, 0.02), task)


def comirec(task: Task) -> _Rechub:
    return _Rechub(lambda *features: ComirecSA(*features, 0.02), task)
