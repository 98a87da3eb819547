"""The results of an evaluation, as they are printed and stored."""

from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct

from retrieval.support.notebook import html_table

# The names of the simple rules, which are baselines that a site could run without a model. They list what is popular
# now, or what others chose near the user's latest items. Those with "again" first list the user's own items.
TRENDING = "trending"
BUY_AGAIN = "buy again, then trending"
NEARBY = "chosen nearby"
SEE_AGAIN = "see again, then nearby"
RULES = (TRENDING, BUY_AGAIN, NEARBY, SEE_AGAIN)
# A table with more metrics than this would be too wide for a terminal.
_COLUMNS = 4


class Estimate(Struct, frozen=True):
    """A figure with its 95% confidence interval, over users."""

    value: float
    """The figure."""
    low: float
    """The lower end of the interval."""
    high: float
    """The upper end of the interval."""

    @property
    def margin(self) -> float:
        """The longer side of the interval, since the other may be cut off at 0 or 1."""
        return max(self.high - self.value, self.value - self.low)

    def in_words(self, sign: str = "") -> str:
        """Return the figure as `0.3120 ±0.0210`. With the `sign` "+", a positive value has that in front."""
        return f"{self.value:{sign}.4f} ±{self.margin:.4f}"


Figures: TypeAlias = dict[str, dict[str, Estimate]]
"""Estimates by recommender, and then by metric."""


class Part(Struct, frozen=True):
    """Each recommender's recall on some of the users, or some of their items."""

    users: int
    """How many users the part has."""
    recall: dict[str, Estimate]
    """The recall of each recommender, by its name."""


class Table(NamedTuple):
    """Figures as text, ready to print."""

    header: list[str]
    rows: list[list[str]]


class Evaluation(Struct, frozen=True, kw_only=True):
    """What `evaluate` has measured. A notebook shows it as tables."""

    protocol: Literal["time", "user", "paper", "impressions"]
    """How the events to find were held out."""
    users: int
    """How many users were scored."""
    events: int
    """How many events their lists were to find."""
    figures: Figures
    """The estimates by recommender and then by metric, as in `figures["model"]["recall@50"].value`."""
    parts: dict[str, Part] = {}
    """Recall on parts of the users or of their items, such as repeats and new items."""
    cut: str | None = None
    """The time at which the log was cut, if it was."""
    impressions: int = 0
    """How many impressions were scored, if the log has them."""
    new_users: int = 0
    """How many users had no event before the cut."""
    new_item_events: int = 0
    """How many held-out events were with items that had none before the cut."""
    differences: Figures = {}
    """The first recommender's figures less each other's, with intervals that pair them user by user."""
    rivals: list[str] = []
    """The recommenders that the verdict compares the first one with."""
    verdict: Literal["better", "level", "worse"] | None = None
    """On recall: `worse` than any of the rivals, `better` than all of them, or else `level`."""

    def tables(self) -> list[Table]:
        """The figures, then recall by part, and then the differences, as far as there are any."""
        first_name = next(iter(self.figures))
        metrics = list(self.figures[first_name])
        tables = [self._figures_table(metrics[start : start + _COLUMNS]) for start in range(0, len(metrics), _COLUMNS)]
        if self.parts:
            tables.append(self._parts_table(metrics[0]))
        if self.differences:
            tables.append(self._differences_table(first_name))
        return tables

    def _figures_table(self, metrics: list[str]) -> Table:
        rows = []
        for name, estimates in self.figures.items():
            cells = [estimates[metric].in_words() for metric in metrics]
            rows.append([name, *cells])
        return Table(["", *metrics], rows)

    def _parts_table(self, metric: str) -> Table:
        headings = [f"{name}\n{part.users:,} users" for name, part in self.parts.items()]
        rows = []
        for name in self.figures:
            cells = [part.recall[name].in_words() for part in self.parts.values()]
            rows.append([name, *cells])
        return Table([metric, *headings], rows)

    def _differences_table(self, first_name: str) -> Table:
        metrics = list(next(iter(self.differences.values())))
        rows = []
        for name, differences in self.differences.items():
            cells = [difference.in_words("+") for difference in differences.values()]
            rows.append([name, *cells])
        return Table([f"{first_name}, less", *metrics], rows)

    def _repr_html_(self) -> str:
        caption = f"{self.events:,} held-out events of {self.users:,} users. ± is a 95% confidence interval."
        first, *others = self.tables()
        html = html_table(first.header, first.rows, caption)
        for table in others:
            html += html_table(table.header, table.rows, "")
        return html


class Quality(Struct, frozen=True, kw_only=True):
    """What a fit measures on events that its network has not learned from, for the report."""

    held: Literal["user", "time", "impressions", "new", "newest"]
    """What was held out: some users' latest events, the log's last stretch, or its newest impressions. After a refit
    it is the `newest` of the new events, or in release 0.1 all the `new` ones, as the earlier model scored them."""
    on_test_events: bool = False
    """False in a run of release 0.1 or 0.2, where the same events also decided when training stopped."""
    users: int
    """How many users were scored."""
    events: int
    """How many events they were to find."""
    figures: Figures
    by_history: dict[str, Part] = {}
    """Recall on groups of users, by the length of their history."""
    by_popularity: dict[str, Part] = {}
    """Recall on groups of items, by their popularity."""
    by_budget: dict[str, dict[int, Estimate]] = {}
    """The model's recall, by the query's option `weights` and then by the length of the list."""
    leads: dict[str, Estimate] = {}
    """The model's recall less each baseline's, user by user."""
