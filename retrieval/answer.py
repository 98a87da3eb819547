"""What a query returns. The JSON on every path has exactly these fields."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from retrieval.errors import bad_field
from retrieval.query import Query
from retrieval.support.notebook import html_table

if TYPE_CHECKING:
    import numpy as np


class Term(Struct, frozen=True, gc=False):
    """One part of an item's score."""

    value: float
    """What a signal says of the item."""
    term: float
    """What that adds to the score, which is the value times a learned gain."""


_ABSENT = Term(0.0, 0.0)


class NamePart(Struct, frozen=True, gc=False):
    """One thing that a name says, so that a site can word and translate the name itself."""

    attribute: str | None = None
    """The attribute that is named, if any. For a phrase from the titles it is `title`."""
    value: str | None = None
    """That attribute's value."""
    item: str | None = None
    """The id of the item that is named, if any."""
    title: str | None = None
    """That item's title."""


class Recommendation(Struct, frozen=True, gc=False):
    """One item of an answer."""

    item: str
    """The item's id."""
    title: str | None
    """The item's title, or None if it has none."""
    rank: int
    """Its place in the order to show, from 1."""
    score: float
    """How well it suits its own interest. Interests take turns, so this need not fall with rank."""
    interest: int
    """The position of that interest in the answer's `interests`."""
    because: tuple[str, ...] = ()
    """The ids of the one or two items of that interest's history that did most for the score."""
    attributes: dict[str, str | None] = {}
    """The attributes that the request's `show` names, as text."""
    signals: dict[str, Term] = {}
    """With the option `signals`, the parts of the score by name. Their terms sum to it."""
    reason: str = ""
    """Why the item is listed, in a phrase."""


class Interest(Struct, frozen=True):
    """One source of items: an interest of the user's, or a group such as the trending items."""

    kind: str
    """`interest` for MIP, and `subtopic`, `topic` or `user` for HieRec. A group is `repeat`, `trending` or
    `popular`."""
    weight: float
    """Its share of the user's attention."""
    budget: int
    """How many items it supplied."""
    history: list[str]
    """The ids of the items behind it, newest first. A group has none."""
    history_titles: list[str | None]
    """The titles of the items in `history`, with None for one that has no title."""
    topic: str | None = None
    """For HieRec, its topic."""
    subtopic: str | None = None
    """For HieRec, its subtopic."""
    name: str = ""
    """What the items that it supplied have in common."""
    name_parts: tuple[NamePart, ...] = ()
    """What that name is made of."""


class Answer(Struct, frozen=True):
    """The items for one query, and the interests that they came from."""

    user: str | None
    """The user who was asked for, if any."""
    items: list[Recommendation]
    """The items, in the order to show them."""
    interests: list[Interest]
    """The interests and groups that the items came from, heaviest first."""
    fallback: bool
    """Whether nothing was known of the user, so that the items are the popular or trending ones."""
    notes: list[str]
    """Sentences on anything in the request that was passed over, such as an unknown item."""
    bundle: str
    """The id of the bundle that answered."""
    degraded: bool
    """Whether the store could not be read, so that what was written to it may be missing."""

    def _repr_html_(self) -> str:
        """In a notebook, a row for each item, under its interest."""
        rows: list[list[object]] = []
        shows_weights = follows_weights(self)
        for place, interest in enumerate(self.interests):
            name = interest.name or f"Interest {place}"
            weight = f"{interest.weight:.2f}" if shows_weights else ""
            heading = [name, weight, _newest_titles(interest)]
            items = [item for item in self.items if item.interest == place]
            for item in items:
                rows.append([*heading, item.rank, item.item, item.title or "", f"{item.score:.3f}"])
                heading = ["", "", ""]
        return html_table(["Interest", "Weight", "From", "Rank", "Item", "Title", "Score"], rows, " ".join(self.notes))


def _newest_titles(interest: Interest) -> str:
    """Return the titles, or else the ids, of the three newest items behind an `interest`."""
    names = [title or item for item, title in zip(interest.history[:3], interest.history_titles, strict=False)]
    if len(interest.history) > 3:
        names.append("…")
    return "; ".join(names)


