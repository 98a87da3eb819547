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

MAX_BODY = 4 << 20
MAX_ROWS = 10_000
PLACEMENT = r"[A-Za-z0-9_-]{0,40}"

Id: TypeAlias = str | int
_AnswerId = Annotated[str, Meta(pattern=rf"^[0-9a-f]{{16}}\.{PLACEMENT}\.[0-9a-f]{{16}}$")]
_Field: TypeAlias = Value | list[Value] | None
_ROWS = Meta(max_length=MAX_ROWS)
# A larger audience takes seconds, which is work for a job and not for a request.
_MOST_MEMBERS = 10_000
_K = Annotated[int, Meta(ge=1, le=MAX_K)]
_Body = TypeVar("_Body")
_PATH_IN_A_ROW = re.compile(r"(?P<list>events|items)\[(?P<index>[0-9]+)\](?:\.(?P<field>[^\[]+))?.*", re.DOTALL)


class Body(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What a caller sends. A field that the route does not know is refused."""


class _Narrowed(Body, frozen=True, kw_only=True):
    filter: Conditions = {}
    exclude: Annotated[list[Id], Meta(max_length=MAX_FILTER)] = []


class Similar(_Narrowed, frozen=True):
    item: Id
    k: _K = 10
    show: Annotated[list[str], Meta(max_length=100)] = []


class Rank(_Narrowed, frozen=True):
    candidates: Annotated[list[Id], _ROWS]
    user: Id | None = None
    history: Annotated[list[Id | Event], Meta(max_length=MAX_HISTORY)] = []
    now: float | str | None = None
    context: Context = {}


class Promoted(Body, frozen=True):
    items: Annotated[list[Id], Meta(min_length=1, max_length=MAX_AUDIENCE_ITEMS)]
    k: Annotated[int, Meta(ge=1, le=_MOST_MEMBERS)] = 1000


class Search(Body, frozen=True):
    text: Annotated[str, Meta(max_length=200)] = ""
    k: Annotated[int, Meta(ge=1, le=100)] = 10


class UserEvent(Body, frozen=True):
    """`time` is an ISO date, or epoch seconds or milliseconds. A `quantity` below 0 is a return.

    An `id` counts once however often it is sent. `answer` is the `id` of the answer that led to the event.
    """

    user: Id
    item: Id
    time: float | str | None = None
    type: Id | None = None
    quantity: float | None = None
    id: Id | None = None
    answer: _AnswerId | None = None


class Events(Body, frozen=True):
    events: Annotated[list[UserEvent], _ROWS]


class ItemRows(Body, frozen=True):
    """A row needs `item`. What it leaves out stays as it is, and null takes a value away."""

    items: Annotated[list[dict[str, _Field]], _ROWS]


class ItemIds(Body, frozen=True):
    items: Annotated[list[Id], _ROWS]


class User(Body, frozen=True):
    user: Id


class Merge(Body, frozen=True):
    """`source` is the guest's id, and `into` the id that they have signed in with."""

    source: Id
    into: Id


class Recommended(Answer, frozen=True, kw_only=True):
    """The items for one query, and the interests that they came from. An event may quote the `id`."""

    id: str


class Shelved(HomePage, frozen=True, kw_only=True):
    """The rows of one user's home page, from the top down. An event may quote the `id`."""

    id: str


class Listed(Struct, frozen=True):
    """Items, best first. An event may quote the `id`."""

    id: str
    items: list[Recommendation]
    bundle: str


class Match(Struct, frozen=True):
    item: str
    title: str | None
    attributes: dict[str, str]


class Matches(Struct, frozen=True):
    items: list[Match]


class Changed(Struct, frozen=True):
    """How many items were not so already."""

    changed: int


class Merged(Struct, frozen=True):
    """False if the two ids were one user's already."""

    merged: bool


class Erased(Struct, frozen=True):
    """How many events were erased."""

    erased: int


class Problem(Struct, frozen=True, omit_defaults=True):
    """Why a request was refused. In a batch, `row` counts from 1, and none of the batch was written."""

    error: str
    field: str | None = None
    row: int | None = None


def parse(text: bytes | bytearray, kind: type[_Body]) -> _Body:
    """The JSON in `text` as a body of this `kind`. A bad one raises an error with its field and row."""
    if kind is Query:
        return cast(_Body, parse_query(bytes(text)))
    if kind is RowsQuery:
        return cast(_Body, parse_rows_query(bytes(text)))
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise _refusal(error, text) from None


def _refusal(error: Exception, text: bytes | bytearray) -> DataError:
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
