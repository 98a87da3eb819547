"""The JSON that the routes take and give, beside `Query` and `Answer`. The types also bound how deep it can nest."""

import re
from contextlib import suppress
from typing import Annotated, TypeAlias, TypeVar

import msgspec
from msgspec import Meta, Struct

from retrieval.answer import Answer, Recommendation
from retrieval.errors import DataError
from retrieval.query import MAX_FILTER, MAX_HISTORY, MAX_K, Conditions, Event, Value

MAX_BODY = 4 << 20
MAX_ROWS = 10_000
PLACEMENT = r"[A-Za-z0-9_-]{0,40}"

Id: TypeAlias = str | int
_AnswerId = Annotated[str, Meta(pattern=rf"^[0-9a-f]{{16}}\.{PLACEMENT}\.[0-9a-f]{{16}}$")]
_Field: TypeAlias = Value | list[Value] | None
_ROWS = Meta(max_length=MAX_ROWS)
_K = Annotated[int, Meta(ge=1, le=MAX_K)]
_Body = TypeVar("_Body")


class Body(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class _Narrowed(Body, frozen=True, kw_only=True):
    filter: Conditions = {}
    exclude: Annotated[list[Id], Meta(max_length=MAX_FILTER)] = []


class Similar(_Narrowed, frozen=True):
    item: Id
    k: _K = 10


class Rank(_Narrowed, frozen=True):
    candidates: Annotated[list[Id], _ROWS]
    user: Id | None = None
    history: Annotated[list[Id | Event], Meta(max_length=MAX_HISTORY)] = []


class Search(Body, frozen=True):
    text: Annotated[str, Meta(max_length=200)] = ""
    k: Annotated[int, Meta(ge=1, le=100)] = 10


class UserEvent(Body, frozen=True):
    """`time` is an ISO date, or epoch seconds or milliseconds. `answer` is the `id` of the answer that led to it."""

    user: Id
    item: Id
    time: float | str | None = None
    type: Id | None = None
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


class Recommended(Answer, frozen=True, kw_only=True):
    """The items for one query, and the interests that they came from. An event may quote the `id`."""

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


class Erased(Struct, frozen=True):
    """How many events were erased."""

    erased: int


class Problem(Struct, frozen=True, omit_defaults=True):
    """Why a request was refused. In a batch, `row` counts from 1, and none of the batch was written."""

    error: str
    field: str | None = None
    row: int | None = None

    @classmethod
    def of(cls, message: str) -> "Problem":
        """With the field and the row that the message names."""
        row = re.match(r"(?:Event|Row) ([0-9,]+): ", message)
        field = re.match(r"(?:Bad \w+|\w+ [0-9,]+): (?:field )?`([^`]+)`", message) or re.search(
            r"(?:unknown|required) field `([^`]+)`| is (?:no|not a) (user|item|time|type)\.", message
        )
        return cls(message, field and field[field.lastindex or 0], int(row[1].replace(",", "")) if row else None)


def parse(text: bytes, kind: type[_Body]) -> _Body:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, UnicodeError) as error:
        problem, _, path = str(error).replace("at `key` in", "at").partition(" - at `$.")
        if problem.startswith("Expected `str` matching"):
            problem = "This is not the `id` of an answer"
        start, field = "Bad request", path.rstrip("`")
        if row := re.fullmatch(r"(?:events|items)\[([0-9]+)\]\.?(\w*).*", field):
            start, field = f"Row {int(row[1]) + 1:,}", row[2] or _misfit(text, int(row[1]))
        raise DataError(f"{start}: {f'field `{field}`: ' if field else ''}{problem:.200}.") from None


def _misfit(text: bytes, row: int) -> str:
    """The name of the first bad value in a row of items, which msgspec does not tell."""
    name = ""
    with suppress(msgspec.DecodeError, LookupError, RecursionError, UnicodeError):
        rows = msgspec.json.decode(text, type=dict[str, list[msgspec.Raw]])["items"]
        for name, value in msgspec.json.decode(rows[row], type=dict[str, msgspec.Raw]).items():  # noqa: B007
            msgspec.json.decode(value, type=_Field)
        return ""
    return name[:60]
