"""Learning how fast popularity fades, from several cuts in the last stretch of a log.

A *forecast* ranks items by counts of their events, in which an event's weight halves with each *half-life*. At each
*cut*, it is made from the earlier events, and *catches* the share of the next targets that are on its list. Its
*ingredients* are the values that its gains weigh: such counts at a `fast`, the `usual` and a `slow` half-life, and the
item's popularity and age.
"""

import numpy as np
from msgspec import structs

from retrieval.model.catalogue import Histories, Lists
from retrieval.model.plan import Forecast
from retrieval.signals.trends import INGREDIENTS, Trends
from training.data.splits import half_lives, usual_k
from training.data.turnover import Backtest, horizon_of
from training.settings import Aims
from training.signals.choice import Choices, learn_choice

_CUTS = 12
# The gains are learned on this many items of each cut, those with the highest counts.
_ITEMS = 5000
# Each cut counts as this many choices, against a pull towards the half-life alone.
_CHOICES = 100
_PULL = 1.0
# An event counts for less by this power of how many recent events its user has.
_BUSY_POWER = 0.7
# However many users there are, a few hit items decide a list, so figures within this share of each other are level.
_LEAST_TOLERANCE = 0.04
# A single decayed count. Its half-life is filled in later.
_PLAIN = Forecast(half_life=0, gains={"usual": 1.0})


def learn_forecast(histories: Histories, item_count: int, start: int, aims: Aims, furthest: float = np.inf) -> Forecast:
    """Learn the half-life and the gains with which a forecast of popularity lists the most targets.

    Args:
        histories: The log.
        item_count: The size of the catalogue.
        start: The time from which on the forecast is tried, in epoch milliseconds.
        aims: Which events count as targets.
        furthest: The most milliseconds to look ahead. Within that, it looks as far as the log's turnover suggests.

    Returns:
        The learned forecast, or a plain decayed count where that would have listed clearly more.
    """
    horizon = int(min(horizon_of(histories, item_count, start), furthest))
    backtest = Backtest.of(histories, item_count, start, horizon, aims, _CUTS)
    options = half_lives(backtest.events.times, backtest.clock.end)
    caught, likelihoods = backtest.try_counts(options, _PLAIN.pseudo_count)
    # Two standard errors of the best share, or else the least tolerance.
    tolerance = max(2 * backtest.error_of(caught.max()), _LEAST_TOLERANCE * caught.max())

    # Of the half-lives that chance could have put behind the best, take the one with the highest likelihood.
    is_plausible = caught >= caught.max() - tolerance
    half_life = float(options[np.where(is_plausible, likelihoods, -np.inf).argmax()])
    without_gains = structs.replace(_PLAIN, half_life=half_life, busy_power=_BUSY_POWER)
    forecast, caught_by_forecast = _with_gains(backtest, without_gains)
    if caught_by_forecast >= caught.max() - tolerance:
        return forecast
    best_option = np.lexsort((likelihoods, caught))[-1]  # The most caught, with ties going to the likeliest.
    return structs.replace(_PLAIN, half_life=float(options[best_option]))


def _with_gains(backtest: Backtest, plain: Forecast) -> tuple[Forecast, float]:
    """The `plain` forecast with learned gains, and the mean share of the targets that it lists."""
    events = backtest.events
    first_seen = backtest.clock.first_seen
    hottest = []
    ingredients = []
    for cut in backtest.cuts:
        popularity = events.select(events.times < cut.time).popularity(len(first_seen))
        trends = Trends.of(events, popularity, first_seen, plain, cut.time - 1)
        hot_rows = trends.by_heat[: min(_ITEMS, np.count_nonzero(cut.existing))]
        hottest.append(hot_rows)
        ingredients.append(trends.ingredients(hot_rows))
    shares = Lists.of([cut.future[rows] for cut, rows in zip(backtest.cuts, hottest, strict=True)], float)
    choices = Choices.of(np.concatenate(ingredients), _CHOICES * shares.values, shares.lengths())
    prior = np.array([plain.gains.get(name, 0) for name in INGREDIENTS])
    # A surge must not count against an item.
    floors = {INGREDIENTS.index(name): 0 for name in ("fast", "fast_if_young")}
    gains = learn_choice(choices, prior, _PULL, floors=floors)
    k = usual_k(len(first_seen))
    caught = [
        cut.caught(rows, values @ gains, k)
        for cut, rows, values in zip(backtest.cuts, hottest, ingredients, strict=True)
    ]
    learned = structs.replace(plain, gains=dict(zip(INGREDIENTS, gains.tolist(), strict=True)))
    return learned, float(np.mean(caught))
