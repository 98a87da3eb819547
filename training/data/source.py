"""Where a dataset comes from, and the account of what was read."""

import shlex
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
    """The user's files and flags."""

    log: Annotated[
        Rows,
        Argument(metavar="LOG", help="A file, a folder or a glob; an s3://, postgresql:// or sqlite:// URL; or `-`."),
    ]
    items: Annotated[Rows | None, reading("A table of the items' titles and attributes.", "FILE")] = None
    item_vectors: Annotated[Rows | None, reading("Each item's features, which stay frozen.", "FILE")] = None
    title_column: Annotated[str | None, reading("Of the items file, or else of the log.", "COLUMN")] = None
    topic_column: Annotated[str | None, reading("Of the items file, for HieRec.", "COLUMN")] = None
    subtopic_column: Annotated[str | None, reading("Of the items file, for HieRec.", "COLUMN")] = None
    target: Annotated[list[str] | None, reading("The types to find. By default, all but the negative.", "TYPE,…")] = (
        None
    )
    negative: Annotated[list[str] | None, reading("The types that reject an item.", "TYPE,…")] = None
    store: Annotated[str | None, reading("Add its events, and leave out forgotten users.", "FILE|URL")] = None
    users: Annotated[Rows | None, reading("A table of the users' attributes, such as their country.", "FILE")] = None

    def origin(self) -> dict[str, Any]:
        """What a run remembers of this source: the keywords of a `Source` that reads the same tables in the same way.

        It holds no password, and leaves out the store. A frame or a pipe cannot be read again, so its value is None.
        """
        origin = {}
        for field in fields(Source):
            value = getattr(self, field.name)
            if value is not field.default and field.name != "store":
                origin[field.name] = origin_of(value) if field.name in TABLE_KEYWORDS else value
        return origin

    def item_columns(self) -> "ItemColumns":
        """The columns of the items file that the flags name."""
        from retrieval.model.catalogue import ItemColumns

        return ItemColumns(None, self.title_column, self.topic_column, self.subtopic_column)


class Advice(Struct, frozen=True):
    """Something that `inspect` has noticed, and the flags that act on it, quoted for a shell."""

    about: str
    text: str
    flags: str

    def in_python(self) -> str:
        """With its flags as keywords: `--where "a > 1"` is `where=['a > 1']`."""
        words = shlex.split(self.flags)
        keywords = []
        for flag, value in zip_longest(words[::2], words[1::2], fillvalue=True):
            name = str(flag).removeprefix("--").replace("-", "_")
            keywords.append(f"{name}={[value] if name == 'where' else value!r}")
        return self.text + (f" Try {', '.join(keywords)}." if keywords else "")


class Reading(Struct, kw_only=True):
    """What `inspect` prints. For a log, `rows` is `events` plus everything in `left_out`."""

    users: int
    items: int
    events: int
    rows: int
    left_out: dict[str, int]
    format: str
    files: int
    columns: dict[str, str | None]
    time_format: str | None = None
    first_time: str | None = None
    last_time: str | None = None
    median_history: float = 0
    impressions: int = 0
    titles: int = 0
    topics: int = 0
    subtopics: int = 0
    attributes: list[str] = []
    user_attributes: list[str] = []
    vector_width: int | None = None
    event_types: dict[str, int] = {}
    repeat_rate: float | None = None
    half_life_seconds: float | None = None
    notes: list[str] = []
    warnings: list[Advice] = []
    suggestions: list[Advice] = []

    def lines(self) -> list[tuple[str, str]]:
        """The figures in words, each with its label."""
        columns = ", ".join(f"{role} = {name}" for role, name in self.columns.items() if name)
        times = f"{self.first_time} to {self.last_time} ({self.time_format})"
        files = f" in {self.files:,} files" if self.files > 1 else ""
        has_turnover = self.repeat_rate is not None and self.first_time != self.last_time
        lines = {
            "Read": f"{self.rows:,} rows{files} ({self.format})",
            "Columns": columns,
            "Left out": ", ".join(f"{count:,} ({why})" for why, count in self.left_out.items()),
            "Events": f"{self.events:,}, by {self.users:,} users, on {self.items:,} items",
            "Types": ", ".join(f"{name} ({count:,})" for name, count in self.event_types.items()),
            "History": f"{self.median_history:g} different items for the median user",
            "Times": times if self.first_time else "none, so events are in the order of the rows",
            "Repeats": "" if self.repeat_rate is None else f"{self.repeat_rate:.0%} of the latest items chosen",
            "Turnover": _turnover(self.half_life_seconds) if has_turnover else "",
            "Titles": f"for {self.titles:,} items" if self.titles else "",
            "Topics": f"{self.topics:,}, with {self.subtopics or 'no'} subtopics" if self.topics else "",
            "Attributes": ", ".join(self.attributes),
            "Context": ", ".join(self.user_attributes),
            "Vectors": f"{self.vector_width} numbers for each item" if self.vector_width else "",
        }
        return [(label, text) for label, text in lines.items() if text]

    def _repr_html_(self) -> str:
        lines = self.lines()
        lines += [("Note", note) for note in self.notes]
        lines += [("Warning", advice.in_python()) for advice in self.warnings]
        lines += [("Try", advice.in_python()) for advice in self.suggestions]
        return html_table([], lines)


def _turnover(seconds: float | None) -> str:
    return "too slow to matter" if seconds is None else f"popularity halves in about {in_words(1000 * seconds)}"


def iso_time(milliseconds: int) -> str:
    """Epoch `milliseconds` as an ISO time in UTC, to the second."""
    import numpy as np

    return f"{np.datetime64(int(milliseconds), 'ms').astype('datetime64[s]')}Z"


def in_words(milliseconds: float) -> str:
    """A duration, roughly."""
    units = {"day": 86_400_000, "hour": 3_600_000, "minute": 60_000}
    unit = next((unit for unit, size in units.items() if milliseconds >= 2 * size), "minute")
    return counted(round(milliseconds / units[unit]), unit)
