"""Where a dataset comes from, and the account of what was read."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, fields
from itertools import zip_longest
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Struct
from typer import Argument

from retrieval.support.console import counted
from retrieval.support.notebook import html_table
from retrieval.tables import Rows, origin_of
from retrieval.tables.flags import TABLE_KEYWORDS, LogFlags, reading

if TYPE_CHECKING:
    from retrieval.model.catalogue import ItemColumns


@dataclass(frozen=True)
class Source(LogFlags):
    """The tables that a dataset is read from, and how to read them. Each field is a flag."""

    log: Annotated[
        Rows,
        Argument(
            metavar="LOG",
            help="The log of events: a file, a folder or a glob; an s3://, postgresql:// or sqlite:// URL; "
            "or `-` for standard input.",
        ),
    ]
    items: Annotated[Rows | None, reading("A table of the items' titles and attributes.", "FILE")] = None
    item_vectors: Annotated[
        Rows | None, reading("A file with a vector for each item, which the model takes as fixed features.", "FILE")
    ] = None
    title_column: Annotated[
        str | None,
        reading("The column of titles in the items file, or in the log if there is no items file.", "COLUMN"),
    ] = None
    topic_column: Annotated[
        str | None, reading("The column of topics in the items file, for --model hierec.", "COLUMN")
    ] = None
    subtopic_column: Annotated[
        str | None, reading("The column of subtopics in the items file, for --model hierec.", "COLUMN")
    ] = None
    target: Annotated[
        list[str] | None,
        reading("The event types to predict, such as buy. By default, all that are not negative.", "TYPE,…"),
    ] = None
    negative: Annotated[
        list[str] | None, reading("The event types by which a user rejects an item, such as hide.", "TYPE,…")
    ] = None
    store: Annotated[
        str | None,
        reading("Add the events of this store to the log, and leave out the users that it has forgotten.", "FILE|URL"),
    ] = None
    users: Annotated[Rows | None, reading("A table of the users' attributes, such as their country.", "FILE")] = None

    def origin(self) -> dict[str, Any]:
        """Return what a run remembers of this source: the keywords of a `Source` that reads the same tables alike.

        It holds no password, and leaves out the store. A frame or a pipe cannot be read again, so its value is None.
        """
        origin = {}
        for field in fields(Source):
            value = getattr(self, field.name)
            if value is not field.default and field.name != "store":
                origin[field.name] = origin_of(value) if field.name in TABLE_KEYWORDS else value
        return origin

    def item_columns(self) -> "ItemColumns":
        """Return the columns of the items file that the flags name."""
        from retrieval.model.catalogue import ItemColumns

        return ItemColumns(item=None, title=self.title_column, topic=self.topic_column, subtopic=self.subtopic_column)


class Advice(Struct, frozen=True):
    """Something that `inspect` has noticed."""

    about: str
    """A short name for its kind."""
    text: str
    """What was noticed, in a sentence."""
    flags: str
    """The flags that act on it, quoted for a shell. It is empty if there are none."""

    def in_python(self) -> str:
        """Return the advice with its flags as Python's keywords: `--where "a > 1"` becomes `where=['a > 1']`."""
        words = shlex.split(self.flags)
        if not words:
            return self.text
        keywords = [_as_keyword(flag, value) for flag, value in zip_longest(words[::2], words[1::2])]
        return f"{self.text} Try {', '.join(keywords)}."


def _as_keyword(flag: str, value: str | None) -> str:
    name = flag.removeprefix("--").replace("-", "_")
    if value is None:
        return f"{name}=True"
    if name == "where":
        return f"where={[value]!r}"
    return f"{name}={value!r}"


