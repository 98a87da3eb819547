"""The JSON that the routes take and give, beside `Query` and `Answer`. The types also bound how deep it can nest."""

import re
from typing import Annotated, TypeAlias, TypeVar, cast

import msgspec
from msgspec import Meta, Struct

from retrieval.answer import Answer, HomePage, Recommendation
from retrieval.errors import DataError
from retrieval.query import (
    MAX_AUDIENCE_ITEMS,
    MAX_FILTER,
    MAX_HISTORY,
    MAX_K,
    Conditions,
    Context,
    Event,
    Query,
    RowsQuery,
    Value,
    located,
    parse_query,
    parse_rows_query,
)
from retrieval.support.plain import MAX_ID_BYTES

# The most bytes in a body, and the most rows in a batch.
MAX_BODY = 4 << 20
MAX_ROWS = 10_000
# A placement is the caller's name for where an answer will be shown, such as `home`.
PLACEMENT = r"[A-Za-z0-9_-]{0,40}"

Id: TypeAlias = str | int
# An answer's id is its bundle's id, its placement and a random number, with points between them.
_AnswerId = Annotated[str, Meta(pattern=rf"^[0-9a-f]{{16}}\.{PLACEMENT}\.[0-9a-f]{{16}}$")]
_Field: TypeAlias = Value | list[Value] | None
_ROWS = Meta(max_length=MAX_ROWS)
# A larger audience takes seconds, which is work for a job and not for a request.
_MOST_MEMBERS = 10_000
_K = Annotated[int, Meta(ge=1, le=MAX_K)]
_Body = TypeVar("_Body")
# The path of a field within a batch, such as `events[2].time`.
_PATH_IN_A_ROW = re.compile(r"(?P<list>events|items)\[(?P<index>[0-9]+)\](?:\.(?P<field>[^\[]+))?.*", re.DOTALL)


