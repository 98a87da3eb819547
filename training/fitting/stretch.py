"""Validation on the last stretch of a log, where repeats and trends are weighed against the network."""

import numpy as np
from msgspec import structs

from retrieval.choosing.eligibility import eligible_items
from retrieval.choosing.interests import read_interests
from retrieval.errors import DataError
from retrieval.pipeline import Pipeline
from retrieval.query import Query
from retrieval.signals.clock import Clock, end_of
from retrieval.signals.learned import Signals
from retrieval.signals.neighbours import Neighbours
from retrieval.signals.repeats import signal_count
from retrieval.signals.trends import decayed_counts
from retrieval.steps.retrieve import candidates_of
from retrieval.steps.subject import Subject
from retrieval.storage.blend import Blend
from retrieval.wire import batched
from training.data.dataset import Dataset
from training.data.source import iso_time
from training.data.splits import FEWEST_USERS, Split, last_stretch, reachable, split_at, validation_users
from training.fitting.validation import Validation
from training.models.base import Model
from training.settings import Settings
from training.signals.choice import learn_choice
from training.signals.tastes import count_tastes
from training.signals.trends import learn_trends

_SHRINKAGE = 1.0


class StretchValidation(Validation):
    """Everything from one instant on is held out, as a hold-out by user would show the future's trends."""

    held = "time"

    def __init__(self, data: Dataset, settings: Settings, split: Split, start: int) -> None:
        super().__init__(data, settings, split)
        histories, aims = data.histories, settings.aims
        revisits = aims.repeats or bool(histories.event_types and histories.event_types.has_context)
        self._blend = Blend(float(max(end_of(histories.times) - start, 1)), aims.repeats, revisits)
        self._tastes = count_tastes(split.past, len(data.catalogue)) if aims.trending else None
        self._fleeting = False
        if aims.trending:
            half_life, forecast = learn_trends(histories, len(data.catalogue), start, aims)
            self._blend = structs.replace(self._blend, half_life=half_life, forecast=forecast)
            self._fleeting = data.features is None and _newcomers_lead(data, start, half_life)

    @classmethod
    def of(cls, data: Dataset, settings: Settings) -> "StretchValidation | None":
        """None where the model needs no blend, or was not asked for one and the log cannot teach it."""
        histories, aims = data.histories, settings.aims
        flags = " and ".join(f"--{name}" for name in ("repeats", "trending") if getattr(aims, name))
        if not flags and not (histories.event_types and histories.event_types.has_context):
            return None
        start, problem = last_stretch(histories.times), "times that differ, and the log has none"
        if start is not None:
            split = reachable(split_at(histories, histories.times >= start, aims))
            if len(split.users) >= FEWEST_USERS:
                return cls(data, settings, split.sample(validation_users(len(data.catalogue)), settings.seed), start)
            problem = (
                f"{FEWEST_USERS} users who come back in the last tenth of the log, from {iso_time(start)} on, "
                f"and it has {len(split.users)}"
            )
        if flags:
            raise DataError(f"Learning {flags} takes {problem}. Give another log, or leave that out.")
        return None

    def measure(self, model: Model, neighbours: Neighbours | None = None) -> float:
        return self._learn(model, neighbours)[1]

    def blend(self, model: Model, neighbours: Neighbours | None) -> Blend:
        return self._learn(model, neighbours)[0]

    def _learn(self, model: Model, neighbours: Neighbours | None) -> tuple[Blend, float]:
        """The blend, and its recall. That is on the events that taught it, but it has only a few dozen numbers."""
        counted = Signals(neighbours, self._blend, self._tastes)
        rows, signals = self._candidates(model.pipeline(self._catalogue, self.split.past, counted))
        chosen = [np.isin(own, wanted) / len(wanted) for own, wanted in zip(rows, self.split.wanted, strict=True)]
        prior, used = self._prior()
        gains = learn_choice([own * used for own in signals], chosen, prior * used, _SHRINKAGE)
        found = [hits[np.argsort(-own @ gains)[: self.k]].sum() for own, hits in zip(signals, chosen, strict=True)]
        return structs.replace(self._blend, gains=tuple(gains.tolist())), float(np.mean(found))

    def _candidates(self, pipeline: Pipeline) -> tuple[list[np.ndarray], list[np.ndarray]]:
        bundle, rows, signals = pipeline.bundle, [], []
        # The catalogue holds the items that came later too, which serving would not know.
        existing = np.bincount(self.split.past.items, minlength=len(self._catalogue)) > 0
        for batch in batched(Subject.stored(Query(), self.split.past, user) for user in self.split.users):
            tensors = pipeline.interests(batch)
            for row, subject in enumerate(batch):
                interests = read_interests(bundle, tensors, row, "learned")
                found = candidates_of(bundle, subject, interests, eligible_items(bundle, subject) & existing)
                rows.append(found.rows)
                signals.append(found.signals)
        return rows, signals

    def _prior(self) -> tuple[np.ndarray, np.ndarray]:
        """The gains to start from, and which signals are used.

        The network and the forecast start in equal parts, and an item of the user's own with a little more.
        """
        new, used = np.array([0.5, 0, 0, 0.5, 0]), np.array([not self._fleeting] * 3 + [True] * 2)
        if not self._blend.revisits:
            return new, used
        known = self._histories.event_types
        own = np.eye(signal_count(known.liked if known else 1))[0]
        return np.concatenate([new, new, own]), np.concatenate([used, used, np.ones(len(own), bool)])


def _newcomers_lead(data: Dataset, start: int, half_life: float) -> bool:
    """Whether most of what trends at the end of the log first appeared in its last stretch.

    A network of ids meets such items only in its last pass. What its scores were worth on validation events then
    says nothing of what they will be worth, so the blend goes by the forecast and the tastes alone.
    """
    histories, count = data.histories, len(data.catalogue)
    clock = Clock.of(histories, count)
    (heat,) = decayed_counts(histories.items, histories.times, count, np.array([half_life]), clock.end)
    return bool(heat[clock.first_seen >= start].sum() > heat.sum() / 2)