def follows_weights(answer: Answer) -> bool:
    """Whether each interest has about its weight's share of the list. Only then does a display show the weights.

    A list that is ordered by score need not, nor one under a cap or a narrow filter.
    """
    length = len(answer.items)
    # A budget may be off by one item, and by a twentieth of the list besides.
    slack = 1 + length / 20
    return all(abs(interest.weight * length - interest.budget) <= slack for interest in answer.interests)


class Row(Struct, frozen=True):
    """One row of a home page."""

    heading: str
    """A heading that is true of its items."""
    kind: str
    """`interest` if the heading names what an interest's items share, and `because` if it names an item of the history.
    `repeat` and `viewed` rows hold the user's own items. The others are `trending`, `popular` and `similar`."""
    items: list[Recommendation]
    """Its items. Their ranks count from 1 in each row."""
    name_parts: tuple[NamePart, ...] = ()
    """The attribute and value, or the item, that the heading names."""


class HomePage(Struct, frozen=True):
    """One user's home page."""

    user: str | None
    """The user who was asked for, if any."""
    rows: list[Row]
    """The rows from the top down. No item is in two of them."""
    interests: list[Interest]
    """The interests and groups that the rows' items came from, heaviest first."""
    fallback: bool
    """Whether nothing was known of the user, so that the items are the popular or trending ones."""
    notes: list[str]
    """Sentences on anything in the request that was passed over, such as an unknown item."""
    bundle: str
    """The id of the bundle that answered."""
    degraded: bool
    """Whether the store could not be read, so that what was written to it may be missing."""

    def _repr_html_(self) -> str:
        """In a notebook, a line for each item, under its heading."""
        lines = []
        for row in self.rows:
            for item in row.items:
                heading = row.heading if item.rank == 1 else ""
                lines.append([heading, item.rank, item.item, item.title or "", item.reason])
        return html_table(["Heading", "Rank", "Item", "Title", "Reason"], lines, " ".join(self.notes))


class Member(Struct, frozen=True, gc=False):
    """One user of an audience."""

    user: str
    """The user's id."""
    score: float
    """The higher it is, the likelier they are to choose one of the items soon."""


class Audience(Struct, frozen=True):
    """The users who are likeliest to want some items."""

    users: list[Member]
    """The users, likeliest first."""
    bundle: str
    """The id of the bundle that found them."""


@dataclass(frozen=True)
class Recommendations:
    """Many users' lists, as the columns `user`, `item`, `rank`, `score`, `interest` and any that were asked for.

    With the option `reasons` they have `interest_name`, `because`, whose ids are parted by `|`, and `reason`.
    With `signals` they have `value:NAME` and `term:NAME` for each part of the score.
    """

    columns: dict[str, "np.ndarray"]
    """The columns by name. Each is an array with a value for every row, and a row is one item for one user."""
    fallbacks: int = 0
    """How many of the users had no known history, and so got the popular or trending items."""
    fault: str | None = None
    """Why the store could not be read, or None if it could."""

    def __len__(self) -> int:
        return len(self.columns["item"])

    def to_pandas(self) -> Any:
        """Return the table as a pandas `DataFrame`. pandas must be installed."""
        import pandas

        return pandas.DataFrame(self.columns)

    def to_polars(self) -> Any:
        """Return the table as a Polars `DataFrame`. Polars must be installed."""
        import polars

        texts = {}
        for name, column in self.columns.items():
            if column.dtype == object:
                texts[name] = polars.Series(column.tolist(), dtype=polars.String)
        return polars.DataFrame(self.columns | texts)

    def to_arrow(self) -> Any:
        """Return the table as an Arrow `Table`. pyarrow must be installed."""
        import pyarrow

        arrays = {}
        for name, column in self.columns.items():
            arrow_type = pyarrow.string() if column.dtype == object else None
            arrays[name] = pyarrow.array(column, arrow_type)
        return pyarrow.table(arrays)


