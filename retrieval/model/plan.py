"""The plan by which a model's interests become a list: what is counted, the gains of the score, and the budget.

An interest's *leaning* towards an item is the item's log-probability under that interest, less that under all of them.
A *window* is the part of a history that the encoder reads.
"""

from typing import Literal

from msgspec import Struct

from retrieval.query import Order

# Three columns that code outside their signals refers to, each as `signal.column`.
NETWORK = "network.log_probability"
POPULARITY = "popularity.log_users"
FORECAST = "trends.forecast"


class Gains(Struct, frozen=True):
    """What each column of each signal is multiplied by, under the name `signal.column`. One that is absent has 0."""

    usual: dict[str, float]
    """The gains for a user with a history."""
    no_history: dict[str, float]
    """The gains for a user without a history."""
    own: dict[str, float] = {}
    """What is added to `usual` for an item that is in the user's history."""

    @property
    def signals(self) -> set[str]:
        """The names of the signals that have a gain for any column."""
        columns = [*self.usual.items(), *self.no_history.items(), *self.own.items()]
        return {column.partition(".")[0] for column, gain in columns if gain}

    @property
    def of_network(self) -> float:
        """The gain of the network's log-probability, which a leaning and a new item's lift are part of."""
        return self.usual.get(NETWORK, 0)


NETWORK_ALONE = Gains(usual={NETWORK: 1.0}, no_history={POPULARITY: 1.0})
TRENDS_ALONE = Gains(usual={FORECAST: 1.0}, no_history={FORECAST: 1.0})


class Forecast(Struct, frozen=True):
    """How an item's share of the next events is foreseen."""

    half_life: float
    """The half-life of the counts of events: in milliseconds, or in users if the log has no times."""
    gains: dict[str, float]
    """By name, the gain of each input of the forecast. `INGREDIENTS` in `signals.trends` lists them."""
    pseudo_count: float = 0.1
    """What is added to each count before its log is taken."""
    busy_power: float = 0
    """In the log, an event counts for less by this power of how many recent events its user has."""


class Counting(Struct, frozen=True, kw_only=True):
    """The settings of the signals' counts."""

    followers: int = 0
    """How many followers each item keeps."""
    forecast: Forecast | None = None
    """How the signal `trends` foresees events. None if no forecast is made."""
    repeat_horizon: float | None = None
    """The time on which the gains of repeats were learned: in milliseconds after a hold-out in time, else in events.

    It is None unless users come back to their own items, or view some that they have yet to buy.
    """


class ScoringPlan(Struct, frozen=True, kw_only=True):
    """Every constant that shapes an answer. It is stored with a model."""

    combine: Literal["mixture", "max", "hierarchy"]
    """How the interests' scores for one item become the network's.

    `mixture` adds up their probabilities by their weights, `max` takes the best, and `hierarchy` follows HieRec's tree.
    """
    order: Order
    """Unless a query says otherwise, whether a list is shared among the interests by `budget`, or goes by `score`."""
    gains: Gains = NETWORK_ALONE
    counting: Counting = Counting()
    repeats: bool = False
    """Whether a user's own targets are eligible unless a query says otherwise."""
    trending: bool = False
    """Whether trends follow the recorded events, form a group of their own, and serve users without a history."""
    horizon: float | None = None
    """The length in milliseconds of the end of the log, if that is what validated the fit."""
    interests_per_root: float | None = None
    """A window of n events gets at most this many times √n interests."""
    merge_cost: tuple[float, float] = (0, 0)
    """In a window of n events, two clusters are one interest if merging them costs `first × n ** second` at most."""
    trait_share: float = 0.55
    """The share of the distance between two events that goes by their traits, where they have any."""
    calibration: float = 0
    """How far each interest favours items of its own kind, and how far weights follow the history's mix."""
    depth: int = 50
    """Candidates are fetched for a list this long. A shorter list is its prefix, and a longer one goes on in stages."""
    fetch: tuple[float, float, float] = (0.0, 1.0, 1.0)
    """An interest fetches `depth × (weight × first + second)` candidates, and the heaviest `depth × third` at least."""
    overall_share: float = 0.8
    """Under the mixture, an item's leaning towards an interest loses this share of itself, if it is above 0.

    Of two items that suit an interest alike, the one that suits the user's other interests too is the likelier. A
    leaning below 0 stays whole, or a light interest would spend its budget on a heavy one's items.
    """
    shortlist: float = 1.25
    """Where only its owner can take an item, the interests choose among this many times their slots' worth of items."""
    decay_per_day: float = 0.01
    """How fast events fade under `weights="decay"`. It is PinnerSage's rate, as in the MIP paper (section 4.3)."""
    trending_depth: int = 4
    """This many times `depth` trending items are candidates, so that the other signals can lift the lesser ones."""
    recency_power: float = 1
    """How steeply `followers.recent` favours the newest events."""


MIXTURE_PLAN = ScoringPlan(combine="mixture", order="budget", fetch=(4.0, 0.2, 2.0), recency_power=2.0)
