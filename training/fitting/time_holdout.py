"""Validation on the last stretch of a log, where repeats and trends are weighed against the network."""

from dataclasses import replace

import numpy as np
from msgspec import structs

from retrieval.errors import DataError
from retrieval.kernels import decayed_counts
from retrieval.model.clock import Clock, end_of
from retrieval.model.plan import TRENDS_ALONE, Forecast, ScoringPlan
from retrieval.signals.factors import Factors
from retrieval.signals.network import Network
from retrieval.signals.popularity import Popularity
from retrieval.signals.protocol import Signal
from retrieval.signals.repeats import Repeats
from retrieval.signals.trends import Trends
from training.data.dataset import Dataset
from training.data.source import iso_time
from training.data.splits import FEWEST_USERS, Split, last_stretch, reachable, split_at, validation_users
from training.fitting.validation import Validation, has_revisits
from training.models.base import Model
from training.settings import Aims, Settings
from training.signals.counting import count_stored
from training.signals.evidence import Evidence
from training.signals.forecast import horizon_of, learn_forecast
from training.signals.gains import likeliest_gains

# A short horizon is lengthened until this many known users come back within it.
_ENOUGH_USERS = 150
# What `--repeats` and `--trending` ask for. A check during training goes by these alone, which is quick.
_OF_THE_AIMS: list[type[Signal]] = [Network, Popularity, Trends, Factors, Repeats]


class TimeHoldout(Validation):
    """Everything from the instant `start` on is held out, as a hold-out by user would show the future's trends."""

    held = "time"

    def __init__(self, data: Dataset, settings: Settings, split: Split, start: int) -> None:
        super().__init__(data, settings, split)
        times = data.histories.times
        self._horizon = float(max(end_of(times) - start, 1))
        self._forecast: Forecast | None = None
        self._is_fleeting = False
        self._stored: dict[str, Signal] | None = None
        if settings.aims.trending:
            stretch = last_stretch(times) or start
            self._forecast = learn_forecast(data.histories, len(data.catalogue), stretch, settings.aims)
            self._is_fleeting = data.features is None and _newcomers_lead(data, stretch, self._forecast.half_life)

    @classmethod
    def of(cls, data: Dataset, settings: Settings) -> "TimeHoldout | None":
        """None where the `settings` need no such hold-out, or do not insist on one and the `data` cannot give it."""
        histories = data.histories
        aims = settings.aims
        if not aims.trending and not has_revisits(histories, settings):
            return None
        flags = " and ".join(f"--{name}" for name in ("repeats", "trending") if getattr(aims, name))
        start = last_stretch(histories.times)
        if start is None:
            if aims.trending:
                raise _cannot_learn("--trending", "times that differ, and the log has none")
            return None
        cut, split = _held_out(data, aims, start)
        if len(split.users) >= FEWEST_USERS:
            return cls(data, settings, split.sample(validation_users(len(data.catalogue)), settings.seed), cut)
        if flags:
            stretch = f"the last tenth of the log, from {iso_time(start)} on"
            raise _cannot_learn(
                flags, f"{FEWEST_USERS} users who come back in {stretch}, and it has {len(split.users)}"
            )
        return None

    def measure(self, model: Model) -> float:
        """The recall under gains that are learned on the same events. They are only a few dozen numbers."""
        kinds = [kind for kind in self._kinds_to_try(model) if kind in _OF_THE_AIMS]
        engine = model.engine(self._data.catalogue, self.split.past, self._first_plan(model))
        if self._stored is None:
            self._stored = count_stored(engine.bundle, kinds)
        engine = replace(engine, bundle=replace(engine.bundle, stored=self._stored))
        evidence = Evidence.gather(engine, self._counted(engine, kinds), self.split)
        return evidence.recall(likeliest_gains(evidence, engine.bundle.plan.gains), self.k)

    def _first_plan(self, model: Model) -> ScoringPlan:
        plan = structs.replace(super()._first_plan(model), horizon=self._horizon)
        counting = plan.counting
        if counting.repeat_horizon is not None:
            counting = structs.replace(counting, repeat_horizon=self._horizon)
        if self._forecast is None:
            return structs.replace(plan, counting=counting)
        counting = structs.replace(counting, forecast=self._forecast)
        return structs.replace(plan, counting=counting, trending=True, gains=TRENDS_ALONE)

    def _kinds_to_try(self, model: Model) -> list[type[Signal]]:
        kinds = _OF_THE_AIMS if model.spec.preset == "paper" else super()._kinds_to_try(model)
        if self._is_fleeting:
            return [kind for kind in kinds if kind not in (Network, Popularity)]
        return kinds


def _cannot_learn(flags: str, need: str) -> DataError:
    return DataError(f"Learning {flags} takes {need}. Give another log, or leave that out.")


def _held_out(data: Dataset, aims: Aims, start: int) -> tuple[int, Split]:
    """The instant from which events are held out. With trends it follows the log's turnover, if that is quick."""
    histories = data.histories
    end = end_of(histories.times)
    horizon = horizon_of(histories, len(data.catalogue), start) if aims.trending else max(end - start, 1)
    while True:
        cut = max(end - horizon, start)
        split = reachable(split_at(histories, histories.times >= cut, aims))
        if cut == start or len(split.users) >= _ENOUGH_USERS:
            return cut, split
        horizon *= 2


def _newcomers_lead(data: Dataset, start: int, half_life: float) -> bool:
    """Whether most of what trends at the end of the log first appeared in its last stretch, from `start` on.

    A network of ids meets such items only in its last pass. What its scores were worth on validation events then
    says nothing of what they will be worth, so it gets no gain.
    """
    histories = data.histories
    item_count = len(data.catalogue)
    clock = Clock.of(histories, item_count)
    (heat,) = decayed_counts(histories.items, histories.times, item_count, np.array([half_life]), clock.end)
    return bool(heat[clock.first_seen >= start].sum() > heat.sum() / 2)
