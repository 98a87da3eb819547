"""Learning how fast popularity fades, from several cuts in the last stretch of a log."""

from typing import NamedTuple

import numpy as np
from msgspec import structs

from retrieval.kernels import decayed_counts
from retrieval.model.catalogue import Histories, Lists
from retrieval.model.clock import Clock
from retrieval.model.plan import Forecast
from retrieval.signals.trends import INGREDIENTS, Trends
from training.data.splits import half_lives, usual_k, wanted_events
from training.settings import Aims
from training.signals.choice import Choices, learn_choice

_CUTS = 12
_MINUTE = 60_000
_ITEMS = 5000
# Each cut counts as this many choices, against a pull towards the half-life alone.
_CHOICES = 100
_PULL = 1.0
_PLAIN = Forecast(half_life=0, gains={"usual": 1.0})


class _Cut(NamedTuple):
    time: int
    existing: np.ndarray
    """Whether each item had been seen by then. Another could not be foreseen."""
    future: np.ndarray
    """Each item's share of the targets within the horizon."""


def horizon_of(histories: Histories, item_count: int, start: int) -> int:
    """How far ahead a list is worth judging: half the median age of what is chosen from `start` on.

    That is an hour or so for news, and for a shop the whole stretch.
    """
    events = histories.accepted()
    clock = Clock.of(histories, item_count)
    stretch = max(clock.end - start, 1)
    ages = (events.times - clock.first_seen[events.items])[events.times >= start]
    if not len(ages):
        return stretch
    return int(min(max(np.median(ages) / 2, _MINUTE), stretch))


def learn_forecast(histories: Histories, item_count: int, start: int, aims: Aims) -> Forecast:
    """The half-life and the gains that list the most of the targets, as `aims` defines them, from `start` on.

    Where a plain decayed count would have listed clearly more than the learned forecast, it is the forecast.
    """
    events = histories.accepted()
    clock = Clock.of(histories, item_count)
    k = usual_k(item_count)
    cuts, target_count = _cuts(events, clock, start, horizon_of(histories, item_count, start), aims)
    options = half_lives(events.times, clock.end)
    caught, likelihoods = _try_half_lives(events, cuts, options, k)
    error = np.sqrt(caught.max() * len(cuts) / max(target_count, 1))

    # Of the half-lives that chance could have put behind the best, the likeliest is taken.
    is_plausible = caught >= caught.max() - 2 * error
    half_life = float(options[np.where(is_plausible, likelihoods, -np.inf).argmax()])
    forecast, caught_by_forecast = _with_gains(events, clock, cuts, structs.replace(_PLAIN, half_life=half_life), k)
    if caught_by_forecast >= caught.max() - error:
        return forecast
    return structs.replace(_PLAIN, half_life=float(options[np.lexsort((likelihoods, caught))[-1]]))


def _cuts(events: Histories, clock: Clock, start: int, horizon: int, aims: Aims) -> tuple[list[_Cut], int]:
    """The cuts from `start` on, and how many targets lie within the `horizon` of any."""
    in_stretch = (events.times >= start) & (events.times <= clock.end)
    times = np.unique(np.quantile(events.times[in_stretch], np.arange(_CUTS) / _CUTS, method="lower"))
    cuts = []
    is_target = np.zeros(len(events.times), bool)
    for time in times.tolist():
        wanted = wanted_events(events, events.times >= time, aims) & in_stretch & (events.times <= time + horizon)
        existing = clock.first_seen < time
        counts = np.where(existing, np.bincount(events.items[wanted], minlength=len(existing)), 0)
        cuts.append(_Cut(time, existing, counts / max(counts.sum(), 1)))
        is_target |= wanted
    return cuts, int(is_target.sum())


def _try_half_lives(events: Histories, cuts: list[_Cut], options: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """For a plain count at each half-life, summed over the cuts: the share that `k` items catch, and the likelihood."""
    caught = np.zeros(len(options))
    likelihoods = np.zeros(len(options))
    for cut in cuts:
        future = cut.future[cut.existing]
        counts = decayed_counts(events.items, events.times, len(cut.existing), options, cut.time - 1)[:, cut.existing]
        caught += [_caught(counts_at_option, future, k) for counts_at_option in counts]
        counts += _PLAIN.pseudo_count
        likelihoods += np.log(counts / counts.sum(axis=1, keepdims=True)) @ future
    return caught, likelihoods


def _with_gains(events: Histories, clock: Clock, cuts: list[_Cut], plain: Forecast, k: int) -> tuple[Forecast, float]:
    """The `plain` forecast with learned gains, and the share that `k` items then catch, summed over the cuts."""
    ingredients = []
    futures = []
    for cut in cuts:
        popularity = events.select(events.times < cut.time).popularity(len(cut.existing))
        trends = Trends.of(events, popularity, clock.first_seen, plain, cut.time - 1)
        rows = trends.by_heat[: min(_ITEMS, np.count_nonzero(cut.existing))]
        ingredients.append(trends.ingredients(rows))
        futures.append(cut.future[rows])
    shares = Lists.of(futures, float)
    choices = Choices.of(np.concatenate(ingredients), _CHOICES * shares.values, shares.lengths())
    prior = np.array([plain.gains.get(name, 0) for name in INGREDIENTS])
    # A surge must not count against an item.
    gains = learn_choice(choices, prior, _PULL, floors={INGREDIENTS.index("fast"): 0})
    caught = sum(_caught(values @ gains, future, k) for values, future in zip(ingredients, futures, strict=True))
    return structs.replace(plain, gains=dict(zip(INGREDIENTS, gains.tolist(), strict=True))), caught


def _caught(scores: np.ndarray, future: np.ndarray, k: int) -> float:
    return float(future[np.argsort(-scores, kind="stable")[:k]].sum())
