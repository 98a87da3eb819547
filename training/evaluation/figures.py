"""The results of an evaluation, as they are printed and stored."""

from typing import Literal, TypeAlias

from msgspec import Struct

from retrieval.support.notebook import html_table

# The simple rules.
TRENDING = "trending"
BUY_AGAIN = "buy again, then trending"
NEARBY = "chosen nearby"
SEE_AGAIN = "see again, then nearby"
RULES = (TRENDING, BUY_AGAIN, NEARBY, SEE_AGAIN)
_COLUMNS = 4


class Estimate(Struct, frozen=True):
    """A figure with its 95% confidence interval, over users."""

    value: float
    low: float
    high: float

    def in_words(self, sign: str = "") -> str:
        return f"{self.value:{sign}.4f} ±{max(self.high - self.value, self.value - self.low):.4f}"


Figures: TypeAlias = dict[str, dict[str, Estimate]]
"""By recommender, and then by metric."""


class Part(Struct, frozen=True):
    """Each recommender's recall on some of the users, or some of their items."""

    users: int
    recall: dict[str, Estimate]


class Evaluation(Struct, frozen=True, kw_only=True):
    """`users` counts those scored, and `events` what they were to find.

    `differences` holds the first recommender's figures less each other's, with intervals that pair them user by user.
    `verdict` is on its recall, against the `rivals`: `worse` than any, `better` than all, or else `level`.
    """

    protocol: Literal["time", "user", "paper", "impressions"]
    users: int
    events: int
    figures: Figures
    parts: dict[str, Part] = {}
    cut: str | None = None
    impressions: int = 0
    new_users: int = 0
    new_item_events: int = 0
    differences: Figures = {}
    rivals: list[str] = []
    verdict: Literal["better", "level", "worse"] | None = None

    def tables(self) -> list[tuple[list[str], list[list[str]]]]:
        """Each with its header."""
        first, metrics = next(iter(self.figures.items()))
        tables = [
            (["", *some], [[name, *(own[metric].in_words() for metric in some)] for name, own in self.figures.items()])
            for some in (list(metrics)[start : start + _COLUMNS] for start in range(0, len(metrics), _COLUMNS))
        ]
        if self.parts:
            header = [f"{part}\n{own.users:,} users" for part, own in self.parts.items()]
            rows = [[name, *(own.recall[name].in_words() for own in self.parts.values())] for name in self.figures]
            tables.append(([next(iter(metrics)), *header], rows))
        if self.differences:
            rows = [[name, *(own.in_words("+") for own in gaps.values())] for name, gaps in self.differences.items()]
            tables.append(([f"{first}, less", *next(iter(self.differences.values()))], rows))
        return tables

    def _repr_html_(self) -> str:
        held = f"{self.events:,} held-out events of {self.users:,} users. ± is a 95% confidence interval."
        return "".join(html_table(*table, "" if place else held) for place, table in enumerate(self.tables()))


class Quality(Struct, frozen=True, kw_only=True):
    """What a fit measures on events that its network has not learned from, for the report."""

    held: Literal["user", "time", "impressions", "new", "newest"]
    """Some users' latest events, the log's last stretch, or its newest impressions. After a refit, the newest of
    the new events, or in a run of release 0.1 all the `new` ones, as the earlier model scored them."""
    users: int
    events: int
    figures: Figures
    by_history: dict[str, Part] = {}
    by_popularity: dict[str, Part] = {}
    by_budget: dict[str, dict[int, Estimate]] = {}
    """Recall, by weighting and then by k."""
    leads: dict[str, Estimate] = {}
    """The model's recall less each baseline's, user by user."""