class Body(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What a caller sends. A field that the route does not know is refused."""


class _Narrowed(Body, frozen=True, kw_only=True):
    """A request whose items can be filtered."""

    filter: Conditions = {}
    """Conditions on the items' attributes, as a query's `filter` takes them."""
    exclude: Annotated[list[Id], Meta(max_length=MAX_FILTER)] = []
    """Items to leave out."""


class Similar(_Narrowed, frozen=True):
    """A request for the items that are nearest to one item."""

    item: Id
    """The id of the item to find others like."""
    k: _K = 10
    """How many items."""
    show: Annotated[list[str], Meta(max_length=100)] = []
    """The attributes that each item should have in its `attributes`."""


class Rank(_Narrowed, frozen=True):
    """A request to order given candidates for a user, a history or both."""

    candidates: Annotated[list[Id], _ROWS]
    """The ids of the items to order."""
    user: Id | None = None
    """The id of a user from the log or the store."""
    history: Annotated[list[Id | Event], Meta(max_length=MAX_HISTORY)] = []
    """Further events, oldest first, as a query's `history` takes them."""
    now: float | str | None = None
    """The time to rank at, as an ISO date, or epoch seconds or milliseconds. Later events are left out."""
    context: Context = {}
    """The user's attributes for this request, such as their country."""


class Promoted(Body, frozen=True):
    """A request for the users who are likeliest to choose some items."""

    items: Annotated[list[Id], Meta(min_length=1, max_length=MAX_AUDIENCE_ITEMS)]
    """The ids of the items to find users for. They may be new."""
    k: Annotated[int, Meta(ge=1, le=_MOST_MEMBERS)] = 1000
    """How many users, at most."""


class Search(Body, frozen=True):
    """A request to find items by their id or their title."""

    text: Annotated[str, Meta(max_length=200)] = ""
    """An item's id, or words of its title. Without any, the items are the most popular ones."""
    k: Annotated[int, Meta(ge=1, le=100)] = 10
    """How many items, at most."""


class Browse(Body, frozen=True):
    """A request for the names of the items' attributes, and the values of one."""

    attribute: Annotated[str, Meta(max_length=MAX_ID_BYTES)] | None = None
    """The attribute whose values to list. Without it, the reply has only the attributes' names."""
    text: Annotated[str, Meta(max_length=200)] = ""
    """Only the values that hold this text, in any case."""
    k: Annotated[int, Meta(ge=1, le=1000)] = 50
    """How many values, at most."""


class UserEvent(Body, frozen=True):
    """Something that a user did with an item."""

    user: Id
    """The user's id, which may be new."""
    item: Id
    """The item's id."""
    time: float | str | None = None
    """When it happened, as an ISO date, or epoch seconds or milliseconds. By default it is now."""
    type: Id | None = None
    """Such as `view`, `buy` or `dislike`. Without one, it counts as a liking."""
    quantity: float | None = None
    """How many were bought. Below 0, it is a return."""
    id: Id | None = None
    """An id of your own. An event that has one counts once, however often it is sent."""
    answer: _AnswerId | None = None
    """The `id` of the reply that led to this event."""


class Events(Body, frozen=True):
    """A batch of events to record."""

    events: Annotated[list[UserEvent], _ROWS]
    """The events, such as `[{"user": "42", "item": "1001", "time": "2024-03-01T10:00:00Z"}]`."""


class ItemRows(Body, frozen=True):
    """New items, and changes to items."""

    items: Annotated[list[dict[str, _Field]], _ROWS]
    """The rows, such as `[{"item": "2001", "title": "Bebop piano", "price": 9.5}]`. A row needs `item`. What it leaves
    out stays as it is, and null takes a value away."""


class ItemIds(Body, frozen=True):
    """The items to withdraw or to restore."""

    items: Annotated[list[Id], _ROWS]
    """The items' ids, such as `["1001", "1002"]`."""


class User(Body, frozen=True):
    """The user to forget."""

    user: Id
    """The user's id."""


class Merge(Body, frozen=True):
    """A guest has signed in."""

    source: Id
    """The id that the guest had."""
    into: Id
    """The id that they have signed in with."""


class Recommended(Answer, frozen=True, kw_only=True):
    """The items for one query, and the interests that they came from."""

    id: str
    """The id of this reply. An event may quote it as its `answer`, and the metrics then count it by bundle and
    placement."""


class Shelved(HomePage, frozen=True, kw_only=True):
    """One user's home page."""

    id: str
    """The id of this reply. An event may quote it as its `answer`, and the metrics then count it by bundle and
    placement."""


class Listed(Struct, frozen=True):
    """A list of items that come from no interest."""

    id: str
    """The id of this reply. An event may quote it as its `answer`, and the metrics then count it by bundle and
    placement."""
    items: list[Recommendation]
    """The items, best first."""
    bundle: str
    """The id of the bundle that answered."""


class Match(Struct, frozen=True):
    """An item that a search has found."""

    item: str
    """The item's id."""
    title: str | None
    """Its title, if it has one."""
    attributes: dict[str, str]
    """Its attributes that have a value, as text."""


class Matches(Struct, frozen=True):
    """The result of a search."""

    items: list[Match]
    """The items that were found, the best match first."""


class Offered(Struct, frozen=True):
    """What a filter can ask for."""

    attributes: list[str]
    """The names of the items' attributes."""
    values: list[str]
    """Values of the attribute that was named. Those that most items have come first."""


class Changed(Struct, frozen=True):
    """What a write to items has done."""

    changed: int
    """How many items were changed. Those that were already as asked do not count."""


class Merged(Struct, frozen=True):
    """What a merge has done."""

    merged: bool
    """False if the two ids were one user's already."""


class Erased(Struct, frozen=True):
    """What forgetting a user has done."""

    erased: int
    """How many events were erased."""


class Problem(Struct, frozen=True, omit_defaults=True):
    """Why a request was refused. None of a refused batch is written."""

    error: str
    """What is wrong, in a sentence."""
    field: str | None = None
    """The field that is at fault, if one is."""
    row: int | None = None
    """In a batch, the row that is at fault, counted from 1."""


def parse(text: bytes | bytearray, kind: type[_Body]) -> _Body:
    """Parse the JSON in `text` as a body of this `kind`. A bad one raises an error with its field and row."""
    if kind is Query:
        return cast(_Body, parse_query(bytes(text)))
    if kind is RowsQuery:
        return cast(_Body, parse_rows_query(bytes(text)))
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise _refusal(error, text) from None


def _refusal(error: Exception, text: bytes | bytearray) -> DataError:
    """Turn msgspec's `error` about a `text` into one that names the field and, in a batch, the row."""
    problem, field = located(error)
    row = None
    in_row = _PATH_IN_A_ROW.fullmatch(field or "")
    if in_row:
        index = int(in_row["index"])
        row = index + 1
        field = in_row["field"] or _bad_attribute(text, index)
        if field == "answer" and in_row["list"] == "events":
            problem = "This is not the `id` of an answer"
    where = "Bad request" if row is None else f"Row {row:,}"
    if field is not None:
        where += f": field `{field}`"
    return DataError(f"{where}: {problem:.200}.", field=field, row=row)


def _bad_attribute(text: bytes | bytearray, index: int) -> str | None:
    """The name of the first bad value in a row of items, which msgspec does not tell."""
    try:
        rows = msgspec.json.decode(text, type=dict[str, list[msgspec.Raw]])["items"]
        attributes = msgspec.json.decode(rows[index], type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, LookupError, RecursionError, UnicodeError):
        return None
    for name, value in attributes.items():
        try:
            msgspec.json.decode(value, type=_Field)
        except (msgspec.DecodeError, UnicodeError):
            return name[:60]
    return None
