"""The events that a fit holds back, and the figure that decides when it stops."""

from dataclasses import replace

import numpy as np

from retrieval.errors import DataError
from retrieval.neighbours import Neighbours
from retrieval.query import Query
from training.data.dataset import Dataset
from training.data.splits import FEWEST_USERS, latest_events, split_at
from training.evaluation.baselines import popular_lists
from training.evaluation.metrics import hits_of, served_lists
from training.fitting.neighbours import count_neighbours, learn_gains
from training.fitting.sampling import Sampler
from training.models.base import Model
from training.settings import HieRec, Mip, Settings

_MOST_USERS = 2000
_MOST_EVENTS = 0.2


class Validation:
    """Some users' latest events, scored by recall through the serving code."""

    def __init__(self, data: Dataset, settings: Settings) -> None:
        catalogue, histories, seed = data.catalogue, data.histories, settings.seed
        owners, latest = histories.owners(), latest_events(histories)
        held = np.bincount(owners[latest], minlength=len(histories))
        users = np.random.default_rng(seed).permutation(np.flatnonzero(held))
        if len(users) < FEWEST_USERS:
            raise DataError(
                f"The log is too small to learn from: {len(users)} users have two or more different items, "
                f"and {FEWEST_USERS} must. Give a longer log, or check the columns with `retrieval-train inspect`."
            )
        affordable = held[users].cumsum().searchsorted(_MOST_EVENTS * histories.lengths()[users].sum())
        # One user at least must be left whole, to train on.
        chosen = users[: np.clip(affordable, 1, min(_MOST_USERS, len(users) - 1))]
        self.split = split_at(histories, latest & np.isin(owners, chosen))
        self._catalogue, self._histories, self._model = catalogue, histories, settings.model
        # In a tiny catalogue, fifty items would find everything.
        self.k = int(np.clip(len(catalogue) // 10, 1, 50))
        self.metric = f"recall@{self.k}"

    def fame(self) -> np.ndarray:
        """How many users had each item, before the validation events."""
        counts = self.split.past.popularity(len(self._catalogue))
        # To HieRec, 0 is an item that training never meets. Here it meets them all, as negatives at least.
        return counts + 1 if isinstance(self._model, HieRec) else counts

    def sampler(self, *, everything: bool) -> Sampler:
        histories = self._histories if everything else self.split.past
        whole = self._model.whole_baskets if isinstance(self._model, Mip) else 0
        return Sampler(histories, len(self._catalogue), self._model.window, self._model.targets, whole)

    def measure(self, model: Model, neighbours: Neighbours | None = None) -> float:
        pipeline = model.pipeline(self._catalogue, self.split.past, neighbours)
        return self._recall(served_lists(pipeline, self.split.users, Query(k=self.k)))

    def weigh_neighbours(self, model: Model, count: int) -> tuple[list[float], float]:
        """The neighbours' gains and the figure with them, or no gains where the model does as well alone."""
        counted = count_neighbours(self.split.past, len(self._catalogue), count, [])
        gains = learn_gains(model.pipeline(self._catalogue, self.split.past), counted, self.split)
        alone, lifted = self.measure(model), self.measure(model, replace(counted, gains=np.array(gains, np.float32)))
        return (gains, lifted) if lifted > alone else ([], alone)

    def popularity(self) -> float:
        return self._recall(popular_lists(self.split.past, len(self._catalogue), self.split.users, self.k))

    def _recall(self, lists: np.ndarray) -> float:
        return float(hits_of(lists, self.split.wanted).recall.mean())
