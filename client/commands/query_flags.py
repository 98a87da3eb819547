"""A query's options as flags, and how their texts are parsed."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

from typer import Option

from retrieval.errors import QueryError
from retrieval.query import Clustering, Order, Query, RowsQuery, Weighting, make_query, make_rows_query
from retrieval.support.console import split_list

FILTER_HELP = (
    "List only items whose attributes meet this condition, such as category=jazz,baking or 'price<=20'. "
    "Repeat the flag for further conditions, which must all hold."
)
EXCLUDE_HELP = "Never list the items with these ids."
SHOW_HELP = "Give these attributes with each item, such as price,brand."

# These match `price<=20`, `2:brand=acme` and `brand=2`.
_CONDITION = re.compile(r"\s*(?P<name>.+?)\s*(?P<sign><=|>=|!=|==?|<|>)\s*(?P<value>\S.*)", re.DOTALL)
_BOOST = re.compile(r"\s*(?P<factor>\d+\.?\d*|\.\d+)\s*:(?P<condition>.+)", re.DOTALL)
_NAMED_NUMBER = re.compile(r"(?P<name>.+?)\s*=\s*(?P<number>[0-9]{1,9})", re.DOTALL)

_Conditions: TypeAlias = dict[str, dict[str, str | list[str]]]
"""For each attribute, the value or the values that follow each sign."""
_Event: TypeAlias = str | tuple[str, str | None, str | None]
"""An item, or an item with its time and its type."""


def _option(summary: str, *names: str, **settings: Any) -> Any:
    return Option(*names, help=summary, rich_help_panel="Query options", **settings)


def _rule(summary: str, **settings: Any) -> Any:
    return Option(help=summary, rich_help_panel="Rules for a page", **settings)


@dataclass(frozen=True)
class QueryFlags:
    """The options that hold for one list and for a page of rows alike."""

    interests: Annotated[
        int | None, _option("How many interests MIP looks for in the history, up to 50.", show_default="automatic")
    ] = None
    clustering: Annotated[Clustering, _option("The method by which MIP groups a history into interests.")] = "ward"
    weights: Annotated[
        Weighting,
        _option("Whether the interests' weights are the learned ones, are equal, or decay with their events' age."),
    ] = "learned"
    calibration: Annotated[
        float | None,
        _option(
            "How firmly the items keep to the mix of kinds in the history, from 0 (not at all) to 10.",
            show_default="as learned",
        ),
    ] = None
    exclude: Annotated[list[str] | None, _option(EXCLUDE_HELP, metavar="ID,…")] = None
    allow: Annotated[list[str] | None, _option("List only the items with these ids.", metavar="ID,…")] = None
    include_seen: Annotated[
        bool | None,
        _option(
            "Whether items from the user's own history may be listed. By default they may if the model was fitted "
            "with --repeats.",
            "--include-seen/--new-only",
            show_default="as trained",
        ),
    ] = None
    filter: Annotated[list[str] | None, _option(FILTER_HELP, metavar="CONDITION")] = None
    max_age: Annotated[
        str | None, _option("List only items whose first event is this recent, such as 6h or 7d.", metavar="DURATION")
    ] = None
    now: Annotated[
        str | None,
        _option(
            "Answer as of this time, which is an ISO date or epoch seconds or milliseconds. Trends, repeats and ages "
            "are reckoned from it, and later events are left out.",
            metavar="TIME",
            show_default="the time of the newest event",
        ),
    ] = None
    context: Annotated[
        list[str] | None,
        _option(
            "Set an attribute of the user for this query, such as country=France. Repeat the flag for further ones.",
            metavar="NAME=VALUE",
        ),
    ] = None
    about: Annotated[
        list[str] | None, _rule("List items that go with these, as for a product page or a basket.", metavar="ID,…")
    ] = None
    boost: Annotated[
        list[str] | None,
        _rule(
            "Make the items that meet a condition likelier or less likely: with 2:brand=acme, that brand's are twice "
            "as likely. Repeat the flag for up to ten boosts.",
            metavar="BY:CONDITION",
        ),
    ] = None
    max_per: Annotated[
        list[str] | None,
        _rule(
            "Cap how many items share a value of an attribute: brand=2 allows two of each brand.", metavar="NAME=N,…"
        ),
    ] = None
    max_repeats: Annotated[
        float | None,
        _rule("The largest share of the items, from 0 to 1, that may be from the user's own history.", metavar="SHARE"),
    ] = None
    show: Annotated[list[str] | None, _rule(SHOW_HELP, metavar="NAME,…")] = None

    def rows_query(self, user: str | None, history: list[str] | None, rows: int, per_row: int) -> RowsQuery:
        """Make the query for a home page, from these options and the texts or numbers of four more flags."""
        events = _parse_history(history)
        return make_rows_query(user, events, rows=rows, per_row=per_row, **self._keywords())

    def _keywords(self) -> dict[str, Any]:
        """These options as Python's callers give them."""
        return {
            "interests": self.interests,
            "clustering": self.clustering,
            "weights": self.weights,
            "calibration": self.calibration,
            "exclude": split_list(self.exclude),
            "allow": None if self.allow is None else split_list(self.allow),
            "include_seen": self.include_seen,
            "filter": parse_conditions(self.filter),
            "max_age": self.max_age,
            "now": self.now,
            "context": _parse_context(self.context),
            "about": split_list(self.about),
            "boost": [_parse_boost(text) for text in self.boost or []],
            "max_per": _parse_named_numbers(self.max_per, "--max-per"),
            "max_repeats": self.max_repeats,
            "show": split_list(self.show),
        }


