"""Validation on the last stretch of a log, where repeats and trends are weighed against the network."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from retrieval.errors import DataError
from retrieval.kernels import decayed_counts
from retrieval.live.snapshot import Snapshot
from retrieval.model.catalogue import ItemSet
from retrieval.model.spec import Ranker, ScoringPlan
from retrieval.pipeline.candidates import Batch
from retrieval.pipeline.eligibility import Filter
from retrieval.pipeline.history import History
from retrieval.pipeline.select import scored_candidates, select
from retrieval.query import Query
from retrieval.signals import Clock, Neighbours, Signals, end_of
from retrieval.support.wire import batched
from training.data.dataset import Dataset
from training.data.source import iso_time
from training.data.splits import FEWEST_USERS, Split, last_stretch, reachable, split_at, validation_users
from training.evaluation.metrics import hits_of, stack_lists
from training.fitting.progress import Finish
from training.fitting.validation import Validation
from training.models.base import Model
from training.settings import Aims, Settings
from training.signals.choice import learn_choice
from training.signals.factors import count_factors
from training.signals.trends import horizon_of, learn_trends

_SHRINKAGE = 1.0
# The network and the forecast start in equal parts, and an item of the user's own with a little more.
_PRIOR = dict.fromkeys(["network", "forecast", "own network", "own forecast"], 0.5) | {"own": 1.0}
_OF_THE_NETWORK = ("network", "bias", "popularity")
# A short horizon is lengthened until this many known users come back within it.
_ENOUGH_USERS = 150
# How far the gains may go from the trending list's towards the learned ones.
_DEPARTURES = (0, 0.25, 0.5, 1)
# A lead counts less this many standard errors.
_SURE = 2


class TimeHoldout(Validation):
    """Everything from one instant on is held out, as a hold-out by user would show the future's trends."""

    held = "time"

    def __init__(self, data: Dataset, settings: Settings, split: Split, start: int) -> None:
        super().__init__(data, settings, split)
        histories, aims = data.histories, settings.aims
        revisits = aims.repeats or bool(histories.event_types and histories.event_types.has_prospects)
        self._ranker = Ranker(float(max(end_of(histories.times) - start, 1)), aims.repeats, revisits)
        self._factors = count_factors(split.past, len(data.catalogue)) if aims.trending else None
        self._fleeting = False
        if aims.trending:
            start = last_stretch(histories.times) or start
            half_life, forecast = learn_trends(histories, len(data.catalogue), start, aims)
            self._ranker = structs.replace(self._ranker, half_life=half_life, forecast=forecast)
            self._fleeting = data.features is None and _newcomers_lead(data, start, half_life)

    @classmethod
    def of(cls, data: Dataset, settings: Settings) -> "TimeHoldout | None":
        """None where the model needs no ranker, or was not asked for one and the log cannot teach it."""
        histories, aims = data.histories, settings.aims
        flags = " and ".join(f"--{name}" for name in ("repeats", "trending") if getattr(aims, name))
        if not flags and not (histories.event_types and histories.event_types.has_prospects):
            return None
        start, problem = last_stretch(histories.times), "times that differ, and the log has none"
        if start is not None:
            cut, split = _held_out(data, aims, start)
            if len(split.users) >= FEWEST_USERS:
                return cls(data, settings, split.sample(validation_users(len(data.catalogue)), settings.seed), cut)
            problem = (
                f"{FEWEST_USERS} users who come back in the last tenth of the log, from {iso_time(start)} on, "
                f"and it has {len(split.users)}"
            )
        if flags:
            raise DataError(f"Learning {flags} takes {problem}. Give another log, or leave that out.")
        return None

    def measure(self, model: Model) -> float:
        return self._learn(model, model.plan, None, careful=False).figure

    def _learn(self, model: Model, plan: ScoringPlan, neighbours: Neighbours | None, careful: bool = True) -> Finish:
        """The ranker's gains, and the recall of its lists as they are served.

        That is on the events that taught it, but it has only a few dozen numbers. With trends alone, the gains leave
        the trending list only as far as those learned on half of the users beat it on the other half.
        """
        past, plan = self.split.past, structs.replace(plan, ranker=self._ranker)
        engine = model.engine(self._catalogue, past, plan, Signals(neighbours, self._factors))
        # The catalogue holds the items that came later too, which serving would not know.
        snapshot = Snapshot(engine.bundle, ItemSet.of_mask(np.bincount(past.items, minlength=len(self._catalogue)) > 0))
        histories, middle = (
            [History.stored(Query(k=self.k), past, user) for user in self.split.users],
            len(self.split.users) // 2,
        )
        halves = slice(middle), slice(middle, None)
        batches = [[engine.weigh(snapshot, some) for some in batched(histories[half])] for half in halves]
        rows, signals = [], []
        for batch in batches[0] + batches[1]:
            depths = np.full(len(batch.histories.each), plan.depth)
            found = scored_candidates(batch, Filter.of(snapshot, batch.histories), depths, {})
            rows += list(found.rows)
            signals += [found.signals.get(number, np.empty((0, 1))) for number in range(len(depths))]
        chosen = [np.isin(own, wanted) / len(wanted) for own, wanted in zip(rows, self.split.wanted, strict=True)]
        known = self._histories.event_types
        names = self._ranker.signals(known.liked if known else 1)
        networks = [place for place, name in enumerate(names) if name.removeprefix("own ") in _OF_THE_NETWORK]
        prior = np.array([_PRIOR.get(name, 0) for name in names])
        rule = np.array([name == "forecast" for name in names], float)

        def learned(users: slice) -> np.ndarray:
            return learn_choice(signals[users], chosen[users], prior, _SHRINKAGE, unused=networks * self._fleeting)

        def with_gains(gains: np.ndarray) -> ScoringPlan:
            named = dict(zip(names, gains.tolist(), strict=True))
            return structs.replace(plan, ranker=structs.replace(self._ranker, gains=named))

        def recalls(gains: Sequence[np.ndarray]) -> np.ndarray:
            """Each user's, under the gains of their half."""
            lists = (own for half, its in zip(batches, gains, strict=True) for own in _lists(half, with_gains(its)))
            return hits_of(stack_lists(lists, len(rows), self.k), self.split.wanted).recall

        gains = learned(slice(None))
        if careful and plan.trending and not self._ranker.revisits:
            others = [learned(half) for half in halves[::-1]]
            figures = np.array([recalls([rule + far * (own - rule) for own in others]) for far in _DEPARTURES])
            leads = figures - figures[0]
            best = (leads.mean(axis=1) - _SURE * leads.std(axis=1) / np.sqrt(len(rows))).argmax()
            return Finish(float(figures[best].mean()), with_gains(rule + _DEPARTURES[best] * (gains - rule)))
        return Finish(float(recalls([gains, gains]).mean()), with_gains(gains))


