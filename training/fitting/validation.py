"""The events that a fit holds out, and what it does with them.

The held-out users are parted at random. Two thirds are *validation* users, whose events decide when training stops,
which attributes count, and what each signal gains. The others are *test* users, whose events decide nothing and give
the figures that the fit reports. Once those are measured, gains and calibration are learned again from both.

A `Split` has everyone's `past`, the `users` who are scored, and the held-out items that each of them `wanted`. A
*check* measures the model during training. A *kind* is the class of a signal. `Evidence` is the held-out users'
candidates, with each signal's values and what the users chose.
"""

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
from training.fitting.progress import TestedPlan
from training.fitting.sampling import Sampler
from training.models.base import Model
from training.settings import HieRec, Mip, Settings
from training.signals.counting import count_stored
from training.signals.evidence import Evidence
from training.signals.gains import Learned, learn_gains, learn_untaught
from training.signals.guests import learn_guest_gains

# The strengths of calibration that are tried.
_CALIBRATIONS = (0.0, 0.25, 0.5, 1.0)
# HieRec has no setting for how many followers an item keeps.
_USUAL_FOLLOWERS = 50
# `ScoringPlan.fetch` for a model that has other signals beside its network. MIP fetches fewer candidates then, since
# those signals propose what lies at the edge of its interests. HieRec fetches more, since they may lift an item from
# below the best of a branch. For a list of n items, an interest fetches `n × (weight × first + second)` candidates, and
# the heaviest `n × third` at least. The keys are the values of `ScoringPlan.combine` for MIP and for HieRec.
_FETCH = {"mixture": (4.0, 0.1, 1.5), "hierarchy": (0.0, 2.0, 2.0)}
# In a hold-out by user, repeats are learned on about this many events of each user.
_HORIZON_IN_EVENTS = 10.0
_TEST_SHARE = 1 / 3