@dataclass(frozen=True)
class ListFlags(QueryFlags):
    """The options of one list."""

    k: Annotated[int, Option("-k", help="How many items to recommend, up to 10,000.")] = 50
    order: Annotated[
        Order | None,
        _option(
            "`budget` shares the list among the user's interests by their weights, and `score` takes the best items "
            "overall.",
            show_default="the model's",
        ),
    ] = None
    offset: Annotated[int | None, _rule("Skip this many items of the list, to get a later page of it.")] = None
    pin: Annotated[
        list[str] | None, _rule("Put items at fixed ranks: 1001=1 puts item 1001 first.", metavar="ID=RANK,…")
    ] = None

    def query(self, user: str | None = None, history: list[str] | None = None) -> Query:
        """Make the query for a list, from these options and the texts of --user and --history."""
        keywords = self._keywords()
        pin = _parse_named_numbers(self.pin, "--pin")
        events = _parse_history(history)
        return make_query(user, events, **keywords, k=self.k, order=self.order, offset=self.offset, pin=pin)


def parse_conditions(texts: list[str] | None, flag: str = "--filter") -> _Conditions:
    """Parse `texts` such as `price<=20` into a query's `filter`. An error names the `flag` that they came from."""
    conditions: _Conditions = {}
    for text in texts or []:
        match = _CONDITION.fullmatch(text)
        if match is None:
            raise QueryError(f"{flag} {text!r:.60} is not a condition. Write category=a,b or, in quotes, 'price<=20'.")
        name = match["name"]
        sign = match["sign"].replace("==", "=")
        values_by_sign = conditions.setdefault(name, {})
        if sign in values_by_sign:
            raise QueryError(f"{flag} has {name}{sign} twice. Give it once; = and != take a list, as in a,b.")
        if sign in ("=", "!="):
            values_by_sign[sign] = split_list([match["value"]])
        else:
            values_by_sign[sign] = match["value"]
    return conditions


def _parse_boost(text: str) -> dict[str, Any]:
    """Parse BY:CONDITION."""
    match = _BOOST.fullmatch(text)
    if match is None:
        raise QueryError(f"--boost {text!r:.60} is not a factor and a condition. Write 2:brand=acme or '0.5:price>20'.")
    return {"filter": parse_conditions([match["condition"]], "--boost"), "by": float(match["factor"])}


def _parse_context(texts: list[str] | None) -> dict[str, str]:
    """Parse each NAME=VALUE. A value may have commas in it."""
    context = {}
    for text in texts or []:
        name, sign, value = text.partition("=")
        if not sign or not name.strip():
            raise QueryError(f"--context {text!r:.60} is not a name, = and a value. Write country=France.")
        context[name.strip()] = value
    return context


def _parse_named_numbers(texts: list[str] | None, flag: str) -> dict[str, int]:
    """Parse lists of NAME=N. An error names the `flag` that they came from."""
    numbers: dict[str, int] = {}
    for text in split_list(texts):
        match = _NAMED_NUMBER.fullmatch(text)
        if match is None or match["name"] in numbers:
            raise QueryError(f"{flag} {text!r:.60} is not a new name, = and a whole number.")
        numbers[match["name"]] = int(match["number"])
    return numbers


def _parse_history(texts: list[str] | None) -> list[_Event]:
    return [_parse_event(text) for text in split_list(texts)]


def _parse_event(text: str) -> _Event:
    """Parse ID, ID@TIME or ID@TIME/TYPE."""
    if "@" not in text:
        return text
    item, _, time_and_type = text.rpartition("@")
    time, _, event_type = time_and_type.partition("/")
    if event_type[:1].isdecimal() and "/" in event_type:
        # This is a date such as 03/01/2024. Kept whole, it is refused as a time.
        return item, time_and_type, None
    return item, time or None, event_type or None
