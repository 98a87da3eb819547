"""A query and its limits. Every path validates with this one definition."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import islice
from typing import Annotated, Any, Literal, TypeAlias, TypedDict, TypeVar

import msgspec
from msgspec import Meta, Struct

from retrieval.errors import QueryError, bad_field
from retrieval.support.plain import MAX_ID_BYTES, id_text, plain_condition, plain_scalar, plain_time
from retrieval.support.times import duration, milliseconds

MAX_K = 10_000  # The last rank that a list may reach.
MAX_HISTORY = 10_000  # Events in a query's `history`.
MAX_INTERESTS = 50
MAX_FILTER = 1_000_000  # Ids in one list, such as `exclude` or `allow`.
MAX_VALUES = 10_000  # Values in one comparison of a filter.
MAX_TEXT = 10_000  # The length of one such value, and of a text in an item's update.
MAX_RULES = 10  # Boosts, and also attributes in `max_per`.
MAX_ROWS = 50  # Rows of a home page.
MAX_PER_ROW = 200
MAX_NAMED = 1000  # Items in `about`, and also in `pin`.
MAX_AUDIENCE = 1_000_000  # Users in an audience.
MAX_AUDIENCE_ITEMS = 100  # Items for which one audience is found.
MAX_QUANTITY = 1e12  # The size of an event's quantity, whatever its sign.

Clustering = Literal["ward", "kmeans", "spectral", "birch", "dbscan"]
Weighting = Literal["learned", "equal", "decay"]
Order = Literal["budget", "score"]
Device = Literal["auto", "cpu", "cuda"]

Time: TypeAlias = datetime | str | float | None
History: TypeAlias = Iterable[str | int | Sequence[Any]]
"""Each event is an item, or an item and its time, which a type, a quantity and an id may follow."""
Value: TypeAlias = str | bool | int | float
_Values: TypeAlias = Value | Annotated[list[Value], Meta(max_length=MAX_VALUES)]
Condition: TypeAlias = _Values | dict[Literal["=", "!=", "<", "<=", ">", ">="], _Values]
_Id = Annotated[str, Meta(max_length=MAX_ID_BYTES)]
_Ids = Annotated[list[_Id], Meta(max_length=MAX_FILTER)]
Conditions = Annotated[dict[_Id, Condition], Meta(max_length=100)]
Context = Annotated[dict[_Id, _Id | bool | int | float | None], Meta(max_length=100)]
_Count = Annotated[int, Meta(ge=1, le=MAX_K)]


class RowOptions(TypedDict, total=False):
    """The keyword arguments of `rows`; `Query` holds their defaults and limits."""

    interests: int | None
    clustering: Clustering
    weights: Weighting
    calibration: float | None
    signals: bool
    exclude: Iterable[str | int]
    allow: Iterable[str | int] | None
    include_seen: bool | None
    filter: Mapping[str, Any]
    max_age: str | timedelta | None
    now: Time
    about: Iterable[str | int]
    boost: Iterable[Mapping[str, Any]]
    max_per: Mapping[str, int]
    max_repeats: float | None
    show: Iterable[str]
    context: Mapping[str, Any]


class Options(RowOptions, total=False):
    """The keyword arguments of `recommend`."""

    order: Order | None
    reasons: bool
    offset: int | None
    pin: Mapping[Any, int]


class Event(Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    """One event of a query's history, as a list: an item and its time, which a type, a quantity and an id may
    follow."""

    item: _Id
    time: float | str | None
    type: _Id | None = None
    quantity: Annotated[float, Meta(gt=-MAX_QUANTITY, lt=MAX_QUANTITY)] | None = None
    id: _Id | None = None


class Boost(Struct, frozen=True, forbid_unknown_fields=True):
    """A rule that makes some items likelier, or less likely."""

    filter: Annotated[dict[_Id, Condition], Meta(min_length=1, max_length=100)]
    """Conditions on the items' attributes, as a query's `filter` takes them."""
    by: Annotated[float, Meta(ge=1e-12, le=1e12)]
    """The items that meet them are this many times as likely."""


class Query(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A request for one list. Without a `user` and a `history`, its items are the popular or trending ones."""

    user: _Id | None = None
    """The id of a user from the log or the store."""
    history: Annotated[list[_Id | Event], Meta(max_length=MAX_HISTORY)] = []
    """Further events, oldest first, after the user's own. Each is an item's id, or a list of that and a time."""
    k: Annotated[int, Meta(ge=1, le=MAX_K)] = 50
    """How many items."""
    interests: Annotated[int, Meta(ge=1, le=MAX_INTERESTS)] | None = None
    """How many interests MIP looks for. Without it, that follows the history."""
    clustering: Clustering = "ward"
    """How MIP parts a history into interests."""
    weights: Weighting = "learned"
    """Whether the interests' weights are the learned ones, are equal, or decay with the age of their events."""
    order: Order | None = None
    """`budget` shares the list among the interests, and `score` takes the best overall. The model has a default."""
    exclude: _Ids = []
    """Items to leave out."""
    allow: _Ids | None = None
    """If given, only these items may be listed."""
    include_seen: bool | None = None
    """Whether the user's own items may be listed. By default they may if the model was fitted with `--repeats`."""
    filter: Conditions = {}
    """Conditions on the items' attributes, which must all hold: `{"category": "jazz", "price": {"<=": 20}}`."""
    max_age: str | None = None
    """Only items whose first event is this recent, such as `6h` or `7d`."""
    now: float | str | None = None
    """The time to answer at, as an ISO date, or epoch seconds or milliseconds. Later events are left out. By default it
    is that of the newest event."""
    offset: Annotated[int, Meta(ge=0, lt=MAX_K)] | None = None
    """How many ranks to skip, for a later page of the same list."""
    about: Annotated[list[_Id], Meta(max_length=MAX_NAMED)] = []
    """The items of a product page or a basket. The list then has other items that go with them."""
    boost: Annotated[list[Boost], Meta(max_length=MAX_RULES)] = []
    """Rules that make some items likelier, or less likely."""
    max_per: Annotated[dict[_Id, _Count], Meta(max_length=MAX_RULES)] = {}
    """The most items that may share a value of an attribute: `{"brand": 2}`."""
    pin: Annotated[dict[_Id, _Count], Meta(max_length=MAX_NAMED)] = {}
    """Items to show at fixed ranks: `{"1001": 1}`."""
    max_repeats: Annotated[float, Meta(ge=0, le=1)] | None = None
    """The largest share of the list that may be the user's own items."""
    show: Annotated[list[_Id], Meta(max_length=100)] = []
    """The attributes that each item should have in its `attributes`."""
    calibration: Annotated[float, Meta(ge=0, le=10)] | None = None
    """How firmly the list keeps to the history's mix of kinds. The fit has chosen a default."""
    reasons: bool = False
    """Whether a table has the columns `interest_name`, `because` and `reason`. An answer always has them."""
    signals: bool = False
    """Whether each item has the terms of its score."""
    context: Context = {}
    """The user's attributes for this query, such as their country. They go over those in the users file."""

    @property
    def has_rules(self) -> bool:
        """Whether the query has any option that takes a page of rules to apply, such as a pin or a cap."""
        if self.offset is not None or self.max_repeats is not None:
            return True
        return bool(self.about or self.boost or self.max_per or self.pin)

    def events(self) -> list[tuple[str, int | None, str, float | None]]:
        """The history as (item, epoch milliseconds, type in lower case, quantity). An id counts once."""
        events: list[tuple[str, int | None, str, float | None]] = []
        ids = set()
        for event in self.history:
            if isinstance(event, str):
                events.append((event, None, "", None))
            elif event.id is None or event.id not in ids:
                # An event without an id is never taken for a copy.
                ids.add(event.id)
                kind = (event.type or "").strip().lower()
                events.append((event.item, _time("history", event.time), kind, event.quantity))
        return events

    def moment(self) -> int | None:
        """`now`, in epoch milliseconds."""
        return _time("now", self.now)


