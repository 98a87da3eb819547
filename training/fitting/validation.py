"""The events that a fit holds back, and the figure that decides when it stops."""

from typing import Literal

import numpy as np
from msgspec import structs

from retrieval.errors import DataError
from retrieval.model.catalogue import Histories
from retrieval.model.spec import ScoringPlan
from retrieval.query import Query
from retrieval.signals import Neighbours, Signals
from training.data.dataset import Dataset
from training.data.splits import FEWEST_USERS, Split, latest_events, split_at, usual_k, validation_users, wanted_events
from training.evaluation.baselines import popular_lists
from training.evaluation.figures import Quality
from training.evaluation.metrics import hits_of, served_lists
from training.evaluation.quality import measure_quality
from training.fitting.progress import Finish
from training.fitting.sampling import Sampler
from training.models.base import Model
from training.settings import HieRec, Mip, Settings
from training.signals.counting import count_signals
from training.signals.momentum import momentum
from training.signals.neighbours import count_neighbours, learn_gains

_MOST_EVENTS = 0.2
_STRENGTHS = (0.0, 0.25, 0.5, 1.0)


def by_user(histories: Histories, settings: Settings, item_count: int) -> Split:
    """Some users' latest events."""
    owners, latest = histories.owners(), latest_events(histories)
    held = np.bincount(owners[latest], minlength=len(histories))
    wanting = np.bincount(owners[wanted_events(histories, latest, settings.aims)], minlength=len(histories))
    users = np.random.default_rng(settings.seed).permutation(np.flatnonzero(wanting))
    if len(users) < FEWEST_USERS:
        who = (
            "end on a new target" if histories.event_types or settings.aims.gap else "have two or more different items"
        )
        who += ", after the --gap" * bool(settings.aims.gap)
        raise DataError(
            f"The log is too small to learn from: {len(users)} users {who}, "
            f"and {FEWEST_USERS} must. Give a longer log, or check the columns with `retrieval-train inspect`."
        )
    affordable = held[users].cumsum().searchsorted(_MOST_EVENTS * histories.lengths()[users].sum())
    # One user at least must be left whole, to train on.
    chosen = users[: np.clip(affordable, 1, min(validation_users(item_count), len(users) - 1))]
    return split_at(histories, latest & np.isin(owners, chosen), settings.aims)


class Validation:
    """Held-out events, scored by recall through the serving code."""

    held: Literal["user", "time", "newest"] = "user"

    def __init__(self, data: Dataset, settings: Settings, split: Split) -> None:
        self._data, self._settings = data, settings
        self._catalogue, self._histories, self.split = data.catalogue, data.histories, split
        self._model, self._aims = settings.model, settings.aims
        self.k = usual_k(len(data.catalogue))
        self.metric = f"recall@{self.k}"

    def fame(self) -> np.ndarray:
        """How many users had each item, before the validation events."""
        counts = self.split.past.popularity(len(self._catalogue))
        # To HieRec, 0 is an item that training never meets. Here it meets them all, as negatives at least.
        return counts + 1 if isinstance(self._model, HieRec) else counts

    def sampler(self, *, everything: bool, newest: float = 0) -> Sampler:
        histories = self._histories if everything else self.split.past
        whole = self._model.whole_baskets if isinstance(self._model, Mip) else 0
        sizes = len(self._catalogue), self._model.window, self._model.targets
        older = self._model.older_events if isinstance(self._model, Mip) else 0
        return Sampler(histories, *sizes, whole, self._aims, newest, older)

    def measure(self, model: Model) -> float:
        return self._learn(model, model.plan, None).figure

    def finish(self, model: Model, best: float) -> Finish:
        """What is learned beside the network. Neighbours and momentum are kept only where they help."""
        alone, past, count = self._learn(model, model.plan, None), self.split.past, len(self._catalogue)
        if not isinstance(self._model, Mip):
            return alone
        counted = count_neighbours(past, count, self._model.neighbours) if self._model.neighbours else None
        rising = np.zeros(count) if self._aims.trending else momentum(past, count)
        lifted = self._learn(
            model, learn_gains(model.engine(self._catalogue, past), counted, rising, self.split), counted
        )
        finish, counted = (
            (lifted, counted) if lifted.figure + lifted.ndcg > alone.figure + alone.ndcg else (alone, None)
        )
        return finish if finish.plan.ranker else self._calibrated(model, finish.plan, counted)

    def _calibrated(self, model: Model, plan: ScoringPlan, neighbours: Neighbours | None) -> Finish:
        """The strength with the best nDCG. With traits, the highest that is not measurably worse.

        Recall would miss what a strength costs at the top of the list.
        """
        engine = model.engine(self._catalogue, self.split.past, plan, Signals(neighbours))
        lists = (served_lists(engine, self.split.users, Query(k=self.k, calibration=own)) for own in _STRENGTHS)
        hits = [hits_of(own, self.split.wanted) for own in lists]
        gains = np.array([own.ndcg for own in hits])
        chosen = gains.mean(axis=1).argmax()
        if model.spec.traits:
            losses = gains[chosen] - gains
            harmless = losses.mean(axis=1) <= 2 * losses.std(axis=1) / np.sqrt(losses.shape[1])
            # Never none, or a light interest would list a heavy one's items under its own name.
            chosen = max(np.flatnonzero(harmless)[-1], 1)
        return Finish(float(hits[chosen].recall.mean()), structs.replace(plan, calibration=_STRENGTHS[chosen]))

    def quality(self, model: Model, finish: Finish) -> Quality:
        signals = count_signals(self.split.past, len(self._catalogue), self._settings, finish.plan)
        engine = model.engine(self._catalogue, self.split.past, finish.plan, signals)
        return measure_quality(engine, self._data, self.split, self._aims, self.held)

    def _learn(self, model: Model, plan: ScoringPlan, neighbours: Neighbours | None) -> Finish:
        engine = model.engine(self._catalogue, self.split.past, plan, Signals(neighbours))
        hits = hits_of(served_lists(engine, self.split.users, Query(k=self.k)), self.split.wanted)
        return Finish(float(hits.recall.mean()), plan, float(hits.ndcg.mean()))

    def popularity(self) -> float:
        lists = popular_lists(self.split.past, len(self._catalogue), self.split.users, self.k, self._aims.repeats)
        return self._recall(lists)

    def _recall(self, lists: np.ndarray) -> float:
        return float(hits_of(lists, self.split.wanted).recall.mean())