def table_of(
    users: Sequence[str | None],
    lengths: Any,
    columns: dict[str, Any],
    fallbacks: int = 0,
    fault: str | None = None,
    offset: int = 0,
) -> Recommendations:
    """Make a table of the users' lists, by adding the columns `user` and `rank`.

    Args:
        users: The users' ids.
        lengths: `[users]`: how many items each has.
        columns: The other columns, with the users' lists end to end.
        fallbacks: How many of the users had no known history.
        fault: Why the store could not be read, if so.
        offset: How many items of each list come before these.
    """
    import numpy as np

    lengths = np.asarray(lengths, int)
    first_rows = lengths.cumsum() - lengths  # [users]
    ranks = np.arange(lengths.sum()) - first_rows.repeat(lengths) + offset + 1
    all_columns = columns | {"user": np.array(users, object).repeat(lengths), "rank": ranks}

    # These five come first. Then come the other arrays, which keep their types, and last the lists, which hold text.
    dtypes = {"user": object, "item": object, "rank": np.int32, "score": np.float32, "interest": np.int32}
    for name, column in columns.items():
        if hasattr(column, "dtype"):
            dtypes.setdefault(name, column.dtype)
    for name in columns:
        dtypes.setdefault(name, object)
    arrays = {name: np.asarray(all_columns[name], dtype) for name, dtype in dtypes.items()}
    return Recommendations(arrays, fallbacks, fault)


def text_columns(titles: bool, query: Query) -> list[str]:
    """Return the names of the columns that follow the first five, in a table for a `query` with `titles` or without."""
    names = ["title"] if titles else []
    if query.reasons:
        names += ["interest_name", "because", "reason"]
    reserved = {"user", "item", "rank", "score", "interest", *names}
    clashing = reserved & {name.lower() for name in query.show}
    if clashing:
        raise bad_field("show", f"the table has a column {clashing.pop()!r} of its own")
    return [*names, *dict.fromkeys(query.show)]


def tabled(answers: Sequence[Answer], query: Query, titles: bool) -> Recommendations:
    """Make one table of the `answers` that many users got to the same `query`, with a column of `titles` or without."""
    import numpy as np

    items = [item for answer in answers for item in answer.items]
    columns: dict[str, Any] = {name: [getattr(item, name) for item in items] for name in ("item", "score", "interest")}
    columns |= dict.fromkeys(text_columns(titles, query))  # This settles their order, and each is filled below.
    if titles:
        columns["title"] = [item.title for item in items]
    for name in query.show:
        columns[name] = [item.attributes.get(name) for item in items]
    if query.reasons:
        columns["interest_name"] = [answer.interests[item.interest].name for answer in answers for item in answer.items]
        columns["because"] = ["|".join(item.because) for item in items]
        columns["reason"] = [item.reason for item in items]
    for name in dict.fromkeys(name for item in items for name in item.signals):
        terms = [item.signals.get(name, _ABSENT) for item in items]
        columns[f"value:{name}"] = np.array([term.value for term in terms], np.float32)
        columns[f"term:{name}"] = np.array([term.term for term in terms], np.float32)
    users = [answer.user for answer in answers]
    lengths = [len(answer.items) for answer in answers]
    # The last note of a degraded answer says why the store could not be read.
    fault = next((answer.notes[-1] for answer in answers if answer.degraded), None)
    fallbacks = sum(answer.fallback for answer in answers)
    return table_of(users, lengths, columns, fallbacks=fallbacks, fault=fault, offset=query.offset or 0)


def joined(parts: Sequence[Recommendations], template: Query, titles: bool) -> Recommendations:
    """Join tables end to end. With no `parts`, the query `template` and `titles` decide the columns."""
    import numpy as np

    parts = parts or [tabled([], template, titles)]
    # A part lacks the columns of a signal that had nothing to say of its items.
    names = dict.fromkeys(name for part in parts for name in part.columns)
    columns = {}
    for name in names:
        pieces = [part.columns.get(name, np.zeros(len(part), np.float32)) for part in parts]
        columns[name] = np.concatenate(pieces)
    fault = next((part.fault for part in parts if part.fault), None)
    return Recommendations(columns, sum(part.fallbacks for part in parts), fault)
