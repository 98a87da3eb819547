"""Validation on the last stretch of a log, where repeats and trends are weighed against the network.

A *check* measures the model on the validation users during training. A *kind* is the class of a signal. The *forecast*
is how the signal `trends` foresees each item's share of the next events, from counts that fade with a half-life.
"""

from functools import cached_property

import numpy as np
from msgspec import structs

from retrieval.kernels import decayed_counts
from retrieval.model.catalogue import Histories
from retrieval.model.clock import Clock, end_of
from retrieval.model.plan import TRENDS_ALONE, Forecast, ScoringPlan
from retrieval.signals.factors import Factors
from retrieval.signals.network import Network
from retrieval.signals.popularity import Popularity
from retrieval.signals.protocol import Signal
from retrieval.signals.repeats import Repeats
from retrieval.signals.trends import Trends
from training.data.dataset import Dataset
from training.data.holdout import by_time, enough_of, has_revisits
from training.data.splits import Split, last_stretch, split_at
from training.fitting.validation import Validation
from training.models.base import Model
from training.settings import Settings
from training.signals.evidence import Evidence
from training.signals.forecast import learn_forecast
from training.signals.gains import likeliest_gains

# A check during training goes by these signals alone, which is quick.
_CHECKED: list[type[Signal]] = [Network, Popularity, Trends, Factors]


class TimeHoldout(Validation):
    """Holds out everything from one instant on. A hold-out by user would show the model the future's trends."""

    held = "time"

    def __init__(self, data: Dataset, settings: Settings) -> None:
        item_count = len(data.catalogue)
        stretch = by_time(data.histories, item_count, settings.aims)
        super().__init__(data, settings, enough_of(stretch.split, item_count, settings.seed))
        self._start = stretch.start  # In epoch milliseconds. Every event from then on is held out.
        self._horizon = float(max(end_of(data.histories.times) - stretch.start, 1))

    def measure(self, model: Model) -> float:
        """Return the recall under gains that are learned on the same events. Being so few, they overfit little."""
        kinds = [kind for kind in self._kinds_to_try(model) if kind in self._checked_kinds]
        if not kinds:
            return super().measure(model)
        engine = self._engine(model, self._first_plan(model), kinds)
        evidence = Evidence.gather(engine, kinds, self.split)
        return evidence.recall(likeliest_gains(evidence, engine.bundle.plan.gains), self.k)

    def _first_plan(self, model: Model) -> ScoringPlan:
        """The plan to learn the gains from, with the stretch's length as its horizon, and any forecast of trends."""
        plan = structs.replace(super()._first_plan(model), horizon=self._horizon)
        counting = plan.counting
        if counting.repeat_horizon is not None:
            counting = structs.replace(counting, repeat_horizon=self._horizon)
        if not self._settings.aims.trending:
            return structs.replace(plan, counting=counting)
        counting = structs.replace(counting, forecast=self._forecast)
        return structs.replace(plan, counting=counting, trending=True, gains=TRENDS_ALONE)

    def _newcomers(self) -> Split:
        """The users whose events all lie in the held-out stretch."""
        histories = self._data.histories
        split = split_at(histories, histories.times >= self._start, self._settings.aims)
        return split.only(np.flatnonzero(split.past.lengths()[split.users] == 0))

    def _kinds_to_try(self, model: Model) -> list[type[Signal]]:
        """Return the signals whose gains are to be learned.

        A preset `paper` gets those of a check, if it is to follow trends or offer users their own items.
        """
        aims = self._settings.aims
        kinds = super()._kinds_to_try(model)
        if model.spec.preset == "paper" and (aims.trending or has_revisits(self._data.histories, aims)):
            kinds = self._checked_kinds
        if aims.trending and self._data.features is None and self._do_newcomers_lead:
            return [kind for kind in kinds if kind not in (Network, Popularity)]
        return kinds

    @cached_property
    def _checked_kinds(self) -> list[type[Signal]]:
        """The signals that a check goes by, with `Repeats` if users are to be offered their own items."""
        return [*_CHECKED, Repeats] if has_revisits(self._data.histories, self._settings.aims) else _CHECKED

    @cached_property
    def _without_test_events(self) -> Histories:
        """The whole log, but for what the test users did in the held-out stretch."""
        histories = self._data.histories
        is_of_test_user = np.isin(histories.owners(), self.test_split.users)
        return histories.select(~is_of_test_user | (histories.times < self._start))

    @cached_property
    def _forecast(self) -> Forecast:
        """The forecast of popularity, learned on the last tenth of the log without the test users' held-out events."""
        start = last_stretch(self._data.histories.times) or self._start
        item_count = len(self._data.catalogue)
        return learn_forecast(self._without_test_events, item_count, start, self._settings.aims, self._horizon)

    @cached_property
    def _do_newcomers_lead(self) -> bool:
        """Whether most of what trends at the end of the log first appeared in the held-out stretch.

        A network of ids meets such items only in its last pass. What its scores were worth on validation events then
        says nothing of what they will be worth, so it gets no gain.
        """
        histories = self._without_test_events
        item_count = len(self._data.catalogue)
        clock = Clock.of(histories, item_count)
        half_lives = np.array([self._forecast.half_life])
        (heat,) = decayed_counts(histories.items, histories.times, item_count, half_lives, clock.end)
        return bool(heat[clock.first_seen >= self._start].sum() > heat.sum() / 2)
