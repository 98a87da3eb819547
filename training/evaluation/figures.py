"""The results of an evaluation, as they are printed and stored."""

from typing import Literal, TypeAlias

from msgspec import Struct


class Estimate(Struct, frozen=True):
    """A figure with its 95% confidence interval, over users."""

    value: float
    low: float
    high: float


Figures: TypeAlias = dict[str, dict[str, Estimate]]
"""By recommender, and then by metric."""


class Part(Struct, frozen=True):
    """Each recommender's recall on some of the users, or some of their items."""

    users: int
    recall: dict[str, Estimate]


class Evaluation(Struct, frozen=True, kw_only=True):
    """`users` counts those scored, and `events` what they were to find."""

    protocol: Literal["time", "user", "paper", "impressions"]
    users: int
    events: int
    figures: Figures
    parts: dict[str, Part] = {}
    cut: str | None = None
    impressions: int = 0
    new_users: int = 0
    new_item_events: int = 0


class Quality(Struct, frozen=True, kw_only=True):
    """What a fit measures on events that its network has not learned from, for the report."""

    held: Literal["user", "time", "impressions", "new"]
    """Some users' latest events, the log's last stretch, its newest impressions, or what is new since another run."""
    users: int
    events: int
    figures: Figures
    by_history: dict[str, Part] = {}
    by_popularity: dict[str, Part] = {}
    by_budget: dict[str, dict[int, Estimate]] = {}
    """Recall, by weighting and then by k."""