class Validation:
    """Held-out events, scored by recall through the serving code."""

    held: Literal["user", "time", "newest"] = "user"
    """Which events are held out: users' latest, the log's last stretch, or a refit's newest. Subclasses change it."""

    def __init__(self, data: Dataset, settings: Settings, held_out: Split) -> None:
        """Divide the users of `held_out`, a split of `data`, into validation and test users by the `settings`' seed."""
        self.held_out = held_out
        # `split` has the validation users. All three splits have the same past.
        self.split, self.test_split = self._part_users(settings.seed)
        self.k = usual_k(len(data.catalogue))
        self.metric = f"recall@{self.k}"
        self._data = data
        self._settings = settings
        self._stored: dict[str, Signal] = {}  # By name, the signals that a run stores, once they have been counted.

    def _part_users(self, seed: int) -> tuple[Split, Split]:
        """The validation users, and the test users."""
        user_count = len(self.held_out.users)
        is_test = np.random.default_rng(seed).permutation(user_count) < int(_TEST_SHARE * user_count)
        return self.held_out.only(np.flatnonzero(~is_test)), self.held_out.only(np.flatnonzero(is_test))

    @cached_property
    def _learned(self) -> Histories:
        """What the network and the stored signals learn from, until the last pass."""
        past = self.split.past
        # Where the held-out users stand for new visitors, even their pasts are left out of training.
        if self.held != "user" or not are_strangers(self.held_out, self._settings.aims):
            return past
        return past.select(~np.isin(past.owners(), self.held_out.users))

    def past_popularity(self) -> np.ndarray:
        """How many users had each item, before the validation events."""
        counts = self.split.past.popularity(len(self._data.catalogue))
        # HieRec takes a count of 0 for an item that training never meets. Here every item can be drawn as a negative.
        return counts + 1 if isinstance(self._settings.model, HieRec) else counts

    def sampler(self, *, everything: bool, newest: float = 0) -> Sampler:
        """Return a sampler of training examples from the split's past, or with `everything` from the whole log.

        `newest` is the share of the events that an earlier run lacks.
        """
        model = self._settings.model
        histories = self._data.histories if everything else self._learned
        whole_baskets = model.whole_baskets if isinstance(model, Mip) else 0
        older_events = model.older_events if isinstance(model, Mip) else 0
        item_count = len(self._data.catalogue)
        aims = self._settings.aims
        return Sampler(histories, item_count, model.window, model.targets, whole_baskets, aims, newest, older_events)

    def measure(self, model: Model) -> float:
        """The validation figure of one check. The network alone finds only items that are new to their user."""
        engine = model.engine(self._data.catalogue, self.split.past)
        return self._recall(engine, self.split)

    def learn_plan(self, model: Model) -> TestedPlan:
        """Learn the rest of the score beside the trained `model` from the validation users, and test the result."""
        plan, additions = self._plan_from(model, self.split)
        return TestedPlan(self._recall(self._engine(model, plan), self.test_split), plan, additions)

    def learn_from_all(self, model: Model, tested: TestedPlan) -> TestedPlan:
        """Learn the `model`'s plan again, from the test users too. The figure stays that of the `tested` plan."""
        plan, additions = self._plan_from(model, self.held_out)
        return TestedPlan(tested.figure, plan, additions)

    def quality(self, model: Model, tested: TestedPlan) -> Quality:
        """The report's figures for a `model` with its `tested` plan, on the test users."""
        engine = self._engine(model, tested.plan)
        return measure_quality(engine, self._data, self.test_split, self._settings.aims, self.held)

    def served(self, model: Model, tested: TestedPlan) -> float:
        """The test figure of a `model`, with a `tested` plan that was learned earlier."""
        return self._recall(self._engine(model, tested.plan), self.test_split)

    def popularity(self) -> float:
        """The test figure of the most popular items."""
        split = self.test_split
        item_count = len(self._data.catalogue)
        lists = popular_lists(split.past, item_count, split.users, self.k, self._settings.aims.repeats)
        return float(hits_of(lists, split.wanted).recall.mean())

    def _plan_from(self, model: Model, split: Split) -> tuple[ScoringPlan, dict[str, float]]:
        """Learn the signals' gains and then the calibration from the `split`'s users.

        Returns:
            The plan, and the recall that each signal adds for those users.
        """
        kinds = self._kinds_to_try(model)
        plan = self._first_plan(model)
        if kinds:
            plan = structs.replace(plan, fetch=_FETCH.get(plan.combine, plan.fetch))
        engine = self._engine(model, plan, kinds)
        additions: dict[str, float] = {}
        if kinds:
            gains, additions = self._learn_gains(engine, kinds, split)
            engine = replace(engine, bundle=engine.bundle.with_gains(gains))
        return structs.replace(engine.bundle.plan, calibration=self._calibration(engine, split)), additions

    def _learn_gains(self, engine: Engine, kinds: list[type[Signal]], split: Split) -> Learned:
        """Learn from the `split`'s users the gains of the usual lists, then those that only `include_seen` needs."""
        evidence = Evidence.gather(engine, kinds, split)
        learned = learn_gains(evidence, engine.bundle.plan.gains, self.k)
        gains = learned.gains
        if engine.bundle.plan.trending and FORECAST in gains.usual and gains.usual.keys() <= {FORECAST, POPULARITY}:
            # Nothing personal has helped, so what suits the known users is the best list for everyone.
            gains = structs.replace(gains, no_history=gains.usual)
        elif self._data.histories.people is not None:
            gains = structs.replace(gains, no_history=self._guest_gains(engine, kinds, split))
        if self._has_repeats_to_learn:
            split_with_repeats = self._split_with_repeats.of_users(split.users)
            with_repeats = Evidence.gather(engine, kinds, split_with_repeats, Query(include_seen=True))
            # Only the columns that were always 0 in the first evidence, such as those of repeats, get gains from this.
            gains = learn_untaught(gains, evidence, with_repeats)
        return learned._replace(gains=gains)

    def _guest_gains(self, engine: Engine, kinds: list[type[Signal]], split: Split) -> dict[str, float]:
        """Learn the gains for users without a history, of those signals that need none.

        Trends are tried only if the plan follows them, so that otherwise a guest's list does not change with the date.
        """
        kinds = [
            kind for kind in kinds if not kind.needs_history and (kind is not Trends or engine.bundle.plan.trending)
        ]
        return learn_guest_gains(engine, kinds, self._newcomers(), split, self.k)

    def _newcomers(self) -> Split | None:
        """The users who have only held-out events. A hold-out by user has none."""
        return None

    @cached_property
    def _split_with_repeats(self) -> Split:
        """The held-out events as a split in which a user's own items count as targets too."""
        histories = self._data.histories
        is_future = self.held_out.held_out_of(histories)
        if self.held == "user":  # Its cut lies just before a new item, which would make repeats seem rare.
            is_future &= latest_events(histories, repeats=True)
        return split_at(histories, is_future, structs.replace(self._settings.aims, repeats=True))

    @cached_property
    def _has_repeats_to_learn(self) -> bool:
        """Whether enough validation users go back to an item, although the usual lists are to have no repeats."""
        if self._settings.aims.repeats:
            return False
        split = self._split_with_repeats.of_users(self.split.users)
        repeating_count = 0
        for user, wanted in zip(split.users, split.wanted, strict=True):
            past_items = split.past[user][0]
            repeating_count += bool(np.isin(wanted, past_items).any())
        return repeating_count >= FEWEST_USERS

    def _first_plan(self, model: Model) -> ScoringPlan:
        """How the signals are counted, and the gains that stand unless the held-out events speak against them."""
        histories = self._data.histories
        settings = self._settings.model
        counting = Counting(followers=settings.neighbours if isinstance(settings, Mip) else _USUAL_FOLLOWERS)
        # The first forecast of trends is not learned. It says how much of an item's popularity lies at the log's end.
        # In a log without times, the order of the users stands for time.
        times = on_a_timeline(histories).times
        counting = structs.replace(counting, forecast=momentum_forecast(times, end_of(times)))
        if has_revisits(histories, self._settings.aims) or self._has_repeats_to_learn:
            counting = structs.replace(counting, repeat_horizon=_HORIZON_IN_EVENTS)
        return structs.replace(model.plan, counting=counting, repeats=self._settings.aims.repeats)

    def _kinds_to_try(self, model: Model) -> list[type[Signal]]:
        """Return the signals whose gains are to be learned. A preset `paper` has none, unless repeats are asked for."""
        if model.spec.preset != "paper":
            return [kind for kind in SIGNALS if kind.fixed_gains is None]
        return [Network, Repeats] if self._settings.aims.repeats else []

    def _engine(self, model: Model, plan: ScoringPlan, kinds: list[type[Signal]] | None = None) -> Engine:
        """Return an engine over the split's past, with these `kinds` of signals counted, or else the `plan`'s."""
        engine = model.engine(self._data.catalogue, self.split.past, plan)
        if kinds is None:
            kinds = [kind for kind in SIGNALS if kind.name in plan.gains.signals]
        # The past never changes, so each signal is counted once.
        uncounted = [kind for kind in kinds if kind.name not in self._stored]
        self._stored |= count_stored(replace(engine.bundle, histories=self._learned), uncounted)
        return replace(engine, bundle=replace(engine.bundle, stored=dict(self._stored)))

    def _calibration(self, engine: Engine, split: Split) -> float:
        """Return the strength of calibration with the best nDCG on `split`.

        A model with traits gets the highest strength that is not measurably worse than the best. The measure is nDCG
        because recall would miss what a strength costs at the top of the list.
        """
        bundle = engine.bundle
        # Only MIP's preset `default` is calibrated, and only if its network has a gain.
        if bundle.plan.combine != "mixture" or not bundle.plan.gains.of_network:
            return 0
        queries = [Query(k=self.k, calibration=strength) for strength in _CALIBRATIONS]
        ndcgs = np.array([_hits(engine, split, query).ndcg for query in queries])  # [strengths, users]
        chosen = ndcgs.mean(axis=1).argmax()
        if bundle.spec.traits:
            losses = ndcgs[chosen] - ndcgs
            # A strength is harmless if its mean loss is within two standard errors of 0.
            is_harmless = losses.mean(axis=1) <= 2 * losses.std(axis=1) / np.sqrt(losses.shape[1])
            strongest_harmless = np.flatnonzero(is_harmless)[-1]
            # Skip the first strength, 0, at which a light interest would list a heavy one's items under its own name.
            chosen = max(strongest_harmless, 1)
        return _CALIBRATIONS[chosen]

    def _recall(self, engine: Engine, split: Split) -> float:
        return float(_hits(engine, split, Query(k=self.k)).recall.mean())


def _hits(engine: Engine, split: Split, query: Query) -> Hits:
    return hits_of(served_lists(engine, split.users, query), split.wanted)
