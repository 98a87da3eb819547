"""A query and its limits. Every path validates with this one definition."""

import operator
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, TypeAlias, TypedDict

import msgspec
from msgspec import Meta, Struct

from retrieval.errors import QueryError

MAX_K = 10_000
MAX_HISTORY = 10_000
MAX_INTERESTS = 50
MAX_FILTER = 1_000_000

Clustering = Literal["ward", "kmeans", "spectral", "birch", "dbscan"]
Weighting = Literal["learned", "equal", "decay"]
Order = Literal["budget", "score"]
Device = Literal["auto", "cpu", "cuda"]

Time: TypeAlias = datetime | str | float | None
History: TypeAlias = Iterable[str | int | tuple[str | int, Time]]
_Filter = Annotated[list[str], Meta(max_length=MAX_FILTER)]

# Epoch numbers from here up are milliseconds: as seconds they would lie past the year 5000.
FIRST_MILLISECOND = 1e11
_LAST_MILLISECOND = 1e14


class Options(TypedDict, total=False):
    """The keyword arguments of `recommend`; `Query` holds their defaults and limits."""

    interests: int | None
    clustering: Clustering
    weights: Weighting
    order: Order | None
    exclude: Iterable[str | int]
    allow: Iterable[str | int] | None
    include_seen: bool


class Query(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One request. `interests` and `order` default to the bundle's own."""

    user: str | None = None
    history: Annotated[list[str | tuple[str, float | str | None]], Meta(max_length=MAX_HISTORY)] = []
    k: Annotated[int, Meta(ge=1, le=MAX_K)] = 50
    interests: Annotated[int, Meta(ge=1, le=MAX_INTERESTS)] | None = None
    clustering: Clustering = "ward"
    weights: Weighting = "learned"
    order: Order | None = None
    exclude: _Filter = []
    allow: _Filter | None = None
    include_seen: bool = False

    def events(self) -> list[tuple[str, int | None]]:
        """The history as (item, epoch milliseconds)."""
        return [(e, None) if isinstance(e, str) else (e[0], _event_time(e[1])) for e in self.history]


def make_query(user: str | int | None = None, history: History = (), **options: Any) -> Query:
    """Validate a Python caller's arguments. Whole numbers are accepted as ids."""
    fields = {
        "user": _id(user),
        "history": [_event(event) for event in _listed("history", history)],
        **{name: _plain(value) for name, value in options.items()},
    }
    for name in ("exclude", "allow"):
        if options.get(name) is not None:
            fields[name] = [_id(item) for item in _listed(name, options[name])]
    try:
        return _checked(msgspec.convert(fields, Query))
    except msgspec.ValidationError as error:
        raise _refusal(error) from None


def id_list(name: str, values: Iterable[str | int]) -> list[str]:
    """Validate a list of ids that is no part of a query."""
    try:
        return make_query(exclude=values).exclude
    except QueryError as error:
        raise QueryError(str(error).replace("`exclude", f"`{name}")) from None


def parse_query(text: bytes) -> Query:
    """Validate a query that arrived as JSON."""
    try:
        return _checked(msgspec.json.decode(text, type=Query))
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise _refusal(error) from None


def _checked(query: Query) -> Query:
    events = query.events()
    try:
        "".join([query.user or "", *(item for item, _ in events), *query.exclude, *(query.allow or ())]).encode()
    except UnicodeError:
        raise QueryError("Bad query: an id is not valid Unicode text.") from None
    return query


def _refusal(error: Exception) -> QueryError:
    problem, _, field = str(error).partition(" - at `$.")
    if not field:
        return QueryError(f"Bad query: {problem}.")
    return QueryError(f"Bad query: field `{field}: {problem}.")


def _listed(name: str, values: Any) -> Iterable[Any]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise QueryError(f"Bad query: field `{name}` takes a list of items, not {values!r:.40}.")
    return values


def _plain(value: Any) -> Any:
    """A numpy scalar as the Python value that it holds."""
    return value.item() if getattr(value, "shape", None) == () else value


def _id(value: Any) -> Any:
    value = _plain(value)
    return str(operator.index(value)) if type(value) is int else value


def _event(event: Any) -> Any:
    if not isinstance(event, tuple | list) or len(event) != 2:
        return _id(event)
    item, time = event
    as_text = hasattr(time, "isoformat") or type(time).__name__ == "datetime64"
    return _id(item), str(time) if as_text else _plain(time)


def _event_time(time: float | str | None) -> int | None:
    if time is not None and milliseconds(time) is None:
        raise QueryError(
            f"Bad query: field `history`: {time!r:.40} is not a time. "
            "Use an ISO date such as 2024-03-01T10:00, or epoch seconds or milliseconds."
        )
    return None if time is None else milliseconds(time)


def milliseconds(time: float | str) -> int | None:
    """Epoch milliseconds from an ISO date, or from epoch seconds or milliseconds. None if it is neither."""
    try:
        if isinstance(time, str) and not re.fullmatch(r"(?!(19|20)\d{6}$)[-+]?[\d.]+([eE][-+]?\d+)?", time):
            moment = datetime.fromisoformat(time)
            return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000)
        number = float(time)
    except ValueError:
        return None
    if not abs(number) < _LAST_MILLISECOND:
        return None
    return round(number if abs(number) >= FIRST_MILLISECOND else number * 1000)
