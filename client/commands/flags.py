"""Flags that several commands share: where a query runs, and its options."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Protocol

from typer import Option

from retrieval.answer import Answer, HomePage, Recommendations
from retrieval.errors import QueryError, ServerError
from retrieval.query import Clustering, Device, Order, Query, RowsQuery, Weighting, make_query, make_rows_query
from retrieval.store.opening import NO_STORE, USUAL_STORE, locate
from retrieval.support.console import split_list

if TYPE_CHECKING:
    from client.paths import Ensemble

DEFAULT_BUNDLE = Path("artifacts/bundle")
IN_PROCESS, ENSEMBLE, STEPS = "in process", "ensemble", "steps"


class Responder(Protocol):
    """Any of the three paths."""

    @property
    def where(self) -> str:
        """For people to read."""

    def users(self) -> list[str] | None:
        """Every user's id, where the bundle is at hand."""

    def answer(self, query: Query, done: Callable[[str], None] | None = None) -> Answer: ...

    def rows(self, query: RowsQuery) -> HomePage: ...

    def table(self, users: Iterable[str | int], template: Query, titles: bool = False) -> Recommendations: ...


def _place(summary: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=summary, rich_help_panel="Where the query runs", **more)


def _option(summary: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=summary, rich_help_panel="Query options", **more)


def _rule(summary: str, **more: Any) -> Any:
    return Option(help=summary, rich_help_panel="Rules for a page", **more)


@dataclass(frozen=True)
class Place:
    bundle: Annotated[
        Path | None,
        _place("With --triton, only the networks run in the server.", metavar="DIR", show_default=str(DEFAULT_BUNDLE)),
    ] = None
    triton: Annotated[str | None, _place("A Triton server's gRPC address.", metavar="HOST:PORT")] = None
    store: Annotated[
        str | None,
        _place("A SQLite file, a Redis URL or `none`.", "--store", metavar="STORE", show_default=USUAL_STORE),
    ] = None
    device: Annotated[Device, _place("For the networks, in process.")] = "auto"
    timeout: Annotated[float, _place("The server's deadline.", metavar="SECONDS")] = 5.0
    tls: Annotated[bool, _place("Connect with TLS, trusting the system's roots.", "--tls")] = False
    tls_ca: Annotated[Path | None, _place("Connect with TLS, trusting this PEM file.", metavar="FILE")] = None

    def __post_init__(self) -> None:
        if self.triton is None and (self.tls or self.tls_ca):
            raise ServerError("TLS is for a server. Add --triton HOST:PORT.")
        if self.store is not None and self.folder is None:
            raise ServerError("With --triton alone, the server reads the store. Give --store to retrieval-server.")

    @property
    def location(self) -> str:
        """The store to read here."""
        return NO_STORE if self.folder is None else locate(self.store, self.folder)

    @property
    def folder(self) -> Path | None:
        """The bundle to read here, if any."""
        return self.bundle or (DEFAULT_BUNDLE if self.triton is None else None)

    @property
    def paths(self) -> list[str]:
        """Every path that these flags allow. The last is the one that they choose."""
        if self.triton is None:
            return [IN_PROCESS]
        return [ENSEMBLE] if self.bundle is None else [IN_PROCESS, ENSEMBLE, STEPS]

    def open(self, path: str | None = None) -> Responder:
        path = path or self.paths[-1]
        if path == IN_PROCESS:
            from retrieval.recommender import open_engine

            return open_engine(self.bundle or DEFAULT_BUNDLE, self.device, self.location)
        from client.paths import Steps

        return self.server() if path == ENSEMBLE else Steps(self.server(), self.bundle or DEFAULT_BUNDLE, self.location)

    def server(self) -> "Ensemble":
        from client.connection import Endpoint, Tls
        from client.paths import Ensemble

        tls = Tls(self.tls_ca) if self.tls or self.tls_ca else None
        return Ensemble(Endpoint(self.triton or "", self.timeout, tls))