class Reading(Struct, kw_only=True):
    """What a log holds, and how it was read. `inspect` prints it."""

    users: int
    """How many users it has."""
    items: int
    """How many items it has."""
    events: int
    """How many events it has."""
    rows: int
    """How many rows were read. For a log, that is `events` plus everything in `left_out`."""
    left_out: dict[str, int]
    """How many rows were left out, by the reason."""
    format: str
    """The kind of file or frame, in words."""
    files: int
    """How many files were read."""
    columns: dict[str, str | None]
    """The column that was chosen for each role, such as `user` and `time`."""
    time_format: str | None = None
    """How the times were written, in words."""
    first_time: str | None = None
    """The time of the first event, in UTC."""
    last_time: str | None = None
    """The time of the last event, in UTC."""
    median_history: float = 0
    """How many different items the median user has."""
    impressions: int = 0
    """How many impressions it has, if it is in MIND's format."""
    titles: int = 0
    """How many items have a title."""
    topics: int = 0
    """How many topics HieRec has found."""
    subtopics: int = 0
    """How many subtopics HieRec has found."""
    attributes: list[str] = []
    """The names of the items' attributes."""
    user_attributes: list[str] = []
    """The names of the users' attributes."""
    vector_width: int | None = None
    """How many numbers each item's given vector has."""
    event_types: dict[str, int] = {}
    """How many events there are of each type."""
    repeat_rate: float | None = None
    """The share of the latest items chosen that their user had had before."""
    half_life_seconds: float | None = None
    """How long an item's popularity takes to halve. It is None if that is too slow to matter."""
    notes: list[str] = []
    """Sentences on the choices that were made in reading."""
    warnings: list[Advice] = []
    """Likely mistakes."""
    suggestions: list[Advice] = []
    """Flags that would probably pay."""

    def lines(self) -> list[tuple[str, str]]:
        """Return the figures in words, as pairs of a label and a text. What the log lacks gets no line."""
        return [*self._row_lines(), *self._event_lines(), *self._description_lines()]

    def _row_lines(self) -> Iterator[tuple[str, str]]:
        files = f" in {self.files:,} files" if self.files > 1 else ""
        yield "Read", f"{self.rows:,} rows{files} ({self.format})"
        if any(self.columns.values()):
            yield "Columns", ", ".join(f"{role} = {name}" for role, name in self.columns.items() if name)
        if self.left_out:
            yield "Left out", ", ".join(f"{count:,} ({reason})" for reason, count in self.left_out.items())

    def _event_lines(self) -> Iterator[tuple[str, str]]:
        yield "Events", f"{self.events:,}, by {self.users:,} users, on {self.items:,} items"
        if self.event_types:
            yield "Types", ", ".join(f"{name} ({count:,})" for name, count in self.event_types.items())
        yield "History", f"{self.median_history:g} different items for the median user"
        if self.first_time:
            yield "Times", f"{self.first_time} to {self.last_time} ({self.time_format})"
        else:
            yield "Times", "none, so events are in the order of the rows"
        if self.repeat_rate is not None:
            yield "Repeats", f"{self.repeat_rate:.0%} of the latest items chosen"
            if self.first_time != self.last_time:
                yield "Turnover", _turnover(self.half_life_seconds)

    def _description_lines(self) -> Iterator[tuple[str, str]]:
        if self.titles:
            yield "Titles", f"for {self.titles:,} items"
        if self.topics:
            yield "Topics", f"{self.topics:,}, with {self.subtopics or 'no'} subtopics"
        if self.attributes:
            yield "Attributes", ", ".join(self.attributes)
        if self.user_attributes:
            yield "Context", ", ".join(self.user_attributes)
        if self.vector_width:
            yield "Vectors", f"{self.vector_width} numbers for each item"

    def _repr_html_(self) -> str:
        lines = self.lines()
        lines += [("Note", note) for note in self.notes]
        lines += [("Warning", advice.in_python()) for advice in self.warnings]
        lines += [("Try", advice.in_python()) for advice in self.suggestions]
        return html_table([], lines)


def _turnover(seconds: float | None) -> str:
    return "too slow to matter" if seconds is None else f"popularity halves in about {in_words(1000 * seconds)}"


def iso_time(milliseconds: int) -> str:
    """Return epoch `milliseconds` as an ISO time in UTC, to the second."""
    import numpy as np

    return f"{np.datetime64(int(milliseconds), 'ms').astype('datetime64[s]')}Z"


def in_words(milliseconds: float) -> str:
    """Return a duration as a round number of days, hours or minutes, in the largest unit of which it has two."""
    units = {"day": 86_400_000, "hour": 3_600_000, "minute": 60_000}
    unit = next((unit for unit, size in units.items() if milliseconds >= 2 * size), "minute")
    return counted(round(milliseconds / units[unit]), unit)