class RowsQuery(Query, frozen=True, omit_defaults=False):
    """A request for a home page. It takes most of a query's options."""

    rows: Annotated[int, Meta(ge=1, le=MAX_ROWS)] = 4
    """How many rows, at most. One that cannot be filled is left out."""
    per_row: Annotated[int, Meta(ge=1, le=MAX_PER_ROW)] = 10
    """How many items each row has."""


LISTS_ONLY = ("k", "order", "offset", "pin", "reasons")
"""The fields of a query that mean nothing for rows."""
_Kind = TypeVar("_Kind", bound=Query)


def make_query(user: str | int | None = None, history: History = (), **options: Any) -> Query:
    """Validate a Python caller's arguments. Whole numbers are accepted as ids."""
    return _made(Query, user, history, options)


def make_rows_query(user: str | int | None = None, history: History = (), **options: Any) -> RowsQuery:
    """Validate a Python caller's arguments for a home page."""
    return _made(RowsQuery, user, history, options)


def _made(kind: type[_Kind], user: str | int | None, history: History, options: Mapping[str, Any]) -> _Kind:
    """Make and validate a query of this `kind` from Python values."""
    fields = {"user": id_text(user), "history": [_event(event) for event in _listed("history", history)]}
    for name, value in options.items():
        fields[name] = _plain_option(name, value)
    try:
        return _checked(msgspec.convert(fields, kind))
    except msgspec.ValidationError as error:
        raise _refusal(error) from None