def _lists(batches: list[Batch], plan: ScoringPlan) -> Iterator[np.ndarray]:
    snapshot = replace(batches[0].snapshot, bundle=replace(batches[0].snapshot.bundle, plan=plan))
    return (own for batch in batches for own in select(batch._replace(snapshot=snapshot)).rows)


def _held_out(data: Dataset, aims: Aims, start: int) -> tuple[int, Split]:
    """The instant from which events are held out. With trends it follows the log's turnover, if that is quick."""
    histories, end = data.histories, end_of(data.histories.times)
    horizon = horizon_of(histories, len(data.catalogue), start) if aims.trending else max(end - start, 1)
    while True:
        cut = max(end - horizon, start)
        split = reachable(split_at(histories, histories.times >= cut, aims))
        if cut == start or len(split.users) >= _ENOUGH_USERS:
            return cut, split
        horizon *= 2


def _newcomers_lead(data: Dataset, start: int, half_life: float) -> bool:
    """Whether most of what trends at the end of the log first appeared in its last stretch.

    A network of ids meets such items only in its last pass. What its scores were worth on validation events then
    says nothing of what they will be worth, so the ranker goes by the forecast and the factors alone.
    """
    histories, count = data.histories, len(data.catalogue)
    clock = Clock.of(histories, count)
    (heat,) = decayed_counts(histories.items, histories.times, count, np.array([half_life]), clock.end)
    return bool(heat[clock.first_seen >= start].sum() > heat.sum() / 2)
