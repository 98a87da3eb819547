"""The events that a fit holds back, the figure that decides when it stops, and what it then learns from them."""

from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np
from msgspec import structs

from retrieval.engine import Engine
from retrieval.model.catalogue import Histories
from retrieval.model.clock import end_of
from retrieval.model.plan import FORECAST, POPULARITY, Counting, ScoringPlan
from retrieval.query import Query
from retrieval.signals import SIGNALS
from retrieval.signals.network import Network
from retrieval.signals.protocol import Signal
from retrieval.signals.repeats import Repeats
from retrieval.signals.trends import Trends, momentum_forecast, on_a_timeline
from training.data.dataset import Dataset
from training.data.holdout import are_strangers, has_revisits
from training.data.splits import FEWEST_USERS, Split, latest_events, split_at, usual_k
from training.evaluation.baselines import popular_lists
from training.evaluation.figures import Quality
from training.evaluation.metrics import Hits, hits_of, served_lists
from training.evaluation.quality import measure_quality
from training.fitting.progress import Finish
from training.fitting.sampling import Sampler
from training.models.base import Model
from training.settings import HieRec, Mip, Settings
from training.signals.counting import count_stored
from training.signals.evidence import Evidence
from training.signals.gains import Learned, learn_gains, learn_untaught
from training.signals.guests import learn_guest_gains

_CALIBRATIONS = (0.0, 0.25, 0.5, 1.0)
# HieRec has no setting for how many followers an item keeps.
_USUAL_FOLLOWERS = 50
# `ScoringPlan.fetch` beside other signals. Those propose what lies at the edge of MIP's interests, so it fetches fewer.
# They may lift an item from below the best of a branch, so HieRec fetches more.
_FETCH = {"mixture": (4.0, 0.1, 1.5), "hierarchy": (0.0, 2.0, 2.0)}
# In a hold-out by user, repeats are learned on about this many events of each user.
_HORIZON_IN_EVENTS = 10.0