def _plain_option(name: str, value: Any) -> Any:
    """The `value` of the option with this `name`, as JSON would have it."""
    if value is None:
        return {} if name in ("filter", "context") else None
    if name in ("exclude", "allow", "about", "show"):
        return [id_text(item) for item in _listed(name, value)]
    if name == "now":
        return plain_time(value)
    if name == "max_age" and isinstance(value, timedelta):
        return f"{value.total_seconds():f}s"
    if name == "filter":
        return plain_condition(value)
    if name == "boost":
        return [plain_condition(boost) for boost in _listed(name, value)]
    if name == "pin" and isinstance(value, Mapping):
        return {id_text(item): plain_scalar(rank) for item, rank in value.items()}
    if name in ("max_per", "context") and isinstance(value, Mapping):
        return {attribute: plain_scalar(setting) for attribute, setting in value.items()}
    return plain_scalar(value)


def for_each(users: Iterable[str | int], template: Query) -> list[Query]:
    """A copy of the query `template` for each of the `users`."""
    ids = []
    for part in _in_parts(_listed("users", users)):
        ids += id_list("users", part)
    return [msgspec.structs.replace(template, user=user) for user in ids]


def _in_parts(values: Iterable[Any]) -> Iterator[list[Any]]:
    """Split `values` into lists that are short enough for `id_list`."""
    iterator = iter(values)
    while part := list(islice(iterator, MAX_FILTER)):
        yield part


def id_list(name: str, values: Iterable[str | int]) -> list[str]:
    """Validate a list of ids that is no part of a query."""
    ids = [id_text(value) for value in _listed(name, values)]
    try:
        msgspec.json.encode(msgspec.convert(ids, _Ids))
    except UnicodeError:
        raise bad_field(name, "an id is not valid Unicode text") from None
    except msgspec.ValidationError as error:
        raise _refusal(error, name) from None
    return ids


def parse_query(text: bytes) -> Query:
    """Validate a query that arrived as JSON. Whole numbers are accepted as ids, by a slower way."""
    return _parsed(Query, text)


def parse_rows_query(text: bytes) -> RowsQuery:
    """Validate a query for a home page that arrived as JSON."""
    return _parsed(RowsQuery, text)


def _parsed(kind: type[_Kind], text: bytes) -> _Kind:
    """Decode and validate a query of this `kind` from the JSON in `text`."""
    try:
        try:
            return _checked(msgspec.json.decode(text, type=kind))
        except msgspec.ValidationError as error:
            has_number_as_id = re.match(r"Expected `str.*got `int`", str(error))
            if not has_number_as_id:
                raise
        # Some id is a number, so the query is read as a Python caller's is, which turns numbers into text.
        fields = msgspec.json.decode(text, type=dict[str, Any])
        user = fields.pop("user", None)
        history = fields.pop("history", ())
        return _made(kind, user, history, fields)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise _refusal(error) from None


def comparisons(condition: Condition) -> list[tuple[str, list[Value]]]:
    """A condition as signs, each with its values."""
    signed = condition.items() if isinstance(condition, dict) else [("=", condition)]
    return [(sign, values if isinstance(values, list) else [values]) for sign, values in signed]


def _checked(query: _Kind) -> _Kind:
    """Return the `query`, or raise an error for a fault that its fields' types and limits do not catch."""
    if isinstance(query, RowsQuery):
        _check_rows(query)
    # Each of these raises for a time that it cannot read.
    query.events()
    query.moment()
    if query.max_age is not None and duration(query.max_age) is None:
        raise bad_field("max_age", f"{query.max_age!r:.40} is not a duration such as 90m, 6h or 7d")
    if query.has_rules:
        _check_rules(query)
    _check_conditions("filter", query.filter)
    for boost in query.boost:
        _check_conditions("boost", boost.filter)
    try:
        # Encoding fails for text that is not valid Unicode, such as a lone surrogate.
        msgspec.json.encode(query)
    except UnicodeError:
        raise QueryError("Bad query: an id or a value is not valid Unicode text.") from None
    return query