@dataclass(frozen=True)
class RowWishes:
    """The options that hold for a list and for a page of rows alike."""

    interests: Annotated[int | None, _option("How many interests to look for.", show_default="automatic")] = None
    clustering: Annotated[Clustering, _option("How events are grouped into interests.")] = "ward"
    weights: Annotated[Weighting, _option("How interests are weighted.")] = "learned"
    calibration: Annotated[
        float | None, _option("How strongly interests keep to their kind, from 0 to 10.", show_default="as learned")
    ] = None
    exclude: Annotated[list[str] | None, _option("Never these items.", metavar="ID,…")] = None
    allow: Annotated[list[str] | None, _option("Only these items.", metavar="ID,…")] = None
    include_seen: Annotated[
        bool | None,
        _option("Whether the user's own items may come.", "--include-seen/--new-only", show_default="as trained"),
    ] = None
    filter: Annotated[
        list[str] | None,
        _option("Only items with this attribute: category=a,b or 'price<=20'. May be repeated.", metavar="CONDITION"),
    ] = None
    max_age: Annotated[str | None, _option("Only items first seen within 6h, 1d, …", metavar="DURATION")] = None
    now: Annotated[
        str | None, _option("For trends, repeats and ages.", metavar="TIME", show_default="the end of the log")
    ] = None
    context: Annotated[
        list[str] | None, _option("The user's attribute: country=France. May be repeated.", metavar="NAME=VALUE")
    ] = None
    about: Annotated[list[str] | None, _rule("Items that go with these: a product, or a basket.", metavar="ID,…")] = (
        None
    )
    boost: Annotated[
        list[str] | None,
        _rule("Make some items likelier, or less so: 2:brand=acme. May be repeated.", metavar="BY:CONDITION"),
    ] = None
    max_per: Annotated[list[str] | None, _rule("At most so many for each value: brand=2.", metavar="NAME=N,…")] = None
    max_repeats: Annotated[float | None, _rule("The largest share of the user's own items.", metavar="SHARE")] = None
    show: Annotated[list[str] | None, _rule("Attributes to give with each item.", metavar="NAME,…")] = None

    def rows_query(self, user: str | None, history: list[str] | None, rows: int, per_row: int) -> RowsQuery:
        return make_rows_query(user, _events(history), rows=rows, per_row=per_row, **self._options())

    def _options(self) -> dict[str, Any]:
        """As Python's keywords."""
        given: dict[str, Any] = {name: split_list(getattr(self, name)) for name in ("exclude", "about", "show")}
        given |= {"allow": None if self.allow is None else split_list(self.allow), "filter": conditions(self.filter)}
        given |= {"boost": list(map(_boost, self.boost or [])), "max_per": _numbered("--max-per", self.max_per)}
        return vars(self) | given | {"context": _named(self.context)}


@dataclass(frozen=True)
class Wishes(RowWishes):
    """The options of a list."""

    k: Annotated[int, Option("-k", help="How many items, up to 10,000.")] = 50
    order: Annotated[
        Order | None, _option("Split a `budget` by weight, or rank by overall `score`.", show_default="the model's")
    ] = None
    offset: Annotated[int | None, _rule("Skip this many items of the list, for a later page.")] = None
    pin: Annotated[list[str] | None, _rule("These items at these ranks.", metavar="ID=RANK,…")] = None

    def query(self, user: str | None = None, history: list[str] | None = None) -> Query:
        options = self._options() | {"pin": _numbered("--pin", self.pin)}
        return make_query(user, _events(history), **options)


def _boost(text: str) -> dict[str, Any]:
    if not (match := re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*:(.+)", text, re.DOTALL)):
        raise QueryError(f"--boost {text!r:.60} is not a factor and a condition. Write 2:brand=acme or '0.5:price>20'.")
    return {"filter": conditions([match[2]], "--boost"), "by": float(match[1])}


def _named(texts: list[str] | None) -> dict[str, str]:
    """The option `context`, from each NAME=VALUE. A value may have commas in it."""
    values = {}
    for text in texts or []:
        name, sign, value = text.partition("=")
        if not sign or not name.strip():
            raise QueryError(f"--context {text!r:.60} is not a name, = and a value. Write country=France.")
        values[name.strip()] = value
    return values


def _numbered(flag: str, texts: list[str] | None) -> dict[str, int]:
    numbers: dict[str, int] = {}
    for text in split_list(texts):
        if not (match := re.fullmatch(r"(.+?)\s*=\s*([0-9]{1,9})", text, re.DOTALL)) or match[1] in numbers:
            raise QueryError(f"{flag} {text!r:.60} is not a new name, = and a whole number.")
        numbers[match[1]] = int(match[2])
    return numbers


def conditions(texts: list[str] | None, flag: str = "--filter") -> dict[str, dict[str, str | list[str]]]:
    found: dict[str, dict[str, str | list[str]]] = {}
    for text in texts or []:
        if not (match := re.fullmatch(r"\s*(.+?)\s*(<=|>=|!=|==?|<|>)\s*(\S.*)", text, re.DOTALL)):
            raise QueryError(f"{flag} {text!r:.60} is not a condition. Write category=a,b or, in quotes, 'price<=20'.")
        own, sign = found.setdefault(match[1], {}), match[2].replace("==", "=")
        if sign in own:
            raise QueryError(f"{flag} has {match[1]}{sign} twice. Give it once; = and != take a list, as in a,b.")
        own[sign] = split_list([match[3]]) if sign in ("=", "!=") else match[3]
    return found


def _events(texts: list[str] | None) -> list[str | tuple[str, str | None, str | None]]:
    return [_event(text) for text in split_list(texts)]


def _event(text: str) -> str | tuple[str, str | None, str | None]:
    item, at, rest = text.rpartition("@")
    time, _, kind = rest.partition("/")
    if kind[:1].isdecimal() and "/" in kind:  # A date such as 03/01/2024, which is refused as a time.
        time, kind = rest, ""
    return (item, time or None, kind or None) if at else text