class Validation:
    """The events that a `split` of the `data` holds out, scored by recall through the serving code."""

    held: Literal["user", "time", "newest"] = "user"

    def __init__(self, data: Dataset, settings: Settings, split: Split) -> None:
        self.split = split
        self.k = usual_k(len(data.catalogue))
        self.metric = f"recall@{self.k}"
        self._data = data
        self._settings = settings
        self._stored: dict[str, Signal] = {}

    @cached_property
    def _learned(self) -> Histories:
        """What the network and the stored signals learn from, until the last pass."""
        past = self.split.past
        if self.held != "user" or not are_strangers(self.split, self._settings.aims):
            return past
        return past.select(~np.isin(past.owners(), self.split.users))

    def fame(self) -> np.ndarray:
        """How many users had each item, before the validation events."""
        counts = self.split.past.popularity(len(self._data.catalogue))
        # To HieRec, 0 is an item that training never meets. Here it meets them all, as negatives at least.
        return counts + 1 if isinstance(self._settings.model, HieRec) else counts

    def sampler(self, *, everything: bool, newest: float = 0) -> Sampler:
        """Of training examples from the split's past, or from `everything`. `newest` is as `Sampler` takes it."""
        model = self._settings.model
        histories = self._data.histories if everything else self._learned
        whole_baskets = model.whole_baskets if isinstance(model, Mip) else 0
        older_events = model.older_events if isinstance(model, Mip) else 0
        item_count = len(self._data.catalogue)
        aims = self._settings.aims
        return Sampler(histories, item_count, model.window, model.targets, whole_baskets, aims, newest, older_events)

    def measure(self, model: Model) -> float:
        """The figure of one check during training. The network alone finds only items that are new to their user."""
        engine = model.engine(self._data.catalogue, self.split.past)
        return float(self._hits(engine, Query(k=self.k)).recall.mean())

    def finish(self, model: Model, best: float) -> Finish:
        """What is learned beside the trained `model`: the signals' gains, and then calibration."""
        kinds = self._kinds_to_try(model)
        plan = self._first_plan(model)
        if kinds:
            plan = structs.replace(plan, fetch=_FETCH.get(plan.combine, plan.fetch))
        engine = self._engine(model, plan, kinds)
        additions: dict[str, float] = {}
        if kinds:
            gains, additions = self._learn_gains(engine, kinds)
            engine = replace(engine, bundle=engine.bundle.with_gains(gains))
        calibration, hits = self._calibrate(engine)
        plan = structs.replace(engine.bundle.plan, calibration=calibration)
        return Finish(float(hits.recall.mean()), plan, additions)

    def quality(self, model: Model, finish: Finish) -> Quality:
        """The figures for the report."""
        return measure_quality(self._engine(model, finish.plan), self._data, self.split, self._settings.aims, self.held)

    def served(self, model: Model, finish: Finish) -> float:
        """The figure of a `model` under a plan that was learned earlier."""
        return float(self._hits(self._engine(model, finish.plan), Query(k=self.k)).recall.mean())

    def popularity(self) -> float:
        """The figure of the most popular items."""
        item_count = len(self._data.catalogue)
        lists = popular_lists(self.split.past, item_count, self.split.users, self.k, self._settings.aims.repeats)
        return float(hits_of(lists, self.split.wanted).recall.mean())

    def _learn_gains(self, engine: Engine, kinds: list[type[Signal]]) -> Learned:
        """Those of the usual lists, and then those that only the option `include_seen` needs."""
        evidence = Evidence.gather(engine, kinds, self.split)
        learned = learn_gains(evidence, engine.bundle.plan.gains, self.k)
        usual = learned.gains.usual
        if engine.bundle.plan.trending and FORECAST in usual and usual.keys() <= {FORECAST, POPULARITY}:
            # Nothing personal has helped, so what suits the known users is the best list for everyone.
            learned = learned._replace(gains=structs.replace(learned.gains, no_history=usual))
        elif self._data.histories.people is not None:
            learned = learned._replace(
                gains=structs.replace(learned.gains, no_history=self._guest_gains(engine, kinds))
            )
        if self._split_with_repeats is None:
            return learned
        with_repeats = Evidence.gather(engine, kinds, self._split_with_repeats, Query(include_seen=True))
        return learned._replace(gains=learn_untaught(learned.gains, evidence, with_repeats))

    def _guest_gains(self, engine: Engine, kinds: list[type[Signal]]) -> dict[str, float]:
        """Of the signals that need no history. Without `--trending`, a guest's list does not follow the calendar."""
        kinds = [
            kind for kind in kinds if not kind.needs_history and (kind is not Trends or engine.bundle.plan.trending)
        ]
        return learn_guest_gains(engine, kinds, self._newcomers(), self.split, self.k)

    def _newcomers(self) -> Split | None:
        """The users who have only held-out events. A hold-out by user has none."""
        return None

    @cached_property
    def _split_with_repeats(self) -> Split | None:
        """The same users, who want their own items too. None if they do already, or if hardly any has a repeat."""
        aims = self._settings.aims
        if aims.repeats:
            return None
        histories = self._data.histories
        is_future = self.split.held_out_of(histories)
        if self.held == "user":  # That cut lies just before a new item, which would make a repeat seem rare there.
            is_future &= latest_events(histories, repeats=True)
        split = split_at(histories, is_future, structs.replace(aims, repeats=True))
        split = split.only(np.flatnonzero(np.isin(split.users, self.split.users)))
        pasts = (split.past[user][0] for user in split.users)
        repeating_count = sum(np.isin(wanted, past).any() for wanted, past in zip(split.wanted, pasts, strict=True))
        return split if repeating_count >= FEWEST_USERS else None

    def _first_plan(self, model: Model) -> ScoringPlan:
        """How the signals are counted, and the gains that stand unless the held-out events speak against them."""
        histories = self._data.histories
        settings = self._settings.model
        counting = Counting(followers=settings.neighbours if isinstance(settings, Mip) else _USUAL_FOLLOWERS)
        times = on_a_timeline(histories).times
        counting = structs.replace(counting, forecast=momentum_forecast(times, end_of(times)))
        if has_revisits(histories, self._settings.aims) or self._split_with_repeats is not None:
            counting = structs.replace(counting, repeat_horizon=_HORIZON_IN_EVENTS)
        return structs.replace(model.plan, counting=counting, repeats=self._settings.aims.repeats)

    def _kinds_to_try(self, model: Model) -> list[type[Signal]]:
        """The presets `paper` are as published, unless repeats are asked of them."""
        if model.spec.preset != "paper":
            return [kind for kind in SIGNALS if kind.fixed_gains is None]
        return [Network, Repeats] if self._settings.aims.repeats else []

    def _engine(self, model: Model, plan: ScoringPlan, kinds: list[type[Signal]] | None = None) -> Engine:
        """Over the split's past, with these `kinds` of signals counted, or else with those that the `plan` uses."""
        engine = model.engine(self._data.catalogue, self.split.past, plan)
        if kinds is None:
            kinds = [kind for kind in SIGNALS if kind.name in plan.gains.signals]
        # The past never changes, so each signal is counted once.
        uncounted = [kind for kind in kinds if kind.name not in self._stored]
        self._stored |= count_stored(replace(engine.bundle, histories=self._learned), uncounted)
        return replace(engine, bundle=replace(engine.bundle, stored=dict(self._stored)))

    def _calibrate(self, engine: Engine) -> tuple[float, Hits]:
        """The strength with the best nDCG, and its hits. With traits, the highest that is not measurably worse.

        Recall would miss what a strength costs at the top of the list.
        """
        bundle = engine.bundle
        if bundle.plan.combine != "mixture" or not bundle.plan.gains.of_network:
            return 0, self._hits(engine, Query(k=self.k))
        hits = [self._hits(engine, Query(k=self.k, calibration=strength)) for strength in _CALIBRATIONS]
        ndcgs = np.array([hits_at_strength.ndcg for hits_at_strength in hits])
        chosen = ndcgs.mean(axis=1).argmax()
        if bundle.spec.traits:
            losses = ndcgs[chosen] - ndcgs
            is_harmless = losses.mean(axis=1) <= 2 * losses.std(axis=1) / np.sqrt(losses.shape[1])
            # Never none, or a light interest would list a heavy one's items under its own name.
            chosen = max(np.flatnonzero(is_harmless)[-1], 1)
        return _CALIBRATIONS[chosen], hits[chosen]

    def _hits(self, engine: Engine, query: Query) -> Hits:
        return hits_of(served_lists(engine, self.split.users, query), self.split.wanted)