def _check_conditions(field: str, conditions: Mapping[str, Condition]) -> None:
    for name, condition in conditions.items():
        for sign, values in comparisons(condition):
            if len(values) != 1 and sign not in ("=", "!="):
                raise bad_field(field, f"{name:.40} {sign} takes one value")
            # The comparison with 1e300 refuses NaN and the infinities, and whole numbers that no float could hold.
            if not all(len(value) <= MAX_TEXT if isinstance(value, str) else abs(value) < 1e300 for value in values):
                problem = f"a number that is not finite, or text of over {MAX_TEXT:,} characters"
                raise bad_field(field, f"{name:.40} has {problem}")


def _check_rows(query: RowsQuery) -> None:
    plain = Query()
    for name in LISTS_ONLY:
        if getattr(query, name) != getattr(plain, name):
            raise bad_field(name, "it is for a list. A page of rows has `rows` and `per_row`")


def _check_rules(query: Query) -> None:
    if (query.offset or 0) + query.k > MAX_K:
        raise QueryError(f"Bad query: `offset` and `k` together may reach rank {MAX_K:,} at most.", field="offset")
    by_rank: dict[int, str] = {}
    for item, rank in query.pin.items():
        if item in query.about:
            raise bad_field("pin", f"it asks for item {item!r:.40}, which `about` keeps out of the list")
        first_at_rank = by_rank.setdefault(rank, item)
        if first_at_rank != item:
            raise bad_field("pin", f"it puts both {by_rank[rank]!r:.40} and {item!r:.40} at rank {rank}")


def located(error: Exception) -> tuple[str, str | None]:
    """The problem that msgspec has found in some JSON, and the path of the field that has it, such as `events[2].time`.

    msgspec tells these only in its message, so this is the one place that reads one.
    """
    problem, _, path = str(error).replace("at `key` in", "at").partition(" - at `$")
    path = path.rstrip("`").lstrip(".")
    named = re.search(r"(?:unknown|required) field `([^`]+)`", problem)
    if named:
        path = f"{path}.{named[1]}" if path else named[1]
    return problem, path[:100] or None


def _refusal(error: Exception, field: str | None = None) -> QueryError:
    """The `QueryError` for an `error` from msgspec. `field` names what was checked, if that was no whole query."""
    problem, path = located(error)
    if field is None:
        field = path
    elif path is not None:
        field += path  # Its place in a list, such as `[1]`.
    if re.fullmatch(r"Expected `str.*got `float`", problem):
        problem += ". A float is an id only if it is a whole number, so leave out missing values"
    if field is None:
        return QueryError(f"Bad query: {problem:.200}.")
    return bad_field(field, problem[:200])


def _listed(name: str, values: Any) -> Iterable[Any]:
    """Return the `values` of the field `name`, or raise an error if they are text, a frame or not iterable."""
    if type(values) in (list, tuple):  # A shortcut for the usual case.
        return values
    is_frame = hasattr(type(values), "columns")
    if is_frame:
        raise QueryError(f"Bad query: field `{name}` takes ids, not a frame. Give one of its columns.", field=name)
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise QueryError(f"Bad query: field `{name}` takes a list of items, not {values!r:.40}.", field=name)
    return values


def _event(event: Any) -> Any:
    """One event of a Python caller's history, as JSON would have it: an id, or a list of an `Event`'s fields."""
    if not isinstance(event, tuple | list) or not 2 <= len(event) <= 5:
        return id_text(event)
    readers = [id_text, plain_time, id_text, plain_scalar, id_text]  # For the fields of an `Event`, in order.
    return [read(value) for read, value in zip(readers, event, strict=False)]


def _time(field: str, time: float | str | None) -> int | None:
    moment = None if time is None else milliseconds(time)
    if time is not None and moment is None:
        way_out = "Use an ISO date such as 2024-03-01T10:00, or epoch seconds or milliseconds"
        raise bad_field(field, f"{time!r:.40} is not a time. {way_out}")
    return moment
