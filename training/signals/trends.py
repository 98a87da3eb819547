"""Learning how fast popularity fades, from several cuts in the last stretch of a log."""

import numpy as np

from retrieval.kernels import decayed_counts
from retrieval.model.catalogue import Histories
from retrieval.model.spec import FORECAST_SIGNALS
from retrieval.signals import PSEUDO_COUNT, Clock, Trends
from training.data.splits import half_lives, usual_k, wanted_events
from training.settings import Aims
from training.signals.choice import learn_choice

_CUTS = 12
_MINUTE = 60_000
_ITEMS = 5000
# Each cut counts as this many choices, against a pull towards the half-life alone.
_CHOICES, _SHRINKAGE = 100, 1.0


def horizon_of(histories: Histories, item_count: int, start: int) -> int:
    """How far ahead a list is worth judging: half the median age of what is chosen from `start` on.

    That is an hour or so for news, and for a shop the whole stretch.
    """
    events, clock = histories.accepted(), Clock.of(histories, item_count)
    ages = (events.times - clock.first_seen[events.items])[events.times >= start]
    return int(min(max(np.median(ages) / 2, _MINUTE) if len(ages) else np.inf, max(clock.end - start, 1)))


def learn_trends(histories: Histories, item_count: int, start: int, aims: Aims) -> tuple[float, dict[str, float]]:
    """The half-life that lists the most targets within the horizon, and the gains of the forecast.

    Where a plain decayed count would have listed clearly more than the forecast, it is the forecast.
    """
    events, clock = histories.accepted(), Clock.of(histories, item_count)
    stretch, horizon = (events.times >= start) & (events.times <= clock.end), horizon_of(histories, item_count, start)
    cuts = np.unique(np.quantile(events.times[stretch], np.arange(_CUTS) / _CUTS, method="lower"))
    options, k = half_lives(events.times, clock.end), usual_k(item_count)
    likelihoods, caught, futures = np.zeros(len(options)), np.zeros(len(options)), []
    counted = np.zeros(len(events.times), bool)
    for cut in cuts:
        wanted = wanted_events(events, events.times >= cut, aims) & stretch & (events.times <= cut + horizon)
        # An item that did not yet exist could not be foreseen.
        existing = clock.first_seen < cut
        future = np.bincount(events.items[wanted], minlength=item_count) * existing
        counted |= wanted
        futures.append(future / max(future.sum(), 1))
        counts = decayed_counts(events.items, events.times, item_count, options, cut - 1)[:, existing]
        caught += [_caught(own, futures[-1][existing], k) for own in counts]
        counts += PSEUDO_COUNT
        likelihoods += np.log(counts / counts.sum(axis=1, keepdims=True)) @ futures[-1][existing]
    # Of the half-lives that chance could have put behind the best, the likeliest is taken.
    error = np.sqrt(caught.max() * len(cuts) / max(counted.sum(), 1))
    half_life = float(options[np.where(caught >= caught.max() - 2 * error, likelihoods, -np.inf).argmax()])

    signals, chosen = [], []
    for cut, future in zip(cuts, futures, strict=True):
        popularity = events.select(events.times < cut).popularity(item_count)
        trends = Trends.of(events, popularity, clock.first_seen, half_life, int(cut) - 1)
        rows = trends.by_heat[: min(_ITEMS, np.count_nonzero(clock.first_seen < cut))]
        signals.append(trends.signals(rows))
        chosen.append(future[rows] * _CHOICES)
    plain = np.array([name == "usual" for name in FORECAST_SIGNALS], float)
    # A surge must not count against an item.
    gains = learn_choice(signals, chosen, plain, _SHRINKAGE, never_negative=[FORECAST_SIGNALS.index("fast")])
    forecast = sum(_caught(own @ gains, future, k) for own, future in zip(signals, chosen, strict=True)) / _CHOICES
    if forecast < caught.max() - error:
        half_life, gains = float(options[np.lexsort((likelihoods, caught))[-1]]), plain
    return half_life, dict(zip(FORECAST_SIGNALS, gains.tolist(), strict=True))


def _caught(scores: np.ndarray, future: np.ndarray, k: int) -> float:
    return float(future[np.argsort(-scores, kind="stable")[:k]].sum())
