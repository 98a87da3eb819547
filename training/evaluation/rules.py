"""The one-line rules that shops and publishers run: "trending", and "buy again, then trending"."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from retrieval.kernels import decayed_counts, distinct
from retrieval.model.clock import end_of
from retrieval.pipeline.history import History
from retrieval.query import Query
from training.data.splits import Split, half_lives, last_stretch, split_at
from training.evaluation.figures import BUY_AGAIN, TRENDING
from training.evaluation.metrics import hits_of, stack_lists
from training.settings import Aims

_TUNING_USERS = 2000
_OWN_SHARES = (1.0, 0.9, 0.8, 0.6, 0.4, 0.2)


@dataclass(frozen=True)
class Rule:
    """A user's own items by their decayed counts, up to a share of the list, and then everyone's by theirs."""

    half_life: float
    own_half_life: float = np.inf
    own_share: float = 0

    def lists(self, split: Split, k: int, repeats: bool) -> np.ndarray:
        events, end = split.past.accepted(), end_of(split.past.times)
        fame = np.bincount(events.items)
        (heat,) = decayed_counts(events.items, events.times, len(fame), np.array([self.half_life]), end)
        order = np.lexsort((-fame, -heat))[: np.count_nonzero(fame)]

        def best(history: History) -> np.ndarray:
            barred = history.barred(events.meanings, repeats)
            own, places = np.unique(history.items, return_inverse=True)
            counts = np.bincount(places, np.exp2((history.times - end).clip(max=0) / self.own_half_life))
            own = own[np.lexsort((-heat[own], -counts))]
            own = own[~np.isin(own, barred)][: round(self.own_share * k)]
            others = order[: k + len(barred)]
            return distinct(np.append(own, others[~np.isin(others, barred)]))[:k]

        histories = (History.stored(Query(), split.past, user) for user in split.users)
        return stack_lists(map(best, histories), len(split.users), k)


def tuned_rules(split: Split, k: int, aims: Aims) -> dict[str, Rule]:
    """The rules with the best recall on this split. Buying again is one only where own items are eligible."""

    def best(rule: Rule, **options: np.ndarray | tuple[float, ...]) -> Rule:
        for name, values in options.items():
            rule = max(map(partial(_changed, rule, name), values), key=recall)
        return rule

    def recall(rule: Rule) -> float:
        return hits_of(rule.lists(split, k, aims.repeats), split.wanted).recall.mean() if len(split.users) else 0.0

    spans = half_lives(split.past.times, end_of(split.past.times))[::-1]
    rules = {TRENDING: best(Rule(spans[0]), half_life=spans)}
    if aims.repeats or (split.past.event_types is not None and split.past.event_types.has_prospects):
        own = best(replace(rules[TRENDING], own_share=1), own_half_life=spans, own_share=_OWN_SHARES)
        rules[BUY_AGAIN] = best(own, half_life=spans)
    return rules


def rule_lists(split: Split, k: int, aims: Aims, horizon: float = np.inf) -> dict[str, np.ndarray]:
    """Each rule is tuned on the last stretch of the past, as the model is, or on its last `horizon` if that is less."""
    past = split.past
    start = max(last_stretch(past.times) or past.times.max() + 1, end_of(past.times) - horizon)
    earlier = split_at(past, past.times >= start, aims)
    rules = tuned_rules(earlier.sample(_TUNING_USERS), k, aims)
    return {name: rule.lists(split, k, aims.repeats) for name, rule in rules.items()}


def _changed(rule: Rule, name: str, value: float) -> Rule:
    return replace(rule, **{name: value})
